"""`ukbench merge`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ... import api
from ...results.file import RESULTS_FILE
from ..options import PATH
from ..printing import progress


@click.command()
@click.argument("folders", nargs=-1, required=True, type=PATH)
@click.option("-o", "--out", type=PATH, required=True, help="The folder to write.")
def merge(folders: Sequence[Path], out: Path) -> int:
    """Join the results FOLDERS of a run's shards. Exits 2 if a shard is missing or unfinished."""
    results = api.merge(folders, out, progress=progress)
    click.echo(f"wrote {len(results.rows)} rows to {out / RESULTS_FILE}")
    return 0 if results.complete else 2
