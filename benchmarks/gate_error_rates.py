"""Measures what the gate decides, and how fast, on the rows that people track.

    python benchmarks/gate_error_rates.py FOLDER [--conditions quiet,busy] [--single 100]

The rows are `off` and `custom` of the default suite and of two `llm` cases. FOLDER keeps their
builds, so that a second call starts at once. docs/figures.md describes the three measurements.
"""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from planted_slowdown import with_delay

import ukbench
from ukbench.gate.findings import Comparison
from ukbench.results.file import write_results

LLM = [
    "matmul M=1 N=4096 K=4096 dtype=bf16 transpose_b=true",
    "matmul M=16 N=4096 K=4096 dtype=i8 transpose_b=true",
]
# It moves every function, and changes no instruction in one.
OTHER_LAYOUT = "--align-all-functions=9"
# For each condition: the percent that is planted, and the threshold that it is looked for at.
PLANTED = {"quiet": [(2, 1.0), (5, 2.5)], "busy": [(4, 2.0), (5, 2.5)]}
PLANTED_ROWS = slice(0, None, 3)
OPTIONS: dict[str, Any] = {"roofline": False, "tuning": False}


def passing(out: Path, cases: Any, **options: Any) -> ukbench.Results:
    if not (out / "results.json").exists():
        ukbench.run(cases, out=out, **OPTIONS, **options)
    results = ukbench.load_results(out)
    if failed := [row for row in results.rows if row.status != "ok"]:
        sys.exit(f"{failed[0].case} is {failed[0].status}: {failed[0].message}")
    return results


def compare(
    base: ukbench.Results, rows: Sequence[ukbench.Row], new: Sequence[ukbench.Row], **options: Any
) -> Comparison:
    """Of only these rows, whose folders are absolute."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, own in (("base", rows), ("new", new)):
            Path(scratch, name).mkdir()
            write_results(replace(base, rows=[*own], suites=[], matrix=None), Path(scratch, name))
        folders = Path(scratch, "base"), Path(scratch, "new")
        comparison = ukbench.compare(*folders, retime_identical=True, **options)
    if stray := [x for x in comparison.findings if x.method != "re-timed"]:
        sys.exit(f"{stray[0].row} was not timed again: {stray[0].message}")
    return comparison


def located(results: ukbench.Results) -> list[ukbench.Row]:
    return [
        replace(x, folder=str(Path(results.folder or "", x.folder or ""))) for x in results.rows
    ]


def delayed(row: ukbench.Row, steps: int, out: Path) -> ukbench.Row:
    module = out.with_suffix(".mlir")
    module.write_text(with_delay(Path(row.folder or "", "source.mlir").read_text(), steps))
    (slower,) = located(passing(out, row.case, ukernels=row.variant, mlir=module, loads=1))
    return replace(slower, config=row.config)


def plant(base: ukbench.Results, row: ukbench.Row, percent: int, folder: Path) -> ukbench.Row:
    """A first try shows what a step costs beside this row's own work."""
    name, tried = Path(row.folder or "").parts[-2:], 20_000
    if not (share := folder / f"{'-'.join(name)}.txt").exists():
        first = delayed(row, tried, folder / f"{'-'.join(name)}-try")
        (finding,) = compare(base, [row], [first], threshold=0.1, budget=1).findings
        share.write_text(str(finding.changes[0].percent))
    steps = round(tried * percent / float(share.read_text()))
    return delayed(row, steps, folder / f"{'-'.join(name)}-{percent}")


@contextlib.contextmanager
def beside(condition: str) -> Iterator[None]:
    """`busy` is one process that spins, on whichever core the scheduler gives it."""
    with contextlib.ExitStack() as stack:
        if condition == "busy":
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(spinner.kill)
        yield


def alarms(comparisons: Sequence[Comparison]) -> str:
    """Each is named, since another layout can make a row truly faster or slower."""
    found = [[x for x in y.findings if x.outcome in ("slower", "faster")] for y in comparisons]
    named = "".join(f"\n  {x.row} {x.changes[0].percent:+.1f}%" for each in found for x in each)
    return f"{sum(map(bool, found))} of {len(found)} comparisons with an alarm{named}"


def unchanged(base: ukbench.Results, builds: Sequence[list[ukbench.Row]]) -> str:
    began = time.monotonic()
    comparisons = [compare(base, builds[0], rows) for rows in builds]
    outcomes = [x.outcome for each in comparisons for x in each.findings]
    return (
        f"{outcomes.count('undecided')} of {len(outcomes)} rows undecided, "
        f"{(time.monotonic() - began) / len(outcomes):.1f} s a row, "
        f"{alarms(comparisons)}"
    )


def one_by_one(base: ukbench.Results, builds: Sequence[list[ukbench.Row]], count: int) -> str:
    pairs = [(x, y) for rows in builds[::-1] for x, y in zip(builds[0], rows, strict=True)]
    found = [compare(base, [x], [y]) for x, y in itertools.islice(itertools.cycle(pairs), count)]
    undecided = sum(each.counts["undecided"] for each in found)
    return f"{undecided} undecided, {alarms(found)}"


def slowed(
    base: ukbench.Results, rows: list[ukbench.Row], new: list[ukbench.Row], threshold: float
) -> str:
    found = [x for _ in range(2) for x in compare(base, rows, new, threshold=threshold).findings]
    sizes = sorted(x.changes[0].percent for x in found)
    stated = statistics.median(x.changes[0].detectable_percent or 0 for x in found)
    return (
        f"caught {sum(x.outcome == 'slower' for x in found)} of {len(found)}; measured as "
        f"{statistics.median(sizes):.1f}% ({sizes[0]:.1f} to {sizes[-1]:.1f}); "
        f"the gate states {stated:.1f}% as detectable"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--conditions", default="quiet,busy")
    parser.add_argument("--single", type=int, default=100, help="Comparisons of one row each.")
    parser.add_argument("--only-single", action="store_true", help="Leave out the other parts.")
    options = parser.parse_args()
    folder, conditions = options.folder.absolute(), options.conditions.split(",")
    selection: dict[str, Any] = {"suite": "default", "ukernels": "off,custom", "loads": 1}
    base = passing(folder / "base", LLM, **selection)
    moved = passing(folder / "moved", LLM, compile_flags=OTHER_LAYOUT, **selection)
    builds = [located(base), located(moved)]
    digests = [{row.build.binary_sha256 for row in rows if row.build} for rows in builds]
    if digests[0] & digests[1]:
        sys.exit(f"{OTHER_LAYOUT} left a binary as it was")
    rows = builds[0][PLANTED_ROWS]
    planted = [] if options.only_single else conditions
    sizes = sorted({percent for each in planted for percent, _ in PLANTED[each]})
    slower = {x: [plant(base, row, x, folder) for row in rows] for x in sizes}
    for condition in conditions:
        with beside(condition):
            if not options.only_single:
                print(f"{condition}, unchanged: {unchanged(base, builds)}", flush=True)
                for percent, threshold in PLANTED[condition]:
                    outcome = slowed(base, rows, slower[percent], threshold)
                    print(f"{condition}, {percent}% at {threshold}: {outcome}", flush=True)
            outcome = one_by_one(base, builds, options.single)
            print(f"{condition}, one row at a time: {outcome}", flush=True)


if __name__ == "__main__":
    main()
