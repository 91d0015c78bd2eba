"""How the tracked f32 matmuls scale from one thread to two, against how the FMA limit does.

    .venv/bin/python benchmarks/thread_scaling.py

All four binaries of a line are timed in one interleaved run. Exits 1 if a line is under its goal.
Run nothing else meanwhile.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

from matmul_vs_peers import TRACKED

from ukbench.core.stats import paired_ratio
from ukbench.core.variants import CUSTOM
from ukbench.matrix.jobs import Job
from ukbench.results.formatting import format_speedup
from ukbench.results.rows import Speedup
from ukbench.runner.checking import check_rows
from ukbench.runner.compiling import compile_rows
from ukbench.runner.planning import RunPlan, plan_rows
from ukbench.runner.roofline.probes import Peak
from ukbench.runner.rows import row_of
from ukbench.runner.session import open_session
from ukbench.runner.stages import RowPlan
from ukbench.runner.timing import time_rows
from ukbench.toolchain.context import Context, open_context
from ukbench.toolchain.settings import Settings
from ukbench.workloads import Workload
from ukbench.workloads.cases import Case, parse_case

GOAL = 0.95


def on_threads(workload: Workload, threads: int, out: Path, context: Context) -> RowPlan:
    form = {"form": "fused"} if workload.has_forms else {}
    job = Job(Case.of(workload), "cpu", CUSTOM, {"threads": threads, **form})
    own = dataclasses.replace(context, cpus=context.cpus[:threads])
    (row,) = plan_rows([job], RunPlan([job], programs={job.case: workload}), out, own)
    return row


def load_medians(group: list[RowPlan], context: Context) -> list[list[float]]:
    """Times the rows in turns."""
    (compiled,) = compile_rows([group], context)
    with open_session(compiled) as session:
        timed = time_rows(check_rows(compiled, group, session), group, session)
    times = []
    for row in map(row_of, timed):
        if row.samples is None:
            sys.exit(f"{row.case} is {row.status}: {row.message}")
        times.append(row.samples.load_medians_us)
    return times


def scaling(shape: str, context: Context) -> list[Speedup]:
    """Of the matmul, of the limit, and of the first over the second."""
    workloads = (parse_case(f"matmul {shape} dtype=f32").workload, Peak("f32", threads=2))
    with tempfile.TemporaryDirectory() as out:
        group = [
            on_threads(x, threads, Path(out), context) for x in workloads for threads in (1, 2)
        ]
        times = load_medians(group, context)
    gains = [[a / b for a, b in zip(*pair, strict=False)] for pair in (times[:2], times[2:])]
    ratios = (paired_ratio(*pair) for pair in (times[:2], times[2:], gains))
    return [Speedup(ratio=ratio, interval=interval, loads=0) for ratio, interval in ratios]


def main() -> int:
    print("| Shape | The matmul | The FMA limit | One over the other |\n|---|---|---|---|")
    settings = Settings(threads=2, loads=64, budget=6, check_runs=2, tuning=False)
    shares = []
    with open_context(settings) as context:
        for shape in TRACKED:
            figures = scaling(shape, context)
            print(f"| `{shape}` | {' | '.join(map(format_speedup, figures))} |", flush=True)
            shares.append(figures[-1].ratio)
    return 0 if min(shares) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
