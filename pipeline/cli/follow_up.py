"""What a CI job does with a finished run: compare it, add it to the history, and report it."""

from dataclasses import dataclass
from pathlib import Path

import click

from .. import api
from ..api.comparing import require_gate_options
from ..core.errors import UsageError
from ..gate.findings import Comparison
from ..history.store import load_history, store_run
from ..matrix.tracked import load_matrix
from ..reports.contents import Contents
from ..reports.terminal.comparison import render_comparison
from ..reports.writing import write_reports
from ..results.file import Results, load_results
from ..runner.folders import BASE_FOLDER, REPORT_FILES, require_unmoved
from .printing import progress


@dataclass
class FollowUp:
    base: Path | None
    base_ref: str | None
    history: Path | None
    # None leaves it to whether there is a `base_ref`.
    reports: bool | None
    threshold: float
    gate_budget: float

    def __post_init__(self) -> None:
        self.reports = bool(self.base_ref) if self.reports is None else self.reports

    def require_inputs(self, out: Path | None) -> None:
        """Refuse bad options before the run, which may take an hour."""
        require_gate_options(self.threshold, self.gate_budget, "--gate-budget")
        if self.base and self.base_ref:
            raise UsageError("--base and --base-ref exclude each other")
        if self.history and self.history.exists() and not self.history.is_dir():
            raise UsageError(f"the history {self.history} is not a folder")
        if self.base:
            base = Path(load_results(self.base).folder or "").resolve()
            # `latest` is about to point to this run.
            self.base = base
            if out and out.resolve() == base:
                raise UsageError("--base and --out are the same folder")
        require_unmoved([path for path in (self.base, self.history) if path], out)

    def finish(self, results: Results) -> int:
        """Returns the gate's exit status."""
        folder, comparison = Path(results.folder or ""), None
        base = folder / BASE_FOLDER if self.base_ref else self.base
        try:
            if base and results.rows:
                comparison = api.compare(
                    base,
                    folder,
                    threshold=self.threshold,
                    budget=self.gate_budget,
                    progress=progress,
                )
                click.echo(f"\nAgainst {self.base_ref or base}:\n{render_comparison(comparison)}")
            elif self.reports and results.matrix and load_matrix(Path(results.matrix)).rules:
                progress("warning: there is no --base, so the matrix's rules are not applied")
        finally:
            self._keep(results, comparison)
        return comparison.exit_status() if comparison else 0

    def _keep(self, results: Results, comparison: Comparison | None) -> None:
        """The history and the reports are written even if the comparison failed."""
        folder, history = Path(results.folder or ""), None
        if self.history and results.rows:
            file, is_new = store_run(results, self.history)
            progress(f"{'added to' if is_new else 'already in'} the history as {file}")
            history = load_history(self.history, progress) if self.reports else None
        if self.reports:
            outputs = [folder / name for name in REPORT_FILES]
            write_reports(Contents(results, comparison, history), outputs)
            click.echo(f"Report: {outputs[0]}")
