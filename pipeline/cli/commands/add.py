"""`ukbench add`."""

from pathlib import Path

import click

from ... import api
from ...targets import HOST
from ..options import file_options, matrix_option, one_text
from ..printing import progress


@click.command()
@click.argument("cases", nargs=-1, required=True, callback=one_text)
@click.option("--suite", default="default", show_default=True, help="Created if it is new.")
@click.option("--shapes", is_flag=True, help="Of a model, track its matmuls and attention instead.")
@matrix_option
@file_options
def add(cases: str, suite: str, shapes: bool, matrix: Path | None) -> None:
    """Track CASES in the matrix, keeping its comments.

    \b
    ukbench add matmul M=1024 N=1024 K=1024 dtype=bf16
    ukbench add model.py:build --shapes
    """
    addition = api.add_cases(cases, suite=suite, matrix=matrix, shapes=shapes, progress=progress)
    where = f"{'new ' * addition.is_new_suite}suite {addition.suite} of {addition.path}"
    for case in addition.added:
        targets = "" if addition.targets == (HOST.name,) else f", for {', '.join(addition.targets)}"
        click.echo(f"added {case} to {where}{targets}")
    for case in addition.already_tracked:
        click.echo(f"{case} is already in {where}")
