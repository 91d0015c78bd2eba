"""`ukbench list`."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import click

from ... import api
from ...api.tracking import ListedJob
from ...core.errors import UsageError
from ...core.parameters import format_values
from ...matrix.tracked import Matrix, load_matrix
from ...reports.terminal.coverage import coverage_table
from ...targets import find_target
from ...workloads.cases import Case
from ..options import selection_options


@click.command("list")
@selection_options
@click.option("--suites", "list_suites", is_flag=True, help="List the matrix's suites instead.")
@click.option("--rows", "list_rows", is_flag=True, help="Add each target, variant and config.")
@click.option("--coverage", is_flag=True, help="Show each op on each target and runtime instead.")
@click.option("--json", "as_json", is_flag=True, help="Print the cases or the suites as JSON.")
def list_command(
    list_suites: bool, list_rows: bool, coverage: bool, as_json: bool, **selection: Any
) -> None:
    """Print the canonical ids of CASES, or else of the default suite."""
    if coverage and as_json:
        raise UsageError("--coverage is only a table, so it takes no --json")
    if coverage:
        click.echo(coverage_table())
        return
    if list_suites:
        _list_suites(load_matrix(selection["matrix"]), as_json)
        return
    by_case = itertools.groupby(api.list_jobs(**selection), lambda job: job.case)
    if as_json:
        click.echo(json.dumps([_record(case, jobs) for case, jobs in by_case], indent=1))
        return
    for case, jobs in by_case:
        click.echo(case.id)
        for job in jobs if list_rows else ():
            words = (
                job.target,
                job.variant,
                find_target(job.target).named_runtime(job.runtime),
                format_values(job.config),
            )
            click.echo(f"  {' '.join(filter(None, words))}")


def _list_suites(matrix: Matrix, as_json: bool) -> None:
    records = []
    for name, suite in matrix.suites.items():
        count = len({case for each in matrix.with_included(name) for case in each.cases})
        records.append({"name": name, "cases": count, "description": suite.description})
    lines = ("{name:<12} {cases:>4} cases  {description}".format(**x).rstrip() for x in records)
    click.echo(json.dumps(records, indent=1) if as_json else "\n".join(lines))


def _record(case: Case, jobs: Iterable[ListedJob]) -> dict[str, object]:
    rows = [
        {"target": x.target, "variant": x.variant, "runtime": x.runtime, "config": {**x.config}}
        for x in jobs
    ]
    labels = [{"name": label.name, "count": label.count} for label in case.labels]
    return {"case": case.id, "op": case.op, "params": case.params, "labels": labels, "rows": rows}
