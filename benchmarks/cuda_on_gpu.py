"""What `make test-gpu` runs: each bundle of CUDA cases, and then the gate against itself.

    python benchmarks/cuda_on_gpu.py FOLDER [--minutes 7.5]

It writes FOLDER/figures.md, beside each bundle's results. Exits 1 if a row failed, or if the time
ran out before every row had run. A missed goal is only listed. Run nothing else meanwhile.
"""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from cuda_vs_pytorch import failures, figures

import ukbench

CHECKS = "cuda-checks"
# By suite: its share of the time that is left when it starts, and how it runs.
STAGES = {
    CHECKS: (0.3, {"loads": 3, "check_runs": 2}),
    "cuda": (0.8, {"loads": 4, "check_runs": 2, "baselines": True}),
    "cuda-hopper": (0.8, {"loads": 4, "check_runs": 2, "baselines": True}),
}
_HOPPER = "sm_90"
_MOST_COMPARISONS = 200


def run_stage(folder: Path, suite: str, seconds: float) -> tuple[ukbench.Results | None, bool]:
    """The rows that have finished, if any has begun, and whether those are all."""
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.01))
    try:
        options = {"out": folder / suite, "progress": print, **STAGES[suite][1]}
        return ukbench.run(str(folder / f"{suite}.ukb"), **options), True  # type: ignore[arg-type]
    except KeyboardInterrupt as stopped:
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        return stopped.results if isinstance(stopped, ukbench.Interrupted) else None, False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def false_alarms(folder: Path, row: ukbench.Row, deadline: float) -> Iterator[bool]:
    """For each comparison of one row with itself, whether it showed a change."""
    out, bundle = folder / "gate", str(folder / f"{CHECKS}.ukb")
    ukbench.run(bundle, keyword=row.case, ukernels=row.variant, runtime=row.runtime, out=out)
    for _ in range(_MOST_COMPARISONS):
        counts = ukbench.compare(out, out, retime_identical=True).counts
        yield bool(counts["slower"] or counts["faster"])
        if time.monotonic() > deadline:
            return


def report(folder: Path, deadline: float, problems: list[str]) -> Iterator[str]:
    ours: list[ukbench.Row] = []
    for suite, (share, _) in STAGES.items():
        yield f"\n## {suite}\n"
        if suite == "cuda-hopper" and not any(x.device and x.device.arch == _HOPPER for x in ours):
            yield f"Not run: it needs {_HOPPER}."
            continue
        results, is_whole = run_stage(folder, suite, share * (deadline - time.monotonic()))
        rows = results.rows if results else []
        ours += [row for row in rows if row.role == "custom" and row.time_us]
        own = [*failures(rows), *[f"The time ran out during {suite}"] * (not is_whole)]
        problems += own
        device = next((row.device for row in rows if row.device), None)
        passed = sum(row.status == "ok" for row in rows)
        tools = results and results.tools
        yield f"{passed} of {len(rows)} rows passed, on {device} with {tools}.\n"
        lines, misses = figures(rows) if suite != CHECKS else ([], [])
        yield from (*lines, "", *(f"- {text}" for text in (*own, *misses)))
    if ours and time.monotonic() < deadline:
        alarms = [*false_alarms(folder, ours[0], deadline)]
        yield "\n## The gate\n"
        yield f"{sum(alarms)} false alarms in {len(alarms)} comparisons of `{ours[0].case}`."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from `make gpu-bundles`")
    parser.add_argument("--minutes", type=float, default=7.5)
    arguments = parser.parse_args()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    path, deadline = arguments.folder / "figures.md", time.monotonic() + 60 * arguments.minutes
    lines: list[str] = ["# ukbench on a GPU"]
    problems: list[str] = []
    try:
        for line in report(arguments.folder, deadline, problems):
            lines.append(line)
            # So that a failure later on loses no figure.
            if len(lines) > 2:
                path.write_text("\n".join([*lines, ""]), encoding="utf-8")
    except ukbench.UsageError as error:
        sys.exit(str(error))
    print(*lines, f"\nWritten to {path}", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
