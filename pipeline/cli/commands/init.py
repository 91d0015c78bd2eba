"""`ukbench init`."""

import sys

import click

from ... import api
from ...matrix.starting import UNKNOWN_ACTION, workflow_path


@click.command()
@click.option(
    "--workflow/--no-workflow",
    default=None,
    help="Also write a GitHub workflow that gates pull requests. Default: ask.",
)
@click.option("--action", metavar="OWNER/REPO@REF", help="Where the workflow takes ukbench from.")
@click.option("--all-suites", is_flag=True, help="Start from a copy of ukbench's own matrix.")
def init(workflow: bool | None, action: str | None, all_suites: bool) -> None:
    """Start a tracked.toml in this folder. No file is overwritten."""
    is_offered = workflow is None and not action and not workflow_path().exists()
    if is_offered and sys.stdin.isatty() and sys.stdout.isatty():
        is_offered = False
        workflow = click.confirm(f"Also write {workflow_path()}, which gates pull requests?")
    setup = api.init(workflow=bool(workflow), action=action, all_suites=all_suites)
    for path in setup.written:
        click.echo(f"wrote {path}")
    for path in setup.kept:
        click.echo(f"kept {path}, which already exists")
    if setup.hidden:
        click.echo(f"here and below, it takes the place of {setup.hidden}")
    if setup.action == UNKNOWN_ACTION:
        click.echo(f"in the workflow, replace {UNKNOWN_ACTION} with the repository of ukbench")
    if is_offered:
        click.echo("`ukbench init --workflow` adds a GitHub workflow that gates pull requests")
