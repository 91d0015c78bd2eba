"""Measures `history steps` on iree-amd-aie's histories and on seeded ones, for docs/figures.md.

    .venv/bin/python benchmarks/history_steps.py FOLDER

FOLDER holds npu1-2025-03.json, npu1-2026-06.json and npu4-2026-06.json, which are versions of the
history files on that project's gh-pages branch. Exits 1 if a known step is missed, if reversing a
file does not reverse its steps, or if npu1-2026-06.json shows a slowdown.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from ukbench.history.change_points import level_changes
from ukbench.history.steps import find_steps
from ukbench.history.store import import_runs, load_history
from ukbench.interop.amd_aie.history_file import read_upstream_history

KNOWN_SPEEDUPS = {"8f64421a", "760d939d", "5e6574d6", "606626c8"}
WITH_STEPS, WITHOUT_SLOWDOWNS = "npu1-2025-03.json", "npu1-2026-06.json"
SERIES, RUNS = 1000, 100


def commits_of_steps(file: Path, reverse: bool) -> tuple[list[str], list[str]]:
    """Of the speed-ups, and of the slowdowns."""
    runs = json.loads(file.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        copy, folder = Path(scratch, file.name), Path(scratch, "history")
        copy.write_text(json.dumps(runs[::-1] if reverse else runs))
        import_runs(read_upstream_history(copy, print), folder)
        history = load_history(folder, print)
    found = [(str(history.runs[x.run].commit)[:8], x.after > x.before) for x in find_steps(history)]
    return [x for x, slower in found if not slower], [x for x, slower in found if slower]


def real_histories(folder: Path) -> bool:
    passed = True
    for name in (WITH_STEPS, WITHOUT_SLOWDOWNS, "npu4-2026-06.json"):
        faster, slower = commits_of_steps(folder / name, reverse=False)
        back_faster, back_slower = commits_of_steps(folder / name, reverse=True)
        print(f"{name}\n  {len(faster)} speed-ups: {' '.join(faster)}")
        print(f"  {len(slower)} slowdowns: {' '.join(slower)}")
        print(f"  reversed: {len(back_faster)} speed-ups, {len(back_slower)} slowdowns")
        passed &= (len(faster), len(slower)) == (len(back_slower), len(back_faster))
        if name == WITH_STEPS:
            print(f"  missed: {' '.join(KNOWN_SPEEDUPS - {*faster}) or 'none'}")
            passed &= KNOWN_SPEEDUPS.issubset(faster)
        passed &= not (name == WITHOUT_SLOWDOWNS and slower)
    return passed


def seeded_histories() -> None:
    rng, shape = np.random.default_rng(0), (SERIES, RUNS)
    noises = {
        "2% noise": rng.lognormal(0, 0.02, shape),
        "5% noise": rng.lognormal(0, 0.05, shape),
        "2% noise, 5% of runs doubled": rng.lognormal(0, 0.02, shape)
        * np.where(rng.random(shape) < 0.05, 2, 1),
        "1% noise, 30% flips": rng.lognormal(0, 0.01, shape) * rng.choice((1, 1.3), shape),
    }
    step = np.where(np.arange(RUNS) < RUNS // 2, 1, 1.1)
    print(f"Of {SERIES} series of {RUNS} runs: false step | 10% step within 3 runs | at its run")
    for name, noise in noises.items():
        alarms = sum(bool(level_changes(series)) for series in noise)
        errors = [
            min((abs(cut - RUNS // 2) for cut, *_ in level_changes(series * step)), default=RUNS)
            for series in noise
        ]
        print(f"| {name} | {alarms} | {sum(x <= 3 for x in errors)} | {errors.count(0)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    passed = real_histories(parser.parse_args().folder)
    seeded_histories()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
