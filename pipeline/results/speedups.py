"""Compares the rows of one case, whose loads pair up round by round."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.forms import without_form
from ..core.runtimes import PREBUILT
from ..core.stats import paired_ratio
from .rows import Change, Row, RuntimeComparison, Speedup


def speedup(row: Row, over: Row) -> Speedup | None:
    """How many times faster `row` is than another row of the same case in the same run.

    Two modelled times give a ratio with no loads. A modelled and a measured one give none.
    """
    if row.case != over.case:
        raise UsageError(f"only rows of one case pair up, not {row.case} and {over.case}")
    if row.model and over.model:
        return Speedup(ratio=over.model.total_us / row.model.total_us, interval=None, loads=0)
    if row.samples is None or over.samples is None:
        return None
    theirs, ours = over.samples.load_medians_us, row.samples.load_medians_us
    ratio, interval = paired_ratio(theirs, ours)
    return Speedup(ratio=ratio, interval=interval, loads=min(len(theirs), len(ours)))


def with_comparisons(rows: Sequence[Row]) -> list[Row]:
    """Each row with its speed-up over `off`, and a streamed one with its change from prebuilt."""
    return [
        replace(row, speedup=_over_off(row, rows), vs_prebuilt=_against_prebuilt(row, rows))
        for row in rows
    ]


def _over_off(row: Row, rows: Sequence[Row]) -> Speedup | None:
    """Against the fastest `off` row that has the same options and runtime.

    A baseline has neither, so it borrows those of the first `off` row.
    """
    offs = [each for each in rows if each.role == "off"]
    like = row if row.role != "baseline" or not offs else offs[0]
    peers = [
        off
        for off in offs
        if (off.runtime, without_form(off.config)) == (like.runtime, without_form(like.config))
    ]
    off = min(peers, key=lambda each: each.time_us or math.inf, default=row)
    return None if off is row else speedup(row, over=off)


def _against_prebuilt(row: Row, rows: Sequence[Row]) -> RuntimeComparison | None:
    twin = (row.variant, row.config, PREBUILT)
    prebuilt = next((x for x in rows if (x.variant, x.config, x.runtime) == twin), row)
    ours, theirs = row.samples, prebuilt.samples
    if prebuilt is row or ours is None or theirs is None:
        return None
    totals = (ours.host_total_us, theirs.host_total_us)
    return RuntimeComparison(
        device_wall=_change(ours.load_medians_us, theirs.load_medians_us),
        host_total=_change(*totals) if all(totals) else None,
        pairs=min(len(ours.device_us), len(theirs.device_us)),
    )


def _change(after: Sequence[float], before: Sequence[float]) -> Change:
    ratio, ends = paired_ratio(after, before)
    interval = (100 * (ends[0] - 1), 100 * (ends[1] - 1)) if ends else None
    return Change(percent=100 * (ratio - 1), interval=interval)
