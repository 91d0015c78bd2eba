"""`ukbench report`."""

from pathlib import Path

import click

from ...gate.findings import load_comparison
from ...history.store import load_history
from ...reports.contents import Contents
from ...reports.writing import FORMATS, write_reports
from ...results.file import load_results
from ..options import PATH
from ..printing import progress


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--history",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Add the charts and steps of this history.",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=PATH,
    multiple=True,
    required=True,
    help="A file to write: .html, .md, .csv, or .xml for JUnit. Repeatable.",
)
@click.option("--format", type=click.Choice(list(FORMATS)), help="Default: by each file's suffix.")
def report(
    folder: Path, history: Path | None, outputs: tuple[Path, ...], format: str | None
) -> None:
    """Write reports of the results in DIR, with their comparison if they have one."""
    results = load_results(folder)
    comparison = load_comparison(Path(results.folder or ""), results.created)
    contents = Contents(results, comparison, load_history(history, progress) if history else None)
    write_reports(contents, outputs, format, progress)
    for output in outputs:
        click.echo(f"wrote {output}")
