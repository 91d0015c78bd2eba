"""Holds the `cuda` suite's ukernels to PyTorch: cuBLAS for matmul, and out= for STREAM.

    python benchmarks/cuda_vs_pytorch.py [BUNDLE]

It needs a GPU and a CUDA build of PyTorch. Exits 1 if a ratio is under its goal. Run nothing else
meanwhile.
"""

import argparse
import itertools
import sys
import tempfile

from passing_run import measured

import ukbench
from ukbench.results.formatting import format_speedup, format_time

GOALS = {"matmul": 0.9, "stream": 0.98}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", help="from `ukbench bundle --suite cuda`")
    bundle = parser.parse_args().bundle
    with tempfile.TemporaryDirectory() as out:
        suite = () if bundle else "cuda"
        results = ukbench.run(bundle, suite=suite, ukernels="custom", baselines=True, out=out)
    if failed := [row for row in results.rows if row.status != "ok"]:
        sys.exit(f"{failed[0].case} {failed[0].variant} is {failed[0].status}: {failed[0].message}")
    print(results.rows[0].device, results.tools)
    print("| Case | custom | torch | custom over torch | Goal |", "|---" * 5 + "|", sep="\n")
    misses = 0
    for case, group in itertools.groupby(results.rows, lambda row: row.case):
        rows = sorted(group, key=lambda row: measured(row.time_us))
        ours, theirs = (next(x for x in rows if x.variant == y) for y in ("custom", "torch"))
        speedup, goal = measured(ukbench.speedup(ours, over=theirs)), GOALS[ours.op]
        cells = [
            format_time(measured(ours.time_us)),
            format_time(measured(theirs.time_us)),
            format_speedup(speedup),
        ]
        print(f"| `{case}` {ours.config or ''} | {' | '.join(cells)} | {goal}x |")
        misses += speedup.ratio < goal
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
