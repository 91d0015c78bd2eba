"""What a CI job does with a finished run: compare it, add it to the history, and report it."""

from dataclasses import dataclass
from pathlib import Path

import click

from . import api
from .errors import UsageError
from .gate.text import render_comparison
from .history.store import add_run, load_history
from .outputs import REPORT_FILES
from .reporting import progress
from .reports.writing import write_report
from .results import Results, load_results


@dataclass
class Aftermath:
    base: Path | None
    history: Path | None
    reports: bool

    def require_inputs(self, out: Path | None) -> None:
        """Before the run, which may take an hour."""
        if self.base:
            base = Path(load_results(self.base).folder or "").resolve()
            # `latest` is about to point to this run.
            self.base = base
            if out and out.resolve() == base:
                raise UsageError("--base and --out are the same folder")

    def finish(self, results: Results) -> int:
        """Returns the gate's exit status."""
        folder, comparison, history = Path(results.folder or ""), None, None
        if self.base and results.rows:
            comparison = api.compare(self.base, folder, progress=progress)
            click.echo(f"\nAgainst {self.base}:\n{render_comparison(comparison)}")
        if self.history and results.rows:
            progress(f"added to the history as {add_run(results, self.history)}")
            history = load_history(self.history, progress) if self.reports else None
        for name in REPORT_FILES if self.reports else ():
            write_report(results, folder / name, comparison=comparison, history=history)
        if self.reports:
            click.echo(f"Report: {folder / REPORT_FILES[0]}")
        return comparison.exit_status() if comparison else 0
