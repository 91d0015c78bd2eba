"""`ukbench.explain`."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from ..diagnose.explain.evidence import Explanation
from ..diagnose.explain.explaining import (
    explain_against_column,
    explain_against_run,
    explain_rows,
    select_rows,
)
from ..diagnose.explain.gathering import Prober
from ..diagnose.explain.keeping import keep_explanations
from ..results.file import RESULTS_FILE, load_results
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from .aliases import PathLike


def explain(
    folder: PathLike,
    *,
    keyword: str = "",
    against: PathLike | None = None,
    progress: Report | None = None,
    finished: Callable[[Explanation], None] | None = None,
) -> list[Explanation]:
    """Say why each row takes its time. `against` is another run, or names a column of this one."""
    results = load_results(folder)
    rows, found = select_rows(results, keyword), []
    with (
        open_context(Settings(), progress) as context,
        tempfile.TemporaryDirectory(prefix="ukbench-") as scratch,
    ):
        prober = Prober(Path(scratch), context)
        if against is None:
            explanations = explain_rows(results, rows, prober)
        elif Path(against).name == RESULTS_FILE or Path(against, RESULTS_FILE).exists():
            explanations = explain_against_run(results, rows, load_results(against), prober)
        else:
            explanations = explain_against_column(results, rows, str(against), prober)
        for each in explanations:
            found.append(each)
            if finished:
                finished(each)
        try:
            if against is None:
                keep_explanations(results, found)
        except OSError as error:
            context.report(f"these are not kept for the report: {error.strerror}")
    return found
