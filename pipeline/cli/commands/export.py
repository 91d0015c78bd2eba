"""`ukbench export`."""

from pathlib import Path

import click

from ...core.errors import UsageError
from ...interop.amd_aie.results_file import write_upstream_results
from ...interop.superbench import write_superbench_results
from ...results.file import RESULTS_FILE, load_results
from ..options import PATH


@click.command()
@click.argument("results", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The file to write.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["iree-amd-aie", "superbench"]),
    required=True,
    help="iree-amd-aie: the times measured on npu1 or npu4, for its performance_publish.py. "
    "superbench: the rates of stream, under its metric names.",
)
def export(results: Path, output: Path, format_name: str) -> None:
    """Write a RESULTS folder in another project's format."""
    loaded = load_results(results)
    if output.resolve() in (results.resolve(), Path(loaded.folder or "", RESULTS_FILE).resolve()):
        raise UsageError(f"the output would overwrite the results, {output}")
    write = write_superbench_results if format_name == "superbench" else write_upstream_results
    count = write(loaded, output)
    click.echo(f"wrote {count} test{'s' * (count > 1)} to {output}")
