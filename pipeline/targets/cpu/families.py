"""The instruction sets that the CPU ukernels are built for, and the tile that suits each."""

from dataclasses import dataclass, replace
from typing import Any

from ...core.errors import RowError


@dataclass(frozen=True)
class Family:
    name: str
    architecture: str
    # LLVM's names for what the CPU must have, and clang's flags that allow just that.
    features: frozenset[str]
    flags: tuple[str, ...]
    vector_bytes: int
    # The tile of C that the registers hold beside one row of B and one value of A.
    tile_m: int
    tile_n: int
    # The lanes along K in a packed block. A sliver of A then takes under half of L1.
    block_steps: int = 256
    # Columns in a packed block of B, which then takes about half of a typical L2.
    block_n: int = 256
    # A deeper alternative to block_steps, used when it causes no extra packing of A. It is set only
    # where it was measured to be faster.
    deep_steps: int | None = None
    # Whether the hardware prefetcher was measured to follow 32 rows at once, and not just 16.
    many_streams: bool = False
    # With many_streams, the number of rows at once that is read fastest when there is almost no
    # arithmetic.
    fastest_streams: int = 16
    # How far along its own rows of B a few rows of A prefetch. 0 where that was not measured.
    near_prefetch_bytes: int = 0
    # How many i8 or bf16 values along K one lane multiplies at once.
    i8_depth_group: int = 1
    bf16_depth_group: int = 1
    # The family is chosen by default only on CPUs that also have these features.
    best_with: frozenset[str] = frozenset()
    # The tile of C in matrix registers, for i8 and bf16.
    matrix_tile: tuple[int, int] | None = None
    # False until its instructions have run, on a CPU or in an emulator.
    has_run: bool = True

    def depth_group(self, dtype: str) -> int:
        return {"i8": self.i8_depth_group, "bf16": self.bf16_depth_group}.get(dtype, 1)

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def tile_lanes(self) -> int:
        return self.tile_m * self.tile_n

    @property
    def tile_registers(self) -> int:
        return self.tile_lanes // self.lanes

    @property
    def tiles(self) -> list[tuple[int, int]]:
        """The tiles that use as many registers as the default, and leave room for a row of B."""
        widths = range(2, 4 if self.tile_registers <= 12 else 5)
        return [(self.tile_registers // x, x * self.lanes) for x in widths]


def _extended(base: Family, name: str, *added: str, **changes: Any) -> Family:
    """A family like `base` with more features, which the CPU must have and clang may use."""
    cpu, *others = base.flags
    features, flags = (
        base.features | {*added},
        ("+".join([cpu, *added]).replace("amx-", "amx_"), *others),
    )
    return replace(base, name=name, features=features, flags=flags, **changes)


_AVX2 = Family(
    "avx2",
    "x86_64",
    frozenset({"avx2", "fma", "f16c"}),
    ("-mcpu=x86_64+avx2+fma+f16c",),
    vector_bytes=32,
    tile_m=6,
    tile_n=16,
    deep_steps=512,
    i8_depth_group=2,
)
_AVX512 = Family(
    "avx512",
    "x86_64",
    _AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    ("-mcpu=x86_64+avx512bw+avx512dq+avx512vl", "-mprefer-vector-width=512"),
    vector_bytes=64,
    tile_m=6,
    tile_n=64,
    block_steps=512,
    many_streams=True,
    i8_depth_group=2,
)
_AVX512_VNNI = _extended(_AVX512, "avx512vnni", "avx512vnni", i8_depth_group=4)
_AVX512_BF16 = _extended(
    _AVX512_VNNI,
    "avx512bf16",
    "avx512bf16",
    fastest_streams=8,
    near_prefetch_bytes=1024,
    bf16_depth_group=2,
    # Only AMD's have SSE4a, and only on those was vdpbf16ps measured to beat widening.
    best_with=frozenset({"sse4a"}),
)
_AMX = _extended(
    _AVX512_BF16,
    "amx",
    *("amx-tile", "amx-int8", "amx-bf16"),
    fastest_streams=16,
    near_prefetch_bytes=0,
    matrix_tile=(32, 32),
    has_run=False,
)
_AVX_VNNI = _extended(_AVX2, "avxvnni", "avxvnni", i8_depth_group=4)
_NEON = Family(
    "neon", "aarch64", frozenset(), ("-mcpu=generic+reserve_x18",), 16, tile_m=6, tile_n=16
)
_NEON_DOT = _extended(_NEON, "neondot", "dotprod", i8_depth_group=4)
_NEON_MMLA = _extended(_NEON_DOT, "neonmmla", "i8mm", "bf16", bf16_depth_group=2)
# This family needs only an architecture's baseline, and fits 16 registers without an FMA.
_PORTABLE = Family(
    "portable", "x86_64", frozenset(), ("-mcpu=baseline",), 16, 4, 8, i8_depth_group=2
)

# Best first.
FAMILIES = (
    _AVX512_BF16,
    _AVX512_VNNI,
    _AVX512,
    _AMX,
    _AVX_VNNI,
    _AVX2,
    _PORTABLE,
    _NEON_MMLA,
    _NEON_DOT,
    _NEON,
    replace(_PORTABLE, architecture="aarch64", i8_depth_group=1),
)
FAMILY_NAMES = tuple(dict.fromkeys(family.name for family in FAMILIES))


def choose_family(architecture: str, features: frozenset[str], name: str = "auto") -> Family:
    usable = [
        family
        for family in FAMILIES
        if family.architecture == architecture and family.features <= features
    ]
    if not usable:
        raise RowError("unsupported", f"there are no custom ukernels for {architecture}")
    for family in usable:
        if name == family.name or (
            name == "auto" and family.has_run and family.best_with <= features
        ):
            return family
    names = ", ".join(family.name for family in usable)
    raise RowError(
        "unavailable",
        f"the CPU compiled for cannot run the {name} ukernels; it can run: {names}. "
        "To build them anyway, name a CPU that can, with --config cpu=NAME --compile-only",
    )
