"""The ways to share rows among experts. Each gives the same groups on every machine."""

from collections.abc import Callable
from itertools import accumulate, pairwise


def _even(rows: int, experts: int) -> tuple[int, ...]:
    each, rest = divmod(rows, experts)
    return tuple(each + (expert < rest) for expert in range(experts))


def _skewed(rows: int, experts: int) -> tuple[int, ...]:
    """Zipf's law: the share of the n-th expert is 1 / n of the first one's."""
    shares = [0, *accumulate((1 << 40) // rank for rank in range(1, experts + 1))]
    ends = [(2 * rows * share + shares[-1]) // (2 * shares[-1]) for share in shares]
    return tuple(end - start for start, end in pairwise(ends))


ROUTINGS: dict[str, Callable[[int, int], tuple[int, ...]]] = {"even": _even, "skewed": _skewed}
