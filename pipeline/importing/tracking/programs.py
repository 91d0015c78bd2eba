"""The generated cases that a user's MLIR file or model amounts to."""

import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import UsageError
from ...ir.reader import call_reader, converted_text
from ...ir.work.attention import Attention
from ...ir.work.contraction import Contraction
from ...ir.work.convolution import Axis, Convolution
from ...ir.work.kinds import Work
from ...matrix.adding import Candidate
from ...process.child import ChildModule
from ...toolchain.context import Context
from ...workloads.cases import Case, expand_table
from ...workloads.imported import MlirFile, Model, OnnxModel
from ..model import shapes_of
from ..opening import open_case

if TYPE_CHECKING:
    from ...rewrite import finding
else:
    finding = ChildModule("ukbench.rewrite.finding")


def read_program(case: Case, context: Context) -> tuple[list[Candidate], list[str]]:
    """Also returns what it leaves out."""
    if isinstance(op := case.spec, Model):
        return [*map(Candidate, shapes_of(op, case.root, context))], []
    if not isinstance(op, MlirFile | OnnxModel):
        raise UsageError(
            f"--shapes takes an MLIR file or a model, as in model.py:build, not {case}"
        )
    context.require_compiler()
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        source = open_case(case, (), Path(scratch), context).module_for(None).source
        content = converted_text(source, context) if source.needs_conversion else source.content
    candidates, left_out = [], []
    for place, work in call_reader(context, finding.find_work, content, case.files[0].name):
        # The lines are those of its import.
        place = re.sub(r":\d+\)$", ")", place) if isinstance(op, OnnxModel) else place
        try:
            if isinstance(work, str):
                raise UsageError(work)
            candidates += [Candidate(each, place) for each in expand_table(_table(work))]
        except UsageError as error:
            left_out.append(f"{place}: {error}")
    if not candidates:
        cause = f"; {left_out[0]}" if left_out else ""
        raise UsageError(
            f"{case.files[0]} has no contraction, convolution or attention to track{cause}"
        )
    return candidates, left_out


def _table(work: Work) -> dict[str, object]:
    if isinstance(work, Contraction):
        return _matmul(work)
    if isinstance(work, Attention):
        return _attention(work)
    assert isinstance(work, Convolution)
    return _convolution(work)


def _convolution(work: Convolution) -> dict[str, object]:
    axes = [*map(_padded_alike, (work.rows, work.columns))]
    height, width = (x.pixels for x in axes)
    sizes = {"N": work.batch, "C": work.groups * work.channels, "H": height, "W": width}
    names = {"kernel": "taps", "stride": "stride", "padding": "padding", "dilation": "dilation"}
    pairs = {name: "x".join(str(getattr(x, own)) for x in axes) for name, own in names.items()}
    filters = {"F": work.groups * work.filters, "groups": work.groups}
    return {"op": "conv", **sizes, **filters, **pairs, "dtype": work.image.dtype, "layout": "nhwc"}


def _padded_alike(axis: Axis) -> Axis:
    """A case pads both sides alike, so any further padding counts as pixels."""
    if axis.pixels + 2 * axis.padding - axis.reach >= axis.stride:
        padding = max(axis.reach - axis.padding - axis.pixels, 0)
        return axis._replace(padding=padding, pixels=axis.reach - 2 * padding)
    return axis._replace(pixels=max(axis.pixels, axis.reach - 2 * axis.padding))


def _matmul(work: Contraction) -> dict[str, object]:
    if work.a.dtype != work.b.dtype:
        raise UsageError(f"no case multiplies {work.a.dtype} by {work.b.dtype}")
    if work.c_strides.column != 1:
        work = work.transposed()
    batch, rows, is_a_transposed = work.batch, work.m, work.a_strides.column != 1
    # A batch that shares one B is a single matmul with more rows.
    if not work.b_strides.batch and not is_a_transposed:
        batch, rows = 1, batch * rows
    sizes = {"B": batch, "M": rows, "N": work.n, "K": work.k}
    layout = {"transpose_a": is_a_transposed, "transpose_b": work.b_strides.column != 1}
    # PyTorch's 16-bit results are sums in f32 that are rounded at the end.
    is_rounded = work.c.dtype == "bf16"
    types = {"dtype": work.a.dtype, "out" if is_rounded else "acc": work.c.dtype}
    return {"op": "matmul", **sizes, **types, **layout}


def _attention(work: Attention) -> dict[str, object]:
    if work.key_depth.size != work.value_depth.size:
        raise UsageError("its keys and its values differ in depth")
    along = [loop for loop in work.rows if loop.keys_gained]
    queries = next(reversed(along or work.rows), None)
    length, batch = queries.size if queries else 1, work.heads[0].size if work.heads[1:] else 1
    shared, mask = work.head_count // batch, work.mask
    return {
        "op": "attention",
        "B": batch,
        "H": shared * work.row_count // length,
        "Hkv": shared,
        "Sq": length,
        "Sk": work.keys.size,
        "D": work.key_depth.size,
        "dtype": work.q.dtype,
        "causal": bool(along) and (work.first_limit == 1 or "bottom_right"),
        "window": work.first_limit - work.first_start if work.has_window else 0,
        "softcap": work.cap.limit if work.cap else 0,
        "mask": "none" if mask is None else "additive" if mask.element.is_float else "bool",
    }
