"""What `make test-gpu` runs: the bundles of CUDA cases, and the gate against itself.

    python benchmarks/cuda_on_gpu.py FOLDER [--minutes 7.5]

It writes FOLDER/figures.md, beside each part's results. Exits 1 if a row failed, or if the time
ran out before every row had run. A missed goal is only listed. Run nothing else meanwhile.
"""

import argparse
import signal
import sys
import time
from pathlib import Path

from cuda_vs_pytorch import failures, figures

import ukbench

_CHECKS, _HOPPER = "cuda-checks", "sm_90"


class GpuTests:
    """Each part may take its `share` of the time that is left when it starts."""

    def __init__(self, folder: Path, minutes: float) -> None:
        self._folder, self._deadline = folder, time.monotonic() + 60 * minutes
        self.path, self.text, self.has_failed = folder / "figures.md", "# ukbench on a GPU\n", False

    def _seconds(self, share: float) -> float:
        return max(share * (self._deadline - time.monotonic()), 0.01)

    def add(self, title: str, *lines: str) -> None:
        """It is written at once, so that a failure later on loses no figure."""
        self.text += "\n".join(["", f"## {title}", "", *lines, ""])
        self.path.write_text(self.text, encoding="utf-8")

    def run(self, suite: str, keyword: str, share: float) -> list[ukbench.Row]:
        name, is_timed = "-".join(filter(None, (suite, keyword))), suite != _CHECKS
        rows: list[ukbench.Row] = []
        problems = []
        signal.setitimer(signal.ITIMER_REAL, self._seconds(share))
        try:
            rows = ukbench.run(
                str(self._folder / f"{suite}.ukb"),
                keyword=keyword,
                baselines=is_timed,
                loads=3,
                check_runs=2,
                out=self._folder / name,
                progress=print,
            ).rows
        except KeyboardInterrupt as stopped:
            if signal.getitimer(signal.ITIMER_REAL)[0]:
                raise
            rows = stopped.results.rows if isinstance(stopped, ukbench.Interrupted) else []
            problems.append("The time ran out")
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        problems += failures(rows)
        self.has_failed |= bool(problems)
        lines, misses = figures(rows) if is_timed else ([], [])
        device = next((f", on the {row.device.name}" for row in rows if row.device), "")
        passed = f"{sum(row.status == 'ok' for row in rows)} of {len(rows)} rows passed{device}."
        self.add(name, passed, "", *lines, "", *(f"- {text}" for text in (*problems, *misses)))
        return rows

    def count_false_alarms(self, row: ukbench.Row, share: float) -> None:
        end = time.monotonic() + self._seconds(share)
        out, bundle = self._folder / "gate", str(self._folder / f"{_CHECKS}.ukb")
        ukbench.run(bundle, keyword=row.case, ukernels=row.variant, runtime=row.runtime, out=out)
        alarms: list[bool] = []
        while not alarms or time.monotonic() < end:
            counts = ukbench.compare(out, out, retime_identical=True).counts
            alarms.append(bool(counts["slower"] or counts["faster"]))
        self.add("The gate", f"{sum(alarms)} false alarms in {len(alarms)} runs of `{row.case}`.")


def run_all(tests: GpuTests) -> None:
    timed = [row for row in tests.run(_CHECKS, "", 0.3) if row.time_us]
    tests.run("cuda", "matmul", 0.4)
    tests.run("cuda", "attention", 0.4)
    if any(row.device and row.device.arch == _HOPPER for row in timed):
        tests.run("cuda-hopper", "", 0.4)
    else:
        tests.add("cuda-hopper", f"Not run: it needs {_HOPPER}, and a check that has passed.")
    if timed:
        tests.count_false_alarms(timed[0], 0.12)
    tests.run("cuda", "triad", 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from `make gpu-bundles`")
    parser.add_argument("--minutes", type=float, default=7.5)
    arguments = parser.parse_args()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    tests = GpuTests(arguments.folder, arguments.minutes)
    try:
        run_all(tests)
    except ukbench.UsageError as error:
        sys.exit(str(error))
    print(f"{tests.text}\nWritten to {tests.path}")
    return int(tests.has_failed)


if __name__ == "__main__":
    sys.exit(main())
