"""`ukbench doctor`."""

import itertools
import json
import os
import tempfile
from dataclasses import dataclass, field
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
from ...toolchain.context import open_context
from ...toolchain.settings import Settings
from ...workloads.cases import parse_case
from ..options import toolchain_options

_GOVERNOR = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")


@click.command()
@toolchain_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor(as_json: bool, **folders: Any) -> int:
    """Show the tools and devices found, and try each target."""
    found = _Findings(is_printed=not as_json)
    works = _diagnose(Settings(check_only=True, **folders), found)
    if as_json:
        click.echo(
            json.dumps({"ok": works, **found.sections, "warnings": found.warnings}, indent=1)
        )
    return 0 if works else 1


@dataclass
class _Findings:
    is_printed: bool
    sections: dict[str, dict[str, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, title: str, facts: dict[str, str]) -> None:
        self.sections.setdefault(title, {}).update(facts)
        lines = (f"  {name:<18} {value}".rstrip() for name, value in facts.items())
        if self.is_printed:
            click.echo("\n".join([title, *lines]))

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        if self.is_printed:
            click.echo(f"warning: {text}")


def _diagnose(settings: Settings, found: _Findings) -> bool:
    """Returns whether everything that this machine has also works."""
    with (
        open_context(settings) as context,
        tempfile.TemporaryDirectory(prefix="ukbench-") as out,
    ):
        tools = tool_versions(context)
        tools.setdefault("torch", "not installed; --baselines uses it if it is")
        found.add("tools", tools)
        found.add(
            "machine",
            {
                "free memory": f"{available_memory() / 2**30:.1f} GiB",
                "cache": f"{context.cache.folder}, up to {format_bytes(context.cache.limit_bytes)}",
                "matrix": str(load_matrix(None).path),
            },
        )
        for target in TARGETS.values():
            try:
                found.add(f"target {target.name}", target.describe(context))
            except RowError as error:
                found.add(f"target {target.name}", {error.status: error.message})
        for warning in _timing_warnings(len(context.cpus)):
            found.warn(warning)
        if not context.toolchain.compiles:
            found.warn("iree-base-compiler is not installed, so this machine can only run bundles")
            return True
        jobs = [
            job
            for target in TARGETS.values()
            for job in expand_jobs([parse_case(target.smoke_case)], [target.name], None, [{}])
        ]
        results = run_plan(RunPlan(jobs), Path(out), context)
    for case, rows in itertools.groupby(results.rows, lambda row: row.case):
        outcomes = {f"{row.target} {row.variant}": _outcome(row) for row in rows}
        found.add(f"check of {case}", outcomes)
    return results.exit_status() == 0


def _outcome(row: Row) -> str:
    # The target's own section has said what is missing.
    message = "" if row.status == "unavailable" else row.message
    return " ".join(filter(None, [row.status, *row.ukernels_used[:1], message]))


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
