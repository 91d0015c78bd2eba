"""`run --watch`: runs again at each save, and shows the change since the last run."""

import shutil
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

import click

from .. import api
from ..core.errors import UsageError
from ..reports.terminal.comparison import render_comparison
from ..reports.terminal.rows import render
from ..results.file import Results
from .printing import progress

_POLL_S = 0.05


def watch(
    run: Callable[[], Results],
    files: Callable[[], Collection[Path]],
    threshold: float,
    budget: float,
) -> None:
    """Until it is interrupted. `files` is asked after each save, which may add an include."""
    watched = {*files()}
    if not watched:
        raise UsageError("--watch needs a kernel, an MLIR file, a model or a matrix of your own")
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        # A copy, since the next run may move these results aside.
        last = Path(scratch, "last")
        while True:
            stamps = _stamps(watched)
            try:
                watched |= {*files()}
                stamps = _stamps(watched) | stamps
                results = run()
                click.echo(render(results, False))
                if not results.exit_status():
                    _show_change(last, results, threshold, budget)
            except UsageError as error:
                progress(f"ukbench: {error}")
            progress(f"watching {', '.join(sorted(map(str, watched)))}; Ctrl-C stops")
            while _stamps(stamps) == stamps:
                time.sleep(_POLL_S)
            # An editor may save in several steps.
            time.sleep(_POLL_S)


def _show_change(last: Path, results: Results, threshold: float, budget: float) -> None:
    folder = Path(results.folder or "")
    if last.exists():
        comparison = api.compare(last, folder, threshold=threshold, budget=budget)
        click.echo(f"\nSince the last run that passed:\n{render_comparison(comparison)}")
        shutil.rmtree(last)
    shutil.copytree(folder, last, ignore=shutil.ignore_patterns("earlier"))


def _stamps(files: Collection[Path]) -> dict[Path, object]:
    stamps: dict[Path, object] = dict.fromkeys(files)
    for file in files:
        try:
            status = file.stat()
        except OSError:
            continue
        stamps[file] = status.st_ino, status.st_size, status.st_mtime_ns
    return stamps
