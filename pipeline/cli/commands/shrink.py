"""`ukbench shrink`."""

from collections.abc import Iterator
from typing import Any

import click

from ... import api
from ...api.shrinking import DEFAULT_TIME_LIMIT
from ...diagnose.shrink.shrinking import Shrunk
from ...matrix.identity import identity_of
from ...reports.labels import printable
from ...toolchain.settings import Settings
from ..options import PATH, building_options, selection_options
from ..printing import INTERRUPTED, progress
from .run import run

_ENDINGS = {
    "smallest": "Nothing more can go",
    "time limit": "The time limit has ended the search",
    "interrupted": "The search was interrupted",
}
# So that the line that ran a case also shrinks it.
_IGNORED = (
    "check_only",
    "baselines",
    "budget",
    "loads",
    "warmup",
    "loops",
    "roofline",
    "dispatches",
    "phases",
    "cache",
    "reports",
    "over",
)


@click.command()
@selection_options
@click.option("-o", "--out", type=PATH, required=True, help="The results folder to write.")
@click.option("--time-limit", default=DEFAULT_TIME_LIMIT, show_default=True, help="In seconds.")
@click.option("--mlir", type=PATH, help="Shrink this module in place of the case's own.")
@click.option("--compile-only", is_flag=True, help="Look only for a failure to compile.")
@click.option("--check-runs", type=int, help="Checked calls. Default: as the failure needs.")
@click.option("--seed", default=Settings.seed, show_default=True, help="For the inputs.")
@building_options
def shrink(**options: Any) -> int:
    """Find a smallest case that fails as CASES does, and write its bug report.

    \b
    ukbench shrink matmul M=200 N=515 K=300 --kernel mine=my.c -o small
    ukbench shrink model.onnx --ukernels off -o small

    Exits 2 if nothing fails.
    """
    shrunk = api.shrink(progress=progress, **options)
    click.echo("\n".join(map(printable, _lines(shrunk))))
    return INTERRUPTED if shrunk.ended == "interrupted" else 0


shrink.params += [
    click.Option(
        ["/".join([*x.opts, *x.secondary_opts])], is_flag=x.is_flag, hidden=True, expose_value=False
    )
    for x in run.params
    if x.name in _IGNORED and isinstance(x, click.Option)
]


def _lines(shrunk: Shrunk) -> Iterator[str]:
    (row,) = shrunk.results.rows
    yield f"{_ENDINGS[shrunk.ended]}, after {shrunk.trials} trial{'s' * (shrunk.trials != 1)}."
    yield f"From: {identity_of(shrunk.original)}"
    yield f"To:   {identity_of(row)}, on {row.threads} thread{'s' * (row.threads != 1)}"
    if shrunk.ops_before is not None:
        names = f": {', '.join(shrunk.ops)}" * (0 < len(shrunk.ops) <= 10)
        yield f"It has {len(shrunk.ops)} of {shrunk.ops_before} ops{names}"
    yield f"{row.status}: {row.message}"
    if shrunk.is_intermittent:
        yield "The failure is intermittent, so each case was tried several times."
    yield f"Results: {shrunk.results.folder}"
    if shrunk.bug_report:
        caveat = " (IREE's own tools do not show this failure)" * (shrunk.script_fails is False)
        yield f"Bug report: {shrunk.bug_report}{caveat}"
