"""`ukbench list`."""

import itertools
from typing import Any

import click

from ... import api
from ...core.parameters import format_values
from ...matrix.tracked import load_matrix
from ...reports.terminal.coverage import coverage_table
from ...targets import find_target
from ..options import selection_options


@click.command("list")
@selection_options
@click.option("--suites", "list_suites", is_flag=True, help="List the matrix's suites instead.")
@click.option("--rows", "list_rows", is_flag=True, help="Add each target, variant and config.")
@click.option("--coverage", is_flag=True, help="Show each op on each target and runtime instead.")
def list_command(list_suites: bool, list_rows: bool, coverage: bool, **selection: Any) -> None:
    """Print the canonical ids of CASES, or else of the default suite."""
    if coverage:
        click.echo(coverage_table())
        return
    if list_suites:
        matrix = load_matrix(selection["matrix"])
        for name, suite in matrix.suites.items():
            count = len({case for each in matrix.with_included(name) for case in each.cases})
            click.echo(f"{name:<12} {count:>4} cases  {suite.description}".rstrip())
        return
    for case, jobs in itertools.groupby(api.list_jobs(**selection), lambda job: job.case):
        click.echo(case.id)
        for job in jobs if list_rows else ():
            words = (
                job.target,
                job.variant,
                find_target(job.target).named_runtime(job.runtime),
                format_values(job.config),
            )
            click.echo(f"  {' '.join(filter(None, words))}")
