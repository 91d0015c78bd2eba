"""An attention kernel, specialised for one op's sizes and strides."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from ...core.dynamic import has_dynamic_size, is_dynamic
from ...core.sizes import ceil_div, round_up
from ...core.variants import KernelParameters
from ...ir.work.attention import Attention
from ...ir.work.interface import Interface, LeftToCompilerError, ValueType
from ..attention_macros import layout_macros, layout_sizes
from ..rewriting import specialise
from .attention_tiling import Tiling, choose_tiling, fit_tiling, has_few_rows
from .families import Family
from .plan import ALL_ROWS, Launch, TunablePlan, read_sizes, scaled

# The kernel compares key positions in 32-bit lanes.
_MAX_KEYS = 2**31 - 1
# In few_rows.h, so many keys fill whole tiles and whole vectors of a mask.
_KEY_STEP = 48
_EMPTY_ROWS = {"zero": (), "nan": ("EMPTY_IS_NAN",), "nan to zero": ("NAN_IS_ZERO",)}


@dataclass(frozen=True)
class AttentionPlan(TunablePlan):
    is_spaced = True

    work: Attention
    family: Family
    tiling: Tiling
    # The keys in a block of few_rows.h, or 0 for flash.h.
    few_rows_keys: int = 0
    threads: int = 1
    # With dynamic rows, those that it takes.
    rows: range = ALL_ROWS

    @property
    def name(self) -> str:
        detail = "few_rows" if self.few_rows_keys else self.tiling
        return f"ukbench_attention_{self.work.q.dtype}_{detail}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        blocks = 1 if self.few_rows_keys else ceil_div(self.work.row_count, self.tiling.block_rows)
        return 0 if has_dynamic_size(self.work) else self.work.head_count * blocks

    @property
    def launch(self) -> Launch:
        work = self.work
        products = work.keys.size * (work.key_depth.size + work.value_depth.size)
        # Spare lanes take as long as used ones.
        rows = work.row_count * (
            self.family.lanes if self.few_rows_keys or is_dynamic(work.row_count) else 1
        )
        return Launch(self.threads, work.head_count * rows * products, self.workgroups)

    @property
    def interface(self) -> Interface:
        work = self.work
        arguments: dict[str, ValueType] = {"q": work.q, "k": work.k, "v": work.v}
        arguments |= {"scale": work.scale_type, **({"mask": work.mask} if work.mask else {})}
        return Interface(arguments, {"out": work.out}, [*arguments, "out"])

    @property
    def problem(self) -> str:
        work = self.work
        return (
            f"attention {work.q.dtype} heads={work.head_count} rows={work.row_count} "
            f"keys={work.keys.size} D={work.key_depth.size} Dv={work.value_depth.size}"
            + " causal" * any(loop.keys_gained for loop in work.rows)
            + (f" window={work.first_limit - work.first_start}" if work.has_window else "")
            + " softcap" * bool(work.cap)
            + " masked" * bool(work.mask)
        )

    @property
    def parameters(self) -> KernelParameters:
        return {"block_keys": self.few_rows_keys} if self.few_rows_keys else self.tiling._asdict()

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        if self.few_rows_keys and parameters.keys() & {*Tiling._fields} == {"block_keys"}:
            sizes = read_sizes(parameters, ["block_keys"])
            keys = sizes and min(round_up(sizes[0], _KEY_STEP), 8 * _KEY_STEP)
            return replace(self, few_rows_keys=keys) if keys else None
        parameters = {**(self.tiling._asdict() if self.few_rows_keys else {}), **parameters}
        depths = (self.work.key_depth.size, self.work.value_depth.size)
        tiling = fit_tiling(parameters, self.work.row_count, depths, self.family)
        return replace(self, tiling=tiling, few_rows_keys=0) if tiling else None

    def changes(self) -> Iterator[KernelParameters]:
        if self.few_rows_keys:
            return iter([self.tiling._asdict(), *scaled({"block_keys": self.few_rows_keys})])
        return self.tiling.changes(self.family)

    def c_source(self, symbol: str) -> str:
        work = self.work
        # vdpbf16ps needs the weights rounded to bf16.
        may_pair = work.may_round_weights
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.q.dtype.upper()}": "",
            f"OUTPUT_{work.out.dtype.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": self.family.depth_group(work.q.dtype) if may_pair else 1,
            "HAS_WINDOW": int(work.has_window),
            **self.launch_macros(),
            **dict.fromkeys(_EMPTY_ROWS[work.empty_rows], ""),
            **layout_macros(work),
        }
        sizes = layout_sizes(work)
        sizes |= {"FEWEST_ROWS": self.rows[0], "MOST_ROWS": self.rows[-1]}
        if work.mask:
            kind = "f32" if work.mask.dtype == "f32" else "input"
            macros["MASK_I1" if work.mask.element.is_integer else f"MASK_{kind.upper()}"] = ""
            macros["MASK_FILLS_AT"] = int(bool(work.fill and work.fill.at))
        group = self.rows[0] if is_dynamic(work.row_count) else work.row_count
        few = {"FEW_ROWS": 1, "SPAN": 1, "GROUP": group, "BLOCK_KEYS": self.few_rows_keys}
        sizes |= few if self.few_rows_keys else self.tiling.sizes
        return specialise("attention.c", macros, sizes, "head->")


def plan_attention(work: Attention, family: Family, threads: int) -> AttentionPlan:
    dtype = work.q.dtype
    if {work.k.dtype, work.v.dtype} != {dtype}:
        raise LeftToCompilerError("Q, K and V differ in type")
    if work.mask and not work.mask.element.is_integer and work.mask.dtype not in ("f32", dtype):
        raise LeftToCompilerError(f"there is no ukernel for a {work.mask.dtype} mask on {dtype}")
    if work.keys.size > _MAX_KEYS:
        raise LeftToCompilerError(f"it has more than {_MAX_KEYS} keys")
    depths = (work.key_depth.size, work.value_depth.size)
    tiling = choose_tiling(work.head_count, work.row_count, depths, family, threads)
    is_contiguous = work.key_depth.q == work.key_depth.k == work.value_depth.v == 1
    is_few = (
        is_contiguous and len({*depths}) == 1 and has_few_rows(work.row_count, depths[0], family)
    )
    return AttentionPlan(work, family, tiling, _KEY_STEP if is_few else 0, threads)
