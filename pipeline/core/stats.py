"""Statistics on independent loads, as pure functions."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

CONFIDENCE = 0.95


def balanced_orders(count: int) -> list[list[int]]:
    """A Williams design: each item takes every place, and follows every other, equally often."""
    first = [(step + 1) // 2 if step % 2 else -(step // 2) for step in range(count)]
    orders = [[(item + shift) % count for item in first] for shift in range(count)]
    if count % 2 and count > 1:
        return [order for each in orders for order in (each, each[::-1])]
    return orders


def paired_ratio(
    numerators: Sequence[float], denominators: Sequence[float]
) -> tuple[float, tuple[float, float] | None]:
    """The geometric mean of the pairs' ratios, and its t interval if there are two pairs or more.

    Pairs are taken from the start, since a slow row takes part in only the first rounds.
    """
    logs = [math.log(a / b) for a, b in zip(numerators, denominators, strict=False)]
    mean = statistics.fmean(logs)
    if len(logs) < 2:
        return math.exp(mean), None
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    half_width = float(stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2)) * error
    return math.exp(mean), (math.exp(mean - half_width), math.exp(mean + half_width))
