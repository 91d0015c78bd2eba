"""`ukbench export`."""

from pathlib import Path

import click

from ...core.ownership import Output
from ...interop import superbench
from ...interop.amd_aie import results_file
from ...results.file import RESULTS_FILE, load_results
from ..options import PATH
from ..printing import progress

_FORMATS = {
    "iree-amd-aie": (results_file.write_upstream_results, results_file.SIGNATURE),
    "superbench": (superbench.write_superbench_results, superbench.SIGNATURE),
}


@click.command()
@click.argument("results", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The file to write.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(_FORMATS)),
    required=True,
    help="iree-amd-aie: the times measured on npu1 or npu4, for its performance_publish.py. "
    "superbench: the rates of stream, under its metric names.",
)
def export(results: Path, output: Path, format_name: str) -> None:
    """Write a RESULTS folder in another project's format."""
    loaded = load_results(results)
    write, signature = _FORMATS[format_name]
    written = Output(output, signature, progress)
    written.require_free([results, Path(loaded.folder or "", RESULTS_FILE)])
    count = write(loaded, written)
    click.echo(f"wrote {count} test{'s' * (count > 1)} to {output}")
