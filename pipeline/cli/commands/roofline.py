"""`ukbench roofline`."""

from typing import Any

import click

from ...results.formatting import format_bytes, format_figure
from ...runner.roofline.ceilings import COMPUTE_TYPES, SMALLEST_SWEEP, Ceilings
from ...toolchain.context import open_context
from ...toolchain.settings import Settings
from ..options import machine_options
from ..printing import progress


@click.command()
@machine_options
def roofline(**options: Any) -> None:
    """Measure this machine's ceilings, which the runs of the next day are held to."""
    with open_context(Settings(**options), progress) as context:
        context.require_compiler()
        ceilings = Ceilings(context)
        lines = [f"On {ceilings.threads} thread{'s' * (ceilings.threads > 1)}:"]
        for dtype in COMPUTE_TYPES:
            rate, feature = ceilings.gflops(dtype, afresh=True), ceilings.unprobed_feature(dtype)
            note = f", without {feature}" if feature else ""
            lines.append(f"  {f'{dtype} multiply-adds':<24}{format_figure(rate):>6} GFLOP/s{note}")
        powers = range(ceilings.memory_sweep.bit_length() - 1, SMALLEST_SWEEP.bit_length() - 2, -4)
        for size in sorted(1 << power for power in powers):
            where = "cache" if size <= (ceilings.cache_bytes or 0) else "memory"
            rate = ceilings.gbs(size, afresh=True)
            lines.append(
                f"  {f'{where}, over {format_bytes(size)}':<24}{format_figure(rate):>6} GB/s"
            )
    click.echo("\n".join(lines))
