"""`ukbench bundle`."""

from pathlib import Path
from typing import Any

import click

from ... import api
from ...remote.bundles.building import holds_binaries
from ...reports.terminal.rows import render_tables
from ...results.formatting import format_bytes
from ...toolchain.settings import Settings
from ..options import PATH, building_options, selection_options
from ..printing import progress


@click.command()
@selection_options
@click.option("-o", "--output", type=PATH, required=True, help="The file to write.")
@click.option("--mlir", type=PATH, help="Bundle one case with this module in place of its own.")
@click.option("--seed", default=Settings.seed, help="For the inputs of an MLIR file.")
@building_options
def bundle(output: Path, **options: Any) -> int:
    """Compile CASES into one file, which `ukbench run FILE` checks and times on another machine.

    \b
    ukbench bundle --suite stream --target cuda -o gpu.ukb
    ukbench bundle matmul M=512 N=512 K=4096 --config cpu=znver4 --threads 16 -o server.ukb
    """
    results = api.bundle(output=output, progress=progress, **options)
    compiled = sum(row.status == "compiled" for row in results.rows)
    click.echo("\n".join(render_tables(results)))
    if not holds_binaries(results):
        progress(f"ukbench: no row compiled, so {output} was not written")
    else:
        size = format_bytes(output.stat().st_size)
        click.echo(f"wrote {output} ({size}): {compiled} of {len(results.rows)} rows compiled")
    return results.exit_status()
