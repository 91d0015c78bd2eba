"""The flash attention kernel, specialised for one op's sizes and strides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...core.sizes import ceil_div
from ...core.variants import KernelParameters
from ...ir.work.attention import Attention, Loop, SoftCap
from ...ir.work.interface import Interface, LeftToCompilerError, ValueType
from ..rewriting import specialise
from .attention_tiling import Tiling, choose_tiling, fit_tiling
from .families import Family
from .plan import TunablePlan

# The kernel compares key positions in 32-bit lanes.
_MAX_KEYS = 2**31 - 1


@dataclass(frozen=True)
class AttentionPlan(TunablePlan):
    is_spaced = True

    work: Attention
    family: Family
    tiling: Tiling

    @property
    def name(self) -> str:
        return f"ukbench_attention_{self.work.q.dtype}_{self.tiling}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return self.work.head_count * ceil_div(self.work.row_count, self.tiling.block_rows)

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
        return dict(self.tiling._asdict())

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        depths = (self.work.key_depth.size, self.work.value_depth.size)
        tiling = fit_tiling(parameters, self.work.row_count, depths, self.family)
        return replace(self, tiling=tiling) if tiling else None

    def changes(self) -> Iterator[KernelParameters]:
        return self.tiling.changes(self.family)

    def c_source(self, symbol: str) -> str:
        work = self.work
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.q.dtype.upper()}": "",
            f"OUTPUT_{work.out.dtype.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            # vdpbf16ps needs the weights rounded to bf16, which a wider result would show.
            "DEPTH_GROUP": self.family.depth_group(work.q.dtype) if work.out.dtype == "bf16" else 1,
            "HAS_WINDOW": int(work.has_window),
            "KEY_START(i)": f"({work.first_start}l + {_offset(work.rows, 'keys_lost')})",
            "KEY_LIMIT(i)": f"({work.first_limit}l + {_offset(work.rows, 'keys_gained')})",
            **cap_macros(work.cap),
        }
        sizes = {"HEADS": work.head_count, "ROWS": work.row_count, "KEYS": work.keys.size}
        sizes |= {"KEY_DEPTH": work.key_depth.size, "VALUE_DEPTH": work.value_depth.size}
        layouts = {
            "q": (work.rows, work.key_depth),
            "k": ([work.keys], work.key_depth),
            "v": ([work.keys], work.value_depth),
            "out": (work.rows, work.value_depth),
        }
        if work.mask:
            layouts["mask"] = (work.rows, work.keys)
            kind = "f32" if work.mask.dtype == "f32" else "input"
            macros["MASK_I1" if work.mask.element.is_integer else f"MASK_{kind.upper()}"] = ""
        for operand, (rows, within) in layouts.items():
            macros[f"{operand.upper()}_HEAD(i)"] = _offset(work.heads, operand)
            macros[f"{operand.upper()}_ROW(i)"] = _offset(rows, operand)
            sizes[f"{operand.upper()}_STRIDE"] = getattr(within, operand)
        return specialise("attention.c", macros, sizes | self.tiling.sizes)


def cap_macros(cap: SoftCap | None) -> dict[str, str]:
    return {"CAP": f"{cap.limit:.9e}f", "CAP_SCALE": f"{cap.scale:.9e}f"} if cap else {}


def _offset(loops: Sequence[Loop], stride: str) -> str:
    """The offset along these loops, as a C expression of their linearised index i."""
    terms: list[str] = []
    inner = 1
    for loop in reversed(loops):
        wrapped = "" if len(terms) == len(loops) - 1 else f" % {loop.size}"
        terms.append(f"(int64_t)((i) / {inner}{wrapped}) * {getattr(loop, stride)}")
        inner *= loop.size
    return f"({' + '.join(reversed(terms)) or '(int64_t)(i) * 0'})"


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
    return AttentionPlan(work, family, tiling)
