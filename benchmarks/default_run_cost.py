"""Measures what the default suite costs with an empty cache, and then with a full one.

.venv/bin/python benchmarks/default_run_cost.py
"""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil

import ukbench

_SAMPLE_S = 0.1


def resident_bytes(root: psutil.Process) -> int:
    """Of the whole process tree. Shared pages count in each process, so this errs high."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("empty", "full"):
            out = f"{folder}/{cache}"
            options = [f"--cache-dir={folder}/cache", f"--out={out}"]
            began, peak = time.monotonic(), 0
            run = psutil.Popen(
                [sys.executable, "-m", "ukbench", "run", *options], stdout=subprocess.DEVNULL
            )
            while run.poll() is None:
                peak = max(peak, resident_bytes(run))
                time.sleep(_SAMPLE_S)
            seconds = time.monotonic() - began
            if run.returncode:
                sys.exit(f"the run exited with status {run.returncode}")
            rows = ukbench.load_results(out).rows
            compiled = sum(not row.build.cached for row in rows)
            print(
                f"{cache} cache: {seconds:.0f} s, {peak / 2**30:.2f} GiB at the peak, "
                f"{compiled} of {len(rows)} rows compiled"
            )


if __name__ == "__main__":
    main()
