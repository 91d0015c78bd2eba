"""Holds the CUDA ukernels to their goals: against PyTorch, the memory's peak, and `off`.

    python benchmarks/cuda_vs_pytorch.py [BUNDLE]

It needs a GPU and a CUDA build of PyTorch. Exits 1 if a ratio is under its goal. Run nothing else
meanwhile.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from passing_run import measured

import ukbench
from ukbench.results.formatting import format_speedup, format_time


class Goal(NamedTuple):
    """Speed-ups over PyTorch's fastest row."""

    mean: float
    least: float


GOALS = {
    "matmul": Goal(1, 0.85),
    "decode": Goal(1.05, 0),
    "attention": Goal(0.9, 0),
    "stream": Goal(1, 0),
}
PERCENT_OF_PEAK = 90
_DECODE_ROWS = 16


def _kind(row: ukbench.Row) -> str:
    return "decode" if row.op == "matmul" and row.params["M"] <= _DECODE_ROWS else row.op


def _fastest(rows: Sequence[ukbench.Row], case: str, role: str) -> ukbench.Row | None:
    own = (row for row in rows if (row.case, row.role) == (case, role) and row.time_us)
    return min(own, key=lambda row: measured(row.time_us), default=None)


def figures(rows: Sequence[ukbench.Row]) -> tuple[list[str], list[str]]:
    """The lines of a table, and each goal that is missed."""
    lines = ["| Case | custom | Over PyTorch | Over `off` | Of peak |", "|---" * 5 + "|"]
    misses, ratios = [], defaultdict(list)
    for case in dict.fromkeys(row.case for row in rows):
        if not (ours := _fastest(rows, case, "custom")):
            continue
        others = (_fastest(rows, case, role) for role in ("baseline", "off"))
        torch, off = (each and ukbench.speedup(ours, over=each) for each in others)
        share = ours.percent_of_peak if ours.op == "stream" else None
        cells = [f"`{case}` {ours.config or ''}", format_time(measured(ours.time_us))]
        cells += [format_speedup(each) if each else "-" for each in (torch, off)]
        lines.append(f"| {' | '.join(cells)} | {f'{share:.0f}%' if share else '-'} |")
        if torch:
            ratios[_kind(ours)].append(torch.ratio)
        faults = {
            "has no time of PyTorch's": not torch and _kind(ours) in GOALS,
            "is no faster than `off`": off and off.ratio <= 1,
            f"is under {PERCENT_OF_PEAK}% of the peak": share and share < PERCENT_OF_PEAK,
        }
        misses += [f"`{case}` {text}" for text, holds in faults.items() if holds]
    for kind, own in ratios.items():
        mean, goal = statistics.geometric_mean(own), GOALS[kind]
        summary = f"{kind}: {mean:.2f}x of PyTorch on average, and at least {min(own):.2f}x"
        lines += ["", summary]
        misses += [f"{summary}; the goal is {goal}"] * (mean < goal.mean or min(own) < goal.least)
    return lines, misses


def failures(rows: Sequence[ukbench.Row]) -> Iterator[str]:
    for row in rows:
        if row.status not in ("ok", "unsupported", "known-failure"):
            yield f"`{row.case}` {row.variant} is {row.status}: {row.message}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", help="from `ukbench bundle --suite cuda`")
    bundle = parser.parse_args().bundle
    with tempfile.TemporaryDirectory() as out:
        results = ukbench.run(bundle, suite=() if bundle else "cuda", baselines=True, out=out)
    lines, misses = figures(results.rows)
    misses += failures(results.rows)
    print(results.rows[0].device, results.tools)
    print(*lines, "", *misses, sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
