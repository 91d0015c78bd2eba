"""Runs `ukbench run` as a user would, and measures its time and its memory."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

_SAMPLE_S = 0.1


class Cost(NamedTuple):
    seconds: float
    peak_gib: float


def resident_bytes(root: psutil.Process) -> int:
    """Of the whole process tree, mapped files included. A shared page counts once."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                total += process.memory_full_info().pss
    return total


def watched_run(arguments: Sequence[str]) -> Cost:
    began, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "ukbench", "run", *arguments]
    # Its table says what failed, and stays apart from ours.
    run = psutil.Popen(command, stdout=sys.stderr)
    while run.poll() is None:
        peak = max(peak, resident_bytes(run))
        time.sleep(_SAMPLE_S)
    if run.returncode:
        sys.exit(f"ukbench run {' '.join(arguments)} exited with status {run.returncode}")
    return Cost(time.monotonic() - began, peak / 2**30)
