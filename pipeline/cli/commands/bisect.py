"""`ukbench bisect`."""

from collections.abc import Iterator
from typing import Any

import click

from ... import api
from ...api.comparing import DEFAULT_GATE_BUDGET, DEFAULT_THRESHOLD
from ...diagnose.bisect.bisecting import Bisection
from ...reports.labels import printable, size_of
from ...toolchain.settings import CACHES
from ..options import building_options, selection_options
from ..printing import progress

_RANGES = {
    "spread": "The change is spread over several commits. Most of it is in:",
    "noise": "The change is lost in noise; a larger --budget may find it. It is in:",
    "skipped": "The commits next to it do not build or run. It is in:",
}
_MOST_OTHERS = 5


@click.command()
@click.argument("good")
@click.argument("bad")
@selection_options
@click.option(
    "--build",
    metavar="COMMAND",
    help="Bisect IREE: build each commit with this. --iree-dir is then within its checkout.",
)
@click.option(
    "--threshold",
    default=DEFAULT_THRESHOLD,
    show_default=True,
    help="The least slowdown from GOOD to BAD, in percent.",
)
@click.option(
    "--budget", default=DEFAULT_GATE_BUDGET, show_default=True, help="Seconds for a comparison."
)
@click.option("--cache", type=click.Choice(CACHES, case_sensitive=False), help="As for `run`.")
@click.option("--check-runs", type=int, help="Checked calls at each commit. Default: up to 10.")
@building_options
def bisect(**options: Any) -> int:
    """Find the first commit after GOOD at which a row of CASES broke or slowed.

    \b
    ukbench bisect v1.0 HEAD matmul M=256 N=256 K=256 --kernel mine=my.c
    ukbench bisect v3.13.0 main file.mlir --build 'cmake -B build && cmake --build build'

    The last line is that commit's hash. Exits 1 if it finds only a range, and 2 if the two ends
    do not differ.
    """
    found = api.bisect(progress=progress, **options)
    click.echo("\n".join(map(printable, _lines(found))))
    return 0 if found.outcome == "found" else 1


def _lines(found: Bisection) -> Iterator[str]:
    is_modelled = found.whole is not None and found.whole.metric == "modelled time"
    yield f"{found.row}{', by its modelled time' * is_modelled}"
    yield (
        f"From GOOD to BAD: {size_of(found.whole)}"
        if found.whole
        else f"At BAD it is {found.failure}"
    )
    yield from (f"This changed too: {row}" for row in found.others[:_MOST_OTHERS])
    if more := found.others[_MOST_OTHERS:]:
        yield f"So did {len(more)} more. -k and --ukernels choose the row to follow."
    if found.step:
        what = "Against its parent" if found.outcome == "found" else "Over the range"
        yield f"{what}: {size_of(found.step)}"
    if found.outcome == "found":
        yield f"The first bad commit, {found.subject!r}:"
        yield found.first_bad
    else:
        yield _RANGES[found.outcome]
        yield f"{found.last_good}..{found.first_bad}"
