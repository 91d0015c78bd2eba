"""Says what this machine has, and proves each target by running a small case on it."""

import os
import tempfile
from pathlib import Path

from .cases import parse_case
from .context import Report, open_context
from .errors import RowError
from .host import available_memory
from .jobs import expand_jobs
from .provenance import tool_versions
from .runner import Plan, run_plan
from .settings import Settings
from .targets import TARGETS
from .tracking.matrix import load_matrix

_PROBE = "matmul M=40 N=40 K=40 dtype=f32"
_GOVERNOR = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")


def diagnose(iree_dir: Path | None, say: Report) -> bool:
    """Returns whether everything that this machine has also works."""
    with (
        open_context(Settings(check_only=True, iree_dir=iree_dir)) as context,
        tempfile.TemporaryDirectory(prefix="ukbench-") as out,
    ):
        tools = tool_versions(context)
        tools.setdefault("torch", "not installed; --baselines uses it if it is")
        _section("tools", tools, say)
        _section(
            "machine",
            {
                "free memory": f"{available_memory() / 2**30:.1f} GiB",
                "cache": str(context.cache.folder),
                "matrix": str(load_matrix(None).path),
            },
            say,
        )
        for target in TARGETS.values():
            try:
                _section(f"target {target.name}", target.describe(context), say)
            except RowError as error:
                _section(f"target {target.name}", {error.status: error.message}, say)
        for warning in _timing_warnings(len(context.cpus)):
            say(f"warning: {warning}")
        jobs = expand_jobs([parse_case(_PROBE)], list(TARGETS), None, [{}])
        results = run_plan(Plan(jobs, ()), Path(out), context)
    outcomes = {
        f"{row.target} {row.variant}": " ".join([row.status, *row.ukernels_used[:1], row.message])
        for row in results.rows
    }
    _section(f"check of {_PROBE}", outcomes, say)
    return results.exit_status() == 0


def _section(title: str, facts: dict[str, str], say: Report) -> None:
    say(title)
    for name, value in facts.items():
        say(f"  {name:<18} {value}".rstrip())


def _timing_warnings(threads: int) -> list[str]:
    warnings = []
    if "OPENBLAS_CORETYPE" in os.environ:
        warnings.append(
            "OPENBLAS_CORETYPE is set, which can put the NumPy baseline on a slow kernel"
        )
    if _GOVERNOR.exists() and (governor := _GOVERNOR.read_text().strip()) != "performance":
        warnings.append(f"the CPU governor is {governor}; 'performance' gives steadier times")
    if (load := os.getloadavg()[0]) > max(1, (os.cpu_count() or 1) - threads):
        warnings.append(f"the load average is {load:.1f}; other work widens the intervals")
    return warnings
