"""`ukbench merge`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ... import api
from ...gate.findings import load_comparison
from ...reports.contents import Contents
from ...reports.writing import write_reports
from ...results.file import RESULTS_FILE
from ...runner.folders import REPORT_FILES
from ..options import PATH
from ..printing import progress


@click.command()
@click.argument("folders", nargs=-1, required=True, type=PATH)
@click.option("-o", "--out", type=PATH, required=True, help="The folder to write.")
@click.option("--reports", is_flag=True, help="Then write report.html, .md, .csv and .xml (JUnit).")
def merge(folders: Sequence[Path], out: Path, reports: bool) -> int:
    """Join the results FOLDERS of a run's shards. Exits 2 if a shard is missing or unfinished."""
    results = api.merge(folders, out, progress=progress)
    click.echo(f"wrote {len(results.rows)} rows to {out / RESULTS_FILE}")
    if reports:
        contents = Contents(results, load_comparison(out, results.created))
        write_reports(contents, [out / name for name in REPORT_FILES])
    return 0 if results.complete else 2
