"""The panels that quantised weights are packed into. quantised_format.h has their layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...ir.work.interface import Interface, LeftToCompilerError
from ...ir.work.quantised import Digit, Format, Stored
from ..rewriting import specialise
from .families import Family
from .plan import CpuKernelPlan

# The bytes that a scale or a zero point of each kind takes in a panel.
_FACTOR_BYTES = {"f32": 4, "i32": 4, "f16": 2, "bf16": 2, "i8": 1, "ui8": 1, "i4": 1, "ui4": 1}
# The integer sum of a longer chunk might not be exact in f32.
_MAX_CHUNK = 256
_CACHE_LINE = 64


@dataclass(frozen=True)
class Panels(CpuKernelPlan):
    """As a kernel, it packs constant weights."""

    weights: Format
    n: int
    k: int
    chunk: int
    family: Family

    @property
    def name(self) -> str:
        return f"ukbench_pack_i{self.weights.bits}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return ceil_div(self.n, self.family.lanes)

    @property
    def panel_bytes(self) -> int:
        scales, zeros = self.weights.scales, self.weights.shifts
        factors = _FACTOR_BYTES[scales.kind] if isinstance(scales, Stored) else 4
        factors += _FACTOR_BYTES[zeros.kind] if isinstance(zeros, Stored) else 0
        chunk_bytes = self.family.lanes * (self.chunk * self.weights.bits // 8 + factors)
        lines = ceil_div(ceil_div(self.k, self.chunk) * chunk_bytes, _CACHE_LINE)
        # Then no two panels of a tile start in neighbouring sets of the cache.
        return _CACHE_LINE * (lines if lines < 256 else round_up(lines - 8, 16) + 8)

    @property
    def packed(self) -> TensorType:
        return TensorType((self.workgroups, self.panel_bytes), "i8")

    @property
    def interface(self) -> Interface:
        arguments = {name: part.tensor for name, part in self.weights.parts.items()}
        return Interface(arguments, {"packed": self.packed}, [*self.passed, "packed"])

    @property
    def passed(self) -> list[str]:
        """The codes stand in for a part that is no tensor."""
        return [x if x in self.weights.parts else "codes" for x in ("codes", "scales", "zeros")]

    @property
    def has_quick_packing(self) -> bool:
        return bool(self._layout)

    @property
    def _layout(self) -> str:
        codes, in_word = self.weights.codes, 32 // self.weights.bits
        along_n, along_k = ([x.stride for x in each] for each in (codes.lines, codes.depth))

        def are_bytes(strides: Sequence[int]) -> bool:
            return all(x * self.weights.bits % 8 == 0 for x in (codes.start, *strides))

        if codes.depth == (Digit(1, self.k, 1),) and are_bytes(along_n):
            return "CODES_ALONG_K"
        if codes.lines == (Digit(1, self.n, 1),) and are_bytes(along_k):
            return "CODES_ALONG_N"
        if (codes.lines, codes.depth[:1]) == (
            (Digit(1, self.n, in_word),),
            (Digit(1, in_word, 1),),
        ):
            return "WORDS_ALONG_N" * are_bytes(along_k[1:])
        return ""

    def macros(self) -> dict[str, object]:
        weights, half = self.weights, 1 << self.weights.bits - 1
        zero = half * weights.is_signed + (
            0 if isinstance(weights.zeros, Stored) else weights.zeros
        )
        macros: dict[str, object] = {
            "VECTOR_BYTES": self.family.vector_bytes,
            "SIZE_N": f"{self.n}ul",
            "SIZE_K": f"{self.k}ul",
            "CHUNK": f"{self.chunk}ul",
            "PANEL_BYTES": f"{self.panel_bytes}ul",
            "CODE_BITS": weights.bits,
            "CODE_FLIP": f"{weights.is_signed * half * (0xFFFFFFFF // (2 * half - 1)):#x}u",
            "CODE_AT(n, k)": offset_of(weights.codes, self.n, self.k),
            "ZERO": c_float(zero),
            "SCALE": c_float(1 if isinstance(weights.scales, Stored) else weights.scales),
            "HAS_ZEROS": int(isinstance(weights.shifts, Stored)),
            "ADDS_OFFSETS": int(bool(weights.offsets)),
            "SCALED_TYPE": weights.scaled_type,
            "STEPS_TYPE": weights.steps_type,
            "WEIGHT_TYPE": weights.value_type,
            **dict.fromkeys([self._layout] if self._layout else [], ""),
        }
        for name, part in (("SCALE", weights.scales), ("ZERO", weights.shifts)):
            macros |= factor_macros(name, part, self.n, self.k)
        for name, own in zip(("CODES", "SCALES", "ZEROS"), self.passed, strict=True):
            macros[f"{name}_ELEMENT"] = weights.parts[own].tensor.element.nbytes(1)
        return macros

    def c_source(self, symbol: str) -> str:
        macros = {"KERNEL_NAME": symbol, "INPUT_F32": "", "OUTPUT_F32": "", **self.macros()}
        return specialise("quantised_pack.c", macros, {})


def c_float(number: float) -> str:
    return f"({float(number).hex()}f)"


def offset_of(part: Stored, lines: int, depth: int) -> str:
    """As a C expression of n and k."""
    terms = [f"{part.start}ul"]
    for index, digits, size in (("(n)", part.lines, lines), ("(k)", part.depth, depth)):
        for weight, count, stride in digits:
            remainder = f" % {count}" * (weight * count < size)
            terms.append(f"{index} / {weight}{remainder} * (size_t){stride}")
    return f"({' + '.join(terms)})"


def factor_macros(name: str, part: Stored | float, lines: int, depth: int) -> dict[str, object]:
    kind, at = (
        (part.kind, offset_of(part, lines, depth)) if isinstance(part, Stored) else ("none", 0)
    )
    return {f"{name}_KIND": kind, f"{name}_AT(n, k)": at}


def choose_chunk(formats: Sequence[Format], k: int, multiple: int) -> int:
    """The longest run along K in which no scale or zero point changes."""
    factors = [part for each in formats for part in (each.scales, each.shifts)]
    for part in factors:
        if isinstance(part, Stored) and part.kind not in _FACTOR_BYTES:
            raise LeftToCompilerError(f"no ukernel has scales or zero points of {part.kind}")
        if not isinstance(part, Stored) and not math.isfinite(part):
            raise LeftToCompilerError(f"a scale or a zero point is {part}")
    group = math.gcd(*(part.group(0) for part in factors if isinstance(part, Stored)))
    if not group:
        return round_up(ceil_div(k, ceil_div(k, _MAX_CHUNK)), 32)
    if group % multiple:
        raise LeftToCompilerError(
            f"its groups have {group} values, and the ukernels need a multiple of {multiple}"
        )
    return max(x for x in range(multiple, _MAX_CHUNK + 1, multiple) if group % x == 0)
