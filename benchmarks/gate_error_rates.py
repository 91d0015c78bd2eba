"""Measures how often the gate fails on noise, and how often it catches a real 10% slowdown.

    python benchmarks/gate_error_rates.py [--null 50] [--planted 10] [--conditions quiet,busy]

Every comparison re-times all 10 rows, with the default threshold and budget. One row is a module
that does its matmul 8 times, and the planted slowdown is that module doing it 9 times. With the
fixed cost of a call that comes to about 10%, and the size that was measured is printed.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ukbench

CASES = "matmul M=128 N=128 K=128 dtype=f32,i8 matmul M=16 N=256 K=256 dtype=f32"
REPEATED = "matmul M=96 N=96 K=96 dtype=f32"
MAX_FALSE_ALARMS, MIN_CAUGHT = 1 / 50, 9 / 10


def repeating_module(times: int) -> str:
    """Each pass starts from the last one's result times 0, so that none can be dropped."""
    passes = "".join(
        f"""
  %start{n} = arith.mulf {f"%sums{n - 1}" if n else "%a"}, %zeros : !t
  %sums{n} = linalg.matmul ins(%a, %b : !t, !t) outs(%start{n} : !t) -> !t"""
        for n in range(times)
    )
    return f"""!t = tensor<96x96xf32>
func.func @main(%a: !t, %b: !t, %out: !t {{iree.abi.output = 0 : index}}) -> !t {{
  %zeros = arith.constant dense<0.0> : !t{passes}
  return %sums{times - 1} : !t
}}
"""


def run_matrix(folder: Path, times: int) -> Path:
    folder.mkdir()
    module = folder / "repeated.mlir"
    module.write_text(repeating_module(times))
    ukbench.run(CASES, out=folder / "nine", budget=0.2)
    ukbench.run(REPEATED, ukernels="custom", mlir=module, out=folder / "one", budget=0.2)
    rows = ukbench.merge([folder / "nine", folder / "one"], folder / "all").rows
    if [row.status for row in rows] != ["ok"] * 10:
        sys.exit(f"a row failed: {[row.message for row in rows]}")
    return folder / "all"


@contextlib.contextmanager
def beside(condition: str) -> Iterator[None]:
    """`busy` is one process that spins, on whichever core the scheduler gives it."""
    with contextlib.ExitStack() as stack:
        if condition == "busy":
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(spinner.kill)
        yield


def compare_often(base: Path, new: Path, count: int) -> tuple[list[Any], float]:
    """Also returns the mean seconds of one comparison."""
    began, comparisons = time.monotonic(), []
    for _ in range(count):
        comparisons.append(ukbench.compare(base, new, retime_identical=True))
        print(dict(comparisons[-1].counts), file=sys.stderr, flush=True)
    return comparisons, (time.monotonic() - began) / count


def measure(condition: str, runs: dict[str, Path], null: int, planted: int) -> bool:
    with beside(condition):
        slowed, _ = compare_often(runs["base"], runs["slower"], planted)
        same, seconds = compare_often(runs["base"], runs["again"], null)
    alarms = sum(each.exit_status() != 0 for each in same)
    hits = [x for each in slowed for x in each.findings if x.row.case == REPEATED]
    caught = sum(finding.outcome == "slower" for finding in hits)
    size = statistics.median(finding.changes[0].percent for finding in hits)
    outcomes = sum((each.counts for each in same), Counter[str]())
    seen = statistics.median(x.changes[0].detectable_percent for c in same for x in c.findings)
    print(
        f"{condition}: {alarms} false alarms in {null}; caught {caught} of {planted}, measured as "
        f"{size:+.1f}%; unchanged rows {dict(outcomes)}, could see {seen:.1f}%; "
        f"{seconds:.1f} s each",
        flush=True,
    )
    return alarms <= MAX_FALSE_ALARMS * null and caught >= MIN_CAUGHT * planted


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--null", type=int, default=50, help="Comparisons of unchanged code.")
    parser.add_argument("--planted", type=int, default=10, help="Comparisons with the slowdown.")
    parser.add_argument("--conditions", default="quiet,busy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        passes = {"base": 8, "again": 8, "slower": 9}
        runs = {name: run_matrix(Path(scratch, name), times) for name, times in passes.items()}
        met = [
            measure(x, runs, options.null, options.planted) for x in options.conditions.split(",")
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
