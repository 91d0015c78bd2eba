"""Tests whether a stride costs time, by timing the same kernel at sizes that avoid it."""

import dataclasses
import tempfile
from pathlib import Path

from msgspec.structs import replace

from ...core.errors import RowError
from ...core.kernels import KernelSource
from ...core.variants import STANDARD_VARIANTS, Variant
from ...gate.retiming import Side
from ...matrix.jobs import Job
from ...results.columns import BUILD, THREADS
from ...results.rows import Speedup
from ...results.speedups import speedup
from ...runner.evaluation import evaluate_together
from ...toolchain.context import Context
from ...toolchain.settings import Settings
from ...workloads import Workload
from ...workloads.cases import Case
from .evidence import Padding

# Multiples of this are padded, by so much that vectors stay whole.
_ROUND, _PAD = 256, 16
_SETTINGS = Settings(budget=0.5, loads=6, check_runs=2, tuning=False)
_LONGEST_CALL_US = 3e6


def try_padding(side: Side, context: Context) -> Padding:
    row = side.row
    case = Case(row.case, row.op, row.params)
    if not isinstance(op := case.spec, Workload) or "mlir" in row.config:
        raise RowError("unsupported", "its sizes are those of a file")
    if (row.time_us or 0) > _LONGEST_CALL_US:
        raise RowError("unsupported", "a call takes too long")
    sizes = {x: y + _PAD for x, y in row.params.items() if type(y) is int and y and not y % _ROUND}
    if not (sizes and op.flops):
        raise RowError("unsupported", f"none of its sizes is a multiple of {_ROUND}")
    padded = Case.of(type(op).create({**row.params, **sizes}))
    variant = STANDARD_VARIANTS.get(row.variant) or Variant(
        row.variant, row.role, kernel=KernelSource.load(side.folder)
    )
    config = {x: y for x, y in row.config.items() if x not in (BUILD, THREADS)}
    jobs = [Job(each, row.target, variant, config, row.runtime) for each in (case, padded)]
    with tempfile.TemporaryDirectory(prefix="ukbench-") as out:
        own, other = evaluate_together(
            jobs, Path(out), dataclasses.replace(context, settings=_SETTINGS)
        )
    if (found := speedup(replace(other, case=own.case), over=own)) is None:
        failed = other if own.samples else own
        raise RowError(failed.status, f"{failed.case} is {failed.status}")
    work = other.flops / own.flops
    interval = found.interval and (work * found.interval[0], work * found.interval[1])
    gain = Speedup(ratio=work * found.ratio, interval=interval, loads=found.loads)
    return Padding(case=padded.id, gain=gain)
