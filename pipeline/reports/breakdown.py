"""Where the time of a case goes, by kind of op, for each of its rows side by side."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..results.dispatches import kind_of
from ..results.formatting import format_time
from ..results.rows import Row

NOTE = "Each dispatch counts for its main op, with whatever is fused into it."


class Breakdown(NamedTuple):
    case: str
    headings: list[str]
    # A line for each kind of op, the slowest first, and one for the total.
    lines: list[list[str]]


def breakdowns(rows: Sequence[Row]) -> Iterator[Breakdown]:
    timed = (row for row in rows if row.dispatch_times)
    for case, group in itertools.groupby(timed, lambda row: row.case):
        own = [*group]
        times: dict[str, list[float]] = defaultdict(lambda own=own: [0.0] * len(own))  # type: ignore[misc]
        for column, row in enumerate(own):
            for each in row.dispatch_times:
                times[kind_of(each.name)][column] += each.time_us
        totals = [sum(column) for column in zip(*times.values(), strict=True)]
        kinds = sorted(times.items(), key=lambda item: -max(item[1]))
        lines = [[kind, *map(_cell, each, totals)] for kind, each in kinds]
        lines.append(["all dispatches", *map(format_time, totals)])
        yield Breakdown(case, ["op", *_names(own)], lines)


def _cell(time_us: float, total_us: float) -> str:
    return f"{format_time(time_us)} {time_us / total_us:4.0%}" if time_us else "-"


def _names(rows: Sequence[Row]) -> list[str]:
    """Rows of one variant are told apart by the values of their configs."""
    variants = [row.variant for row in rows]
    return [
        " ".join(
            [row.variant, *map(str, row.config.values())][
                : None if variants.count(row.variant) > 1 else 1
            ]
        )
        for row in rows
    ]
