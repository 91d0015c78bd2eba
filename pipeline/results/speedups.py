"""Compares the rows of one case, whose loads pair up call by call."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.runtimes import PREBUILT
from ..core.stats import paired_ratio, ratio_in_load
from ..core.variants import OFF
from .columns import THREADS, Aspects, aspects_of
from .rows import Change, Row, RuntimeComparison, Samples, Speedup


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
    theirs, ours = _load_times(over.samples, row.samples)
    ratio, interval = paired_ratio(theirs, ours)
    return Speedup(ratio=ratio, interval=interval, loads=min(len(theirs), len(ours)))


def _load_times(above: Samples, below: Samples) -> tuple[list[float], list[float]]:
    """A time for each load of either, such that a shared load's ratio is that of its calls."""
    times, medians = above.load_medians_us, below.load_medians_us
    for index, calls in enumerate(zip(above.device_us, below.device_us, strict=False)):
        times[index] = medians[index] * ratio_in_load(*calls)
    return times, medians


def with_comparisons(rows: Sequence[Row], over: Aspects) -> list[Row]:
    """Each row with its speed-up, and a streamed one with its change from prebuilt."""
    return [
        replace(
            row,
            speedup=_over(row, rows, over or {"variant": OFF.name}),
            vs_prebuilt=_against_prebuilt(row, rows),
        )
        for row in rows
    ]


def _over(row: Row, rows: Sequence[Row], over: Aspects) -> Speedup | None:
    """Against the fastest row that has the aspects in `over`, and otherwise this row's own.

    A baseline has no runtime, and no option but its threads, so it suits any.
    """

    def suits(other: Row, wanted: Aspects) -> bool:
        theirs = aspects_of(other)
        names = ["variant", THREADS] if other.role == "baseline" else {*theirs, *wanted}
        return all(theirs.get(name, "") == wanted.get(name, "") for name in names)

    fixed = (
        x
        for x in rows
        if x.threads == row.threads
        and all(aspects_of(x).get(name, "") == y for name, y in over.items() if name != THREADS)
    )
    like = next(fixed, row) if row.role == "baseline" and over.keys() != {THREADS} else row
    peers = [each for each in rows if suits(each, {**aspects_of(like), **over})]
    peer = min(peers, key=lambda each: each.time_us or math.inf, default=row)
    return None if peer is row else speedup(row, over=peer)


def _against_prebuilt(row: Row, rows: Sequence[Row]) -> RuntimeComparison | None:
    twin = (row.variant, row.config, PREBUILT)
    prebuilt = next((x for x in rows if (x.variant, x.config, x.runtime) == twin), row)
    ours, theirs = row.samples, prebuilt.samples
    if prebuilt is row or ours is None or theirs is None:
        return None
    totals = (ours.host_total_us, theirs.host_total_us)
    return RuntimeComparison(
        device_wall=_change(*_load_times(ours, theirs)),
        host_total=_change(*totals) if all(totals) else None,
        pairs=min(len(ours.device_us), len(theirs.device_us)),
    )


def _change(after: Sequence[float], before: Sequence[float]) -> Change:
    ratio, ends = paired_ratio(after, before)
    interval = (100 * (ends[0] - 1), 100 * (ends[1] - 1)) if ends else None
    return Change(percent=100 * (ratio - 1), interval=interval)
