"""`ukbench remove`."""

from pathlib import Path

import click

from ... import api
from ..options import file_options, matrix_option, one_text


@click.command()
@click.argument("cases", nargs=-1, callback=one_text)
@click.option("--suite", multiple=True, metavar="NAME,...", help="Default: every suite.")
@click.option("-k", "keyword", default="", help="Only cases whose id or name has all these words.")
@matrix_option
@file_options
def remove(cases: str | None, suite: tuple[str, ...], keyword: str, matrix: Path | None) -> None:
    """Stop tracking CASES, keeping the matrix's comments.

    \b
    ukbench remove matmul M=1024 N=1024 K=1024 dtype=bf16
    ukbench remove -k prefill --suite llama
    """
    removal = api.remove_cases(cases, suite=suite, keyword=keyword, matrix=matrix)
    for name, removed in removal.removed.items():
        for text in (text for case in removed for text in case.texts):
            click.echo(f"removed {text} from suite {name} of {removal.path}")
    for case in removal.not_tracked:
        click.echo(f"{case} was not in {removal.path}")
