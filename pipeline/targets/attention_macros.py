"""The macros that tell an attention kernel, in C or CUDA, where its operands lie."""

import math
from collections.abc import Sequence

from ..ir.work.attention import Attention, Loop, SoftCap
from .rewriting import c_size


def _layouts(work: Attention) -> dict[str, tuple[Sequence[Loop], Loop]]:
    """Each operand's loops over its rows, and its loop within a row."""
    return {
        "q": (work.rows, work.key_depth),
        "k": ([work.keys], work.key_depth),
        "v": ([work.keys], work.value_depth),
        "out": (work.rows, work.value_depth),
        **({"mask": (work.rows, work.keys)} if work.mask else {}),
    }


def layout_sizes(work: Attention) -> dict[str, int]:
    sizes = {"HEADS": work.head_count, "ROWS": work.row_count, "KEYS": work.keys.size}
    sizes |= {"KEY_DEPTH": work.key_depth.size, "VALUE_DEPTH": work.value_depth.size}
    return sizes | {f"{x.upper()}_STRIDE": getattr(y, x) for x, (_, y) in _layouts(work).items()}


def layout_macros(work: Attention) -> dict[str, str]:
    macros = {
        "KEY_START(i)": f"({_signed(work.first_start)} + {_offset(work.rows, 'keys_lost')})",
        "KEY_LIMIT(i)": f"({_signed(work.first_limit)} + {_offset(work.rows, 'keys_gained')})",
        **cap_macros(work.cap),
    }
    if work.rounds_masked:
        macros["ROUNDS_MASKED"] = ""
    if work.fill:
        number = work.fill.number
        macros["MASK_FILL"] = "MASKED" if number == -math.inf else f"({number:.9e}f)"
    for operand, (rows, _) in _layouts(work).items():
        macros[f"{operand.upper()}_HEAD(i)"] = _offset(work.heads, operand)
        macros[f"{operand.upper()}_ROW(i)"] = _offset(rows, operand)
    return macros


def cap_macros(cap: SoftCap | None) -> dict[str, str]:
    return {"CAP": f"{cap.limit:.9e}f", "CAP_SCALE": f"{cap.scale:.9e}f"} if cap else {}


def _signed(number: int) -> str:
    return f"{'-' * (number < 0)}(int64_t){c_size(abs(number), 'head->')}"


def _offset(loops: Sequence[Loop], stride: str) -> str:
    """The offset along these loops, as a C expression of their linearised index i."""
    terms: list[str] = []
    inner = 1
    for loop in reversed(loops):
        wrapped = "" if len(terms) == len(loops) - 1 else f" % {c_size(loop.size, 'head->')}"
        index = f"(int64_t)((i) / {c_size(inner, 'head->')}{wrapped})"
        terms.append(f"{index} * {_signed(getattr(loop, stride))}")
        inner *= loop.size
    return f"({' + '.join(reversed(terms)) or '(int64_t)(i) * 0'})"
