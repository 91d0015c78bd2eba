"""Measures whether a row takes another time when it takes turns than when it runs alone.

    python benchmarks/pairing_bias.py

Loads in turns alternate with loads of each row by itself. The rows are those most at risk: short
calls, data that just fits the cache, packed operands, and libraries whose threads spin.
"""

import itertools
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from ukbench.core.stats import balanced_orders, paired_ratio
from ukbench.executors import LoadRequest
from ukbench.executors.pairing import Pace
from ukbench.matrix.selection import Selection
from ukbench.runner.checking import check_rows
from ukbench.runner.compiling import compile_rows
from ukbench.runner.planning import open_plan, plan_rows
from ukbench.runner.session import Session, open_session
from ukbench.runner.stages import Checked
from ukbench.toolchain.context import open_context
from ukbench.toolchain.settings import Settings

CASES = [
    "matmul M=128 N=128 K=128",
    "matmul M=1 N=2048 K=2048 transpose_b=true",
    "matmul M=512 N=512 K=4096",
]
ROUNDS, TURNS = 60, 4


def request_for(row: Checked) -> LoadRequest:
    assert row.dataset and row.call_s
    pace = Pace.of(row.call_s, row.plan.workload.traffic_bytes, is_cold=False)
    calls = TURNS * pace.calls
    return LoadRequest(row.dataset, calls, pace.calls, True, turns=TURNS, lead_in=pace.lead_in)


def measure(rows: list[Checked], session: Session) -> None:
    loads = [(row, request_for(row)) for row in rows]
    orders = itertools.cycle([[rows[i].plan for i in x] for x in balanced_orders(len(rows))])
    paired, alone = [], []
    for _ in range(ROUNDS):
        paired.append([result for _, result in session.load_in_turns(loads, orders, True)])
        alone.append([session.load(row, replace(x, turns=1))[1] for row, x in loads])
    for index, row in enumerate(rows):
        times = (
            [statistics.median(result.device_us) for each in side if (result := each[index])]
            for side in (paired, alone)
        )
        ratio, interval = paired_ratio(*times)
        low, high = interval or (ratio, ratio)
        job = row.plan.job
        print(f"{job.case} {job.variant}: {ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})")


def main() -> None:
    selection = Selection(cases=CASES, ukernels="off,custom")
    with (
        open_context(Settings(baselines=True)) as context,
        open_plan(selection, None, context) as plan,
        tempfile.TemporaryDirectory() as out,
    ):
        groups = [plan_rows(jobs, plan, Path(out), context) for jobs in plan.groups]
        for compiled in compile_rows(groups, context):
            with open_session(compiled) as session:
                measure(check_rows(compiled, (), session), session)


if __name__ == "__main__":
    main()
