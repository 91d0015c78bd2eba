"""What a command that runs rows prints, and how it exits."""

import signal
from collections.abc import Callable, Collection

import click

from ..reports.terminal.rows import render
from ..results.file import Results
from ..runner.running import Interrupted

INTERRUPTED = 128 + signal.SIGINT


def progress(line: str) -> None:
    click.echo(line, err=True)


def report_run(
    run: Callable[[], Results],
    require_targets: bool,
    phases: bool = False,
    optional: Collection[str] = (),
    then: Callable[[Results], int] = lambda _: 0,
) -> int:
    """`optional` targets are exempt from `require_targets`. `then` gives a status of its own."""
    try:
        results = run()
    except Interrupted as interrupted:
        kept = interrupted.results
        click.echo(
            render(kept, phases) if kept.rows else "Interrupted before any row was finished."
        )
        return INTERRUPTED
    click.echo(render(results, phases) if results.rows else "This shard has no cases.")
    missing = [x for x in results.rows if x.status == "unavailable" and x.target not in optional]
    status = results.exit_status(require_targets and bool(missing))
    if status == 2:
        row = (missing or results.rows)[0]
        progress(f"ukbench: {row.case} did not run on {row.target}: {row.message}")
    later = then(results)
    return 1 if later == 1 else status or later
