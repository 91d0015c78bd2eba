"""Finds, for each row of the newer run, the row of the base that it is to be compared with."""

import math
from collections.abc import Sequence

from ..matrix.identity import Identity, key_of
from ..results.rows import Row


def pair_rows(base: Sequence[Row], new: Sequence[Row]) -> dict[Identity, Row]:
    """By the newer row's key. A row with no equal in the base gets the row that it replaces."""
    by_key, new_keys = {key_of(row): row for row in base}, {key_of(row) for row in new}
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in base:
        groups.setdefault((row.case, row.target), []).append(row)
    pairs = {}
    for row in new:
        if before := by_key.get(key_of(row)):
            pairs[key_of(row)] = before
            continue
        peers = groups.get((row.case, row.target), [])
        gone = [x for x in peers if x.variant == row.variant and key_of(x) not in new_keys]
        if candidates := [x for x in peers if _is_origin(x, row)] or gone:
            pairs[key_of(row)] = _nearest(candidates, row)
    return pairs


def is_same_build(before: Row, after: Row) -> bool:
    """A simulated row's figures come from its plan, which its binary need not show."""
    ours, theirs = (
        x.build and (x.build.binary_sha256, x.build.timing_binary_sha256, x.resources, x.counts)
        for x in (before, after)
    )
    return ours is not None and ours == theirs


def is_trial(row: Row) -> bool:
    """Whether it ran a module of the user's in place of its case's own."""
    return "mlir" in row.config


def _is_origin(before: Row, after: Row) -> bool:
    """A rewritten module calls its kernels itself, whichever variant it is then run as."""
    shares_kernels = not {*before.ukernels_used}.isdisjoint(after.ukernels_used)
    is_rewritten = bool(after.rewrite and after.rewrite.taken)
    return before.role == "custom" and is_trial(after) and shares_kernels and not is_rewritten


def _nearest(candidates: Sequence[Row], row: Row) -> Row:
    """Of equally near ones the fastest, so that a slowdown cannot hide behind a slow row."""

    def distance(other: Row) -> tuple[int, int, float]:
        names = {*other.config, *row.config}
        options = sum(other.config.get(name) != row.config.get(name) for name in names)
        shared = len(other.sources.items() & row.sources.items()) if is_trial(row) else 0
        return -shared, options + (other.runtime != row.runtime), other.time_us or math.inf

    return min(candidates, key=distance)
