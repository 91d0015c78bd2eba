"""`ukbench add`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from ... import api
from ...importing.tracking.sources import is_program
from ...targets import HOST
from ..options import PATH, file_options, matrix_option, one_text
from ..printing import progress


def _programs_as_cases(command: Callable[..., Any]) -> Callable[..., Any]:
    """--from FILE.mlir is FILE.mlir --shapes, and so takes the options of a file too."""

    @functools.wraps(command)
    def with_cases(**options: Any) -> Any:
        files = [*map(str, options["from_file"])]
        if files and not options["cases"] and all(map(is_program, files)):
            options |= {"cases": one_text(None, None, files), "shapes": True, "from_file": ()}
        return command(**options)

    return with_cases


@click.command()
@click.argument("cases", nargs=-1, callback=one_text)
@click.option(
    "--from",
    "from_file",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="Track the shapes in a CSV, a Hugging Face config.json, an MLIR file or a model.",
)
@click.option("--suite", default="default", show_default=True, help="Created if it is new.")
@click.option("--shapes", is_flag=True, help="Track the layers of CASES' files as cases.")
@click.option("--dtype", help="For a config.json, or a CSV's rows that have none.")
@click.option("--tokens", type=int, help="For a config.json: the prompt's length. Default: 512.")
@click.option("--context", type=int, help="For a config.json: the keys in decode. Default: 2048.")
@click.option("--batch", type=int, help="For a config.json: the sequences. Default: 1.")
@matrix_option
@_programs_as_cases
@file_options
def add(**options: Any) -> None:
    """Track CASES in the matrix, keeping its comments.

    \b
    ukbench add matmul M=1024 N=1024 K=1024 dtype=bf16
    ukbench add --from shapes.csv
    ukbench add --from config.json --suite llama
    ukbench add --from model.py:build
    """
    addition = api.add_cases(progress=progress, **options)
    where = f"{'new ' * addition.is_new_suite}suite {addition.suite} of {addition.path}"
    targets = "" if addition.targets == (HOST.name,) else f", for {', '.join(addition.targets)}"
    for text in (text for case in addition.added for text in case.texts):
        click.echo(f"added {text} to {where}{targets}")
    for case in addition.already_tracked:
        click.echo(f"{case} is already in {where}")
    for line in addition.left_out:
        progress(f"left out: {line}")
    if addition.is_new_matrix and not options["matrix"]:
        progress(
            f"created {addition.path}, which here and below takes the place of ukbench's own suites"
        )
