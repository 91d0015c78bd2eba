"""What several test files share."""

import importlib.metadata
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.requirements import Requirement

import ukbench
from ukbench.cli import main

CHECKOUT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
OTHER_VENV = CHECKOUT / ".venv-iree-3.12"
# Its binaries, without the launchers that start Python for each call.
OTHER_IREE = OTHER_VENV / "tools"
SMALL = "matmul M=24 N=20 K=36 dtype=f32"
QUICK = {"loads": 2, "loops": 2, "warmup": 1}


def full(*values):
    """A case of a parametrized test that is left to `make test-full`."""
    return pytest.param(*values, marks=pytest.mark.full)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(line, capsys):
    """Run the command line in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    with pytest.raises(SystemExit) as stopped:
        main(shlex.split(line) if isinstance(line, str) else line)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return Outcome(stopped.value.code, *capsys.readouterr())


def check(cases=SMALL, **options):
    """The rows of a run that is not timed, by variant."""
    results = ukbench.run(cases, **{"out": "out", "check_only": True, **options})
    return {row.variant: row for row in results.rows}


def check_module(text, case=SMALL, variant="off", **options):
    Path("edited.mlir").write_text(text)
    return check(case, mlir="edited.mlir", ukernels=variant, **options)[variant]


def reproduce(row, out="out"):
    script = Path(out, row.folder, "reproduce.sh").absolute()
    # Otherwise iree-benchmark-module repeats the call for half a second.
    env = {**os.environ, "BENCHMARK_MIN_TIME": "1x"}
    return subprocess.run(
        ["sh", script], capture_output=True, text=True, check=False, cwd="/", env=env
    )


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


def stand_in_toolchain(folder, **preludes):
    """pip's tools as a user's build. A prelude is shell that runs before the real tool."""
    folder.mkdir()
    for tool in ("iree-compile", "iree-run-module", "iree-benchmark-module"):
        prelude = preludes.get(tool.removeprefix("iree-").replace("-", "_"), "")
        # The binary itself, since pip's launcher starts Python for each call.
        (binary,) = Path(sysconfig.get_path("platlib"), "iree").glob(f"**/_*_libs/{tool}")
        real = shlex.quote(str(binary))
        (folder / tool).write_text(f'#!/bin/sh\nREAL={real}\n{prelude}\nexec "$REAL" "$@"\n')
        (folder / tool).chmod(0o755)
    return folder


def has_ascend_compiler():
    """Whether it has a wheel for this platform. If so, the tests fail where it is not installed."""
    (wheel,) = (x for x in importlib.metadata.requires("ukbench") if x.startswith("ascendnpu-ir"))
    return Requirement(wheel).marker.evaluate({"extra": "ascend"})
