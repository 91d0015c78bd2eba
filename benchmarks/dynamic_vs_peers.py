"""Times one binary with a dynamic M against the static builds, NumPy and PyTorch, untuned.

    .venv/bin/python benchmarks/dynamic_vs_peers.py [WORD...]

The words are added to each case, as in `constant_b=true`. Run nothing else meanwhile.
"""

import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path

from thread_scaling import load_medians

from ukbench.core.stats import paired_ratio
from ukbench.core.variants import CUSTOM, OFF
from ukbench.matrix.jobs import Job
from ukbench.runner.planning import RunPlan, plan_rows
from ukbench.toolchain.context import Context, open_context
from ukbench.toolchain.settings import Settings
from ukbench.workloads.cases import parse_case

ROWS = (1, 3, 8, 16, 37, 64, 128, 300, 512, 1024)
RIVALS = ("off", "the faster library", "the static build")


def speedups(words: str, context: Context) -> list[float]:
    static, dynamic = (parse_case(f"matmul {words} {more}") for more in ("", "dynamic=M"))
    jobs = [Job(dynamic, "cpu", variant, {}) for variant in (CUSTOM, OFF)]
    alone = [Job(static, "cpu", CUSTOM, {})]
    plain = dataclasses.replace(
        context, settings=dataclasses.replace(context.settings, baselines=False)
    )
    with tempfile.TemporaryDirectory() as out:
        group = plan_rows(jobs, RunPlan(jobs), Path(out), context)
        group += plan_rows(alone, RunPlan(alone), Path(out), plain)
        own, *others = load_medians(group, context)
    off, *libraries, fixed = (paired_ratio(times, own)[0] for times in others)
    print(f"{words}: {statistics.median(own):.0f} us;", end=" ")
    return [off, min(libraries), fixed]


def main() -> None:
    settings = Settings(baselines=True, loads=8, budget=0.4, check_runs=2, tuning=False)
    found = []
    with open_context(settings) as context:
        for rows in ROWS:
            found.append(speedups(" ".join([f"M={rows} N=1024 K=1024", *sys.argv[1:]]), context))
            print(
                ", ".join(f"{x:.2f}x over {y}" for x, y in zip(found[-1], RIVALS, strict=True)),
                flush=True,
            )
    for rival, ratios in zip(RIVALS, zip(*found, strict=True), strict=True):
        print(
            f"over {rival}: mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x"
        )


if __name__ == "__main__":
    main()
