"""Lets a script of this checkout start under any Python."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
_RESTARTED = "UKBENCH_RESTARTED"


def restart_if_needed(script: Path) -> None:
    """Without ukbench, it runs `make setup-ci` and starts again under that Python."""
    if os.environ.pop(_RESTARTED, None):
        return
    # A build's own bindings, as iree-amd-aie's CI puts there, would hide the pinned IREE.
    paths = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    kept = [path for path in paths if not Path(path, "iree").is_dir() or _has_ukbench(path)]
    is_installed = importlib.util.find_spec("ukbench") is not None
    if is_installed and kept == paths:
        return
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(kept)}
    python = sys.executable if is_installed else str(CHECKOUT / ".venv/bin/python")
    setup = ["make", "--silent", "-C", str(CHECKOUT), "setup-ci", f"PYTHON={sys.executable}"]
    # Standard output may be a log or a list of tests.
    if not is_installed and subprocess.call(setup, env=environment, stdout=sys.stderr):
        sys.exit(2)
    os.execve(python, [python, str(script), *sys.argv[1:]], {**environment, _RESTARTED: "1"})


def _has_ukbench(folder: str) -> bool:
    return any(Path(folder).glob("ukbench*"))
