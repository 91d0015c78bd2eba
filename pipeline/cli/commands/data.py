"""`ukbench data`."""

import tempfile
from pathlib import Path

import click

from ...core.errors import UsageError
from ...core.ownership import copy_outputs
from ...runner.reproducer import export_data
from ...toolchain.settings import Settings
from ...verify.datasets import create_dataset
from ...workloads.base import FILLS, Fill
from ...workloads.cases import parse_case
from ...workloads.memory import require_memory
from ..options import PATH, one_text


@click.command()
@click.argument("case", nargs=-1, required=True, callback=one_text)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@click.option("--fill", type=click.Choice(FILLS), help="Default: the one that is timed.")
@click.option("--seed", type=click.IntRange(0), default=Settings.seed, show_default=True)
def data(case: str, output: Path, fill: Fill | None, seed: int) -> None:
    """Write a CASE's inputs and expected results as raw files, for IREE's own tools."""
    workload = parse_case(case).workload
    fill = fill or workload.fills[-1]
    if fill not in workload.fills:
        raise UsageError(f"{workload.name} has no {fill} data, only {' and '.join(workload.fills)}")
    require_memory(workload)
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        dataset = create_dataset(workload, fill, seed, Path(scratch, "dataset"))
        export_data(dataset, workload.signature, Path(scratch, "files"))
        copy_outputs(Path(scratch, "files"), output)
    click.echo(f"wrote {output}")
