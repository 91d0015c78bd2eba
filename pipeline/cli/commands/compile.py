"""`ukbench compile`."""

from typing import Any

import click

from ... import api
from ...results.formatting import describe_rewrite
from ...targets import HOST
from ..options import PATH, building_options, config_options
from ..printing import progress


@click.command("compile")
@click.argument("file", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .vmfb to write.")
@click.option("--input", "inputs", multiple=True, metavar="8x4", help="Sizes of an ONNX input.")
@click.option("--target", default=HOST.name, show_default=True)
@click.option("--ukernels", default="on", show_default=True, help="off, builtin, custom or on.")
@click.option("--runtime", help="prebuilt or streamed. Default: the target's.")
@config_options
@building_options
def compile_command(**options: Any) -> None:
    """Compile an MLIR or ONNX FILE into a module that stock iree-run-module runs."""
    artifact = api.compile_mlir(progress=progress, **options)
    click.echo(
        f"wrote {options['output']}; ukernels: {', '.join(artifact.ukernels_used) or 'none'}"
    )
    for line in filter(
        None, [artifact.rewrite and describe_rewrite(artifact.rewrite), artifact.note]
    ):
        click.echo(line)
