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


def simulated(loads, noise, drift=0.0, stalls=(0, 0), count=1000):
    """Ratios and intervals where the truth is 1.5. A stall makes a load 1.5 to 20 times as long."""
    rng = np.random.default_rng(loads)
    for _ in range(count):
        times = rng.lognormal(0, drift, loads) * rng.lognormal(0, noise, (2, loads)) * [[1.5], [1]]
        for side, stalled in zip(times, stalls, strict=True):
            side[rng.permutation(loads)[:stalled]] *= np.exp(rng.uniform(0.4, 3, stalled))
        yield paired_ratio(*times.tolist())


@pytest.mark.parametrize("loads", [2, 3, 4, 6, 12])
@pytest.mark.parametrize(("noise", "drift"), [(0.02, 0), (0.05, 0.3), (0.3, 0)])
def test_the_interval_covers_the_truth_about_95_times_in_100(loads, noise, drift):
    found = [low <= 1.5 <= high for _, (low, high) in simulated(loads, noise, drift)]
    assert 0.92 < np.mean(found) < 0.975


@pytest.mark.parametrize(
    ("loads", "stalls"), [(3, (1, 0)), (6, (0, 2)), (12, (4, 0)), (12, (0, 5)), (12, (4, 4))]
)
def test_stalled_loads_move_neither_the_ratio_nor_its_interval(loads, stalls):
    ratios, intervals = zip(*simulated(loads, 0.02, stalls=stalls), strict=True)
    low, high = np.transpose(intervals)
    assert np.quantile(np.abs(np.divide(ratios, 1.5) - 1), 0.99) < 0.08
    assert np.mean((low <= 1.5) & (high >= 1.5)) > 0.95
    assert loads == 3 or np.median(high / low) < 1.2


def test_a_row_with_few_loads_is_not_held_to_the_other_rows_stalled_ones():
    off = [90.0, 80.0] + [10.0] * 10
    ratios = [paired_ratio(off, [20.0] * loads)[0] for loads in (1, 2, 3)]
    assert ratios == pytest.approx([0.5] * 3)


def test_known_values():
    ratio, interval = paired_ratio([2, 8], [1, 1, 100])
    assert ratio == pytest.approx(4)
    assert interval == pytest.approx((4 / 2**12.7062, 4 * 2**12.7062), rel=1e-4)
    assert paired_ratio([3], [2]) == (pytest.approx(1.5), None)
