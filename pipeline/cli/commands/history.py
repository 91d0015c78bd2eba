"""`ukbench history`: options in, text out."""

import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from ...core.errors import UsageError, look_up
from ...history.records import TIMES
from ...history.series import History, Step
from ...history.steps import find_steps
from ...history.store import DEFAULT_FOLDER, import_runs, load_history, store_run
from ...interop.amd_aie.history_file import read_upstream_history
from ...matrix.identity import is_host
from ...reports.labels import bisect_command, printable, short_commit, step_direction
from ...reports.series import RENDERERS
from ...results.file import load_results
from ..options import PATH

_folder = click.option(
    "--history",
    "folder",
    type=PATH,
    metavar="DIR",
    default=DEFAULT_FOLDER,
    show_default=True,
    help="The history's folder.",
)


def _warn(message: str) -> None:
    click.echo(f"ukbench: warning: {message}", err=True)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@click.group()
def history() -> None:
    """Keep runs over time, and find their lasting changes."""


@history.command()
@click.argument("results", type=PATH, metavar="DIR")
@_folder
def add(results: Path, folder: Path) -> None:
    """Add the run in the results folder DIR."""
    loaded = load_results(results)
    if not loaded.complete:
        _warn(f"the run in {results} did not finish; the rows that it lacks are gaps")
    file, is_new = store_run(loaded, folder)
    click.echo(f"added {file}" if is_new else f"this run is already in the history, as {file}")


@history.command("import")
@click.argument("file", type=PATH)
@_folder
def import_command(file: Path, folder: Path) -> None:
    """Add the runs in a history FILE of iree-amd-aie."""
    runs = read_upstream_history(file, _warn)
    new = import_runs(runs, folder)
    known = f"; it already had {len(runs) - new}" if new < len(runs) else ""
    click.echo(f"added {_count(new, 'run')} to {folder}{known}")


@history.command()
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@click.option("--metric", metavar="NAME|all", help="Default: all, or time_us with --json.")
@_folder
def steps(as_json: bool, metric: str | None, folder: Path) -> None:
    """List the lasting changes, each with the first commit after it."""
    loaded = _of_metric(folder, metric or ("time_us" if as_json else "all"))
    found = find_steps(loaded)
    if as_json:
        click.echo(json.dumps([_fields(step, loaded) for step in found], indent=1))
        return
    for place, together in groupby(found, lambda step: step.run):
        run = loaded.runs[place]
        when = f"run {place + 1}, {run.created}" if run.created else f"run {place + 1}"
        click.echo(f"{short_commit(run.commit, 12)} ({when})")
        for step in together:
            click.echo(_describe(step))
            if command := bisect_command(step, loaded):
                click.echo(f"    {printable(command)}")
    extent = f"{len(loaded.series)} series over {_count(len(loaded.runs), 'run')}"
    click.echo(f"{_count(len(found), 'step')} in {extent}")


@history.command()
@click.option("-k", "keyword", default="", help="Only series whose row holds all these words.")
@click.option("--metric", default="time_us", show_default=True, metavar="NAME|all")
@click.option(
    "--format",
    type=click.Choice(RENDERERS, case_sensitive=False),
    default="list",
    help="list has a line for each series. The others have each run's value.",
)
@_folder
def show(keyword: str, metric: str, format: str, folder: Path) -> None:
    """Print series as numbers."""
    loaded = _of_metric(folder, metric)
    words = {*keyword.lower().split()}
    chosen = [x for x in loaded.series if words <= {*re.split(r"[\s\[\]:]+", str(x.row).lower())}]
    if not chosen:
        raise UsageError(f"no series in {folder} matches -k {keyword!r}")
    click.echo(RENDERERS[format](History(loaded.runs, chosen)), nl=False)


def _of_metric(folder: Path, metric: str) -> History:
    loaded = load_history(folder, _warn)
    if not loaded.runs:
        raise UsageError(f"{folder} holds no runs; `ukbench history add DIR` adds one")
    names = sorted({"all", *TIMES, *(series.metric for series in loaded.series)})
    chosen = look_up("metric", metric, {x: x for x in names})
    loaded = History(loaded.runs, [x for x in loaded.series if chosen in ("all", x.metric)])
    if not loaded.series:
        which = "figures" if chosen == "all" else chosen
        raise UsageError(f"the runs in {folder} have no {which}, so there is nothing to compare")
    return loaded


def _fields(step: Step, loaded: History) -> dict[str, Any]:
    series, row = step.series, step.series.row
    is_time = series.metric in TIMES
    last_before = series.runs[series.runs.searchsorted(step.run) - 1]
    return {
        "case": row.case,
        "commit": loaded.runs[step.run].commit,
        "previous_commit": loaded.runs[last_before].commit,
        "created": loaded.runs[step.run].created or None,
        "before_us": step.before if is_time else None,
        "after_us": step.after if is_time else None,
        "before": step.before,
        "after": step.after,
        "metric": series.metric,
        "timing": series.timing,
        "target": row.target,
        "variant": row.variant,
        "runtime": row.runtime,
        "threads": row.threads,
        "cache": row.cache,
        "config": row.config,
        "machine": series.machine,
    }


def _describe(step: Step) -> str:
    series = step.series
    is_time = series.metric in TIMES
    word = step_direction(step)
    percent = f" ({step.after / step.before - 1:+.1%})" if step.before else ""
    metric = (
        f"modelled {series.metric}" if is_time and series.timing == "modelled" else series.metric
    )
    before, after = (f"{round(x, 2):,.12g}" for x in (step.before, step.after))
    threads = f", {_count(series.row.threads, 'thread')}" if is_host(series.row.target) else ""
    machine = f"; {series.machine}" if series.machine else ""
    return f"  {series.row}{threads}\n    {word}: {metric} {before} -> {after}{percent}{machine}"
