"""`ukbench compare`."""

from typing import Any

import click

from ... import api
from ...api.comparing import DEFAULT_GATE_BUDGET, DEFAULT_THRESHOLD
from ...reports.terminal.comparison import render_comparison
from ..options import PATH
from ..printing import progress


@click.command()
@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@click.option("--matrix", type=PATH, help="For the rules. Default: the one that NEW ran with.")
@click.option(
    "--threshold",
    default=DEFAULT_THRESHOLD,
    show_default=True,
    help="The change that matters, in percent, where no rule sets it.",
)
@click.option(
    "--budget",
    default=DEFAULT_GATE_BUDGET,
    show_default=True,
    help="Seconds to re-time a row. A suspect gets four times as many more.",
)
@click.option("--retime-identical", is_flag=True, help="Also re-time rows that have not changed.")
def compare(**options: Any) -> int:
    """Compare two results folders, and write comparison.json into NEW.

    Exits 3 for a confirmed slowdown, 1 for a broken row, and 2 if nothing can be compared.
    """
    comparison = api.compare(progress=progress, **options)
    click.echo(render_comparison(comparison))
    return comparison.exit_status()
