"""`ukbench doctor`."""

import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import click

from ...core.errors import RowError
from ...matrix.jobs import expand_jobs
from ...matrix.tracked import load_matrix
from ...process.host import available_memory
from ...results.formatting import format_bytes
from ...results.rows import Row
from ...runner.planning import RunPlan
from ...runner.provenance import tool_versions
from ...runner.running import run_plan
from ...targets import TARGETS
from ...toolchain.context import Report, open_context
from ...toolchain.settings import Settings
from ...workloads.cases import parse_case
from ..options import toolchain_options

_GOVERNOR = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")


@click.command()
@toolchain_options
def doctor(**folders: Any) -> int:
    """Show the tools and devices found, and try each target."""
    return 0 if _diagnose(Settings(check_only=True, **folders), click.echo) else 1


def _diagnose(settings: Settings, say: Report) -> bool:
    """Returns whether everything that this machine has also works."""
    with (
        open_context(settings) as context,
        tempfile.TemporaryDirectory(prefix="ukbench-") as out,
    ):
        tools = tool_versions(context)
        tools.setdefault("torch", "not installed; --baselines uses it if it is")
        _section("tools", tools, say)
        _section(
            "machine",
            {
                "free memory": f"{available_memory() / 2**30:.1f} GiB",
                "cache": f"{context.cache.folder}, up to {format_bytes(context.cache.limit_bytes)}",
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
        if not context.toolchain.compiles:
            say("iree-base-compiler is not installed, so this machine can only run bundles")
            return True
        jobs = [
            job
            for target in TARGETS.values()
            for job in expand_jobs([parse_case(target.smoke_case)], [target.name], None, [{}])
        ]
        results = run_plan(RunPlan(jobs), Path(out), context)
    for case, rows in itertools.groupby(results.rows, lambda row: row.case):
        outcomes = {f"{row.target} {row.variant}": _outcome(row) for row in rows}
        _section(f"check of {case}", outcomes, say)
    return results.exit_status() == 0


def _outcome(row: Row) -> str:
    # The target's own section has said what is missing.
    message = "" if row.status == "unavailable" else row.message
    return " ".join(filter(None, [row.status, *row.ukernels_used[:1], message]))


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
