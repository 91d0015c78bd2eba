from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from ukbench.core.stats import balanced_orders, paired_ratio


@pytest.mark.parametrize("count", range(1, 9))
def test_orders_are_balanced_in_place_and_in_predecessor(count):
    orders = balanced_orders(count)
    assert all(sorted(order) == list(range(count)) for order in orders)
    places = Counter(pair for order in orders for pair in enumerate(order))
    assert (len(places), len(set(places.values()))) == (count**2, 1)
    neighbours = Counter(pair for order in orders for pair in pairwise(order))
    assert len(neighbours) == count * (count - 1)
    assert len(set(neighbours.values())) <= 1


@pytest.mark.parametrize("loads", [3, 12])
def test_the_interval_covers_the_truth_95_times_in_100_despite_drift(loads):
    rng = np.random.default_rng(loads)
    covered = 0
    for _ in range(3000):
        drift = rng.lognormal(0, 0.3, loads)
        slow, fast = (scale * drift * rng.lognormal(0, 0.05, loads) for scale in (1.5, 1))
        _, (low, high) = paired_ratio(slow, fast)
        covered += low <= 1.5 <= high
    assert 0.935 < covered / 3000 < 0.965


def test_known_values():
    ratio, interval = paired_ratio([2, 8], [1, 1, 100])
    assert ratio == pytest.approx(4)
    assert interval == pytest.approx((4 / 2**12.7062, 4 * 2**12.7062), rel=1e-4)
    assert paired_ratio([3], [2]) == (pytest.approx(1.5), None)
