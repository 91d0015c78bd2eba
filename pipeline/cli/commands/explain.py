"""`ukbench explain`."""

from typing import Any

import click
import msgspec

from ... import api
from ...diagnose.explain.evidence import Explanation
from ...reports.terminal.explanation import render_explanation
from ..options import PATH
from ..printing import progress


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "-k", "keyword", default="", help="Only rows that have all these words, as in 'M=1 custom'."
)
@click.option(
    "--against", metavar="DIR|NAME", help="Explain the difference from another run, or a variant."
)
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
def explain(as_json: bool, **options: Any) -> None:
    """Say why the rows in DIR take the time they do.

    \b
    ukbench explain ukbench-results/latest -k builtin
    ukbench explain ukbench-results/latest -k mine --against custom
    ukbench explain after --against before
    """
    found = api.explain(progress=progress, finished=None if as_json else _show, **options)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(found), indent=1))


def _show(explanation: Explanation) -> None:
    click.echo(render_explanation(explanation))
