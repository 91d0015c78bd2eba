"""The gate's statistics, on seeded noise and a simulated clock."""

import math

import numpy as np
import pytest

from ukbench.gate.deciding import Judge, Load

# Of the calls' times, in logarithms. The last axis holds the calls of one side in one load.
NOISES = {
    "5%": lambda rng, n: rng.normal(0, 0.05, n),
    "heavy tails": lambda rng, n: 0.04 * rng.standard_t(2, n),
    "preempted": lambda rng, n: (
        rng.normal(0, 0.03, n) + (rng.random(n) < 0.15) * rng.exponential(1)
    ),
    "two levels": lambda rng, n: rng.normal(0, 0.01, n) + 0.26 * (rng.random(n) < 0.3),
    "lucky loads": lambda rng, n: rng.normal(0, 0.002, n) + rng.normal(0, 0.04),
}
LOAD_S = 1 / 3


def normal(deviation):
    return lambda rng, n: rng.normal(0, deviation, n)


def judged(rng, noise, factor, *, host=1, cpu=None, threshold=5, tests=20, budget=4, load_s=LOAD_S):
    """The changes, and the seconds that they took. `cpu` is the factor of the CPU time."""
    now = [0.0]

    def pairs(source, ratio):
        return [*zip(np.exp(source(rng, 6)), ratio * np.exp(source(rng, 6)), strict=True)]

    def loads():
        while True:
            now[0] += load_s
            wall = pairs(noise, factor)
            times = {"device wall": wall, "host total": [(x, host * y) for x, y in wall]}
            yield Load(times, pairs(normal(0.03), cpu) if cpu else ())

    return Judge(threshold, tests, budget, lambda: now[0]).compare(loads()), now[0]


def verdicts(*arguments, **options):
    return [change.verdict for change in judged(*arguments, **options)[0]]


@pytest.mark.parametrize("noise", NOISES)
def test_noise_alone_seldom_fails_and_a_tenth_is_caught(noise):
    rng = np.random.default_rng(6)
    # At so low a threshold, only the test of significance holds an alarm back.
    unchanged = [
        verdicts(rng, NOISES[noise], 1, threshold=0.1, tests=1, budget=1) for _ in range(100)
    ]
    assert sum(bool({"slower", "faster"} & {*each}) for each in unchanged) <= 1
    assert sum("slower" in verdicts(rng, NOISES[noise], 1.1) for _ in range(30)) >= 28


def test_of_200_noisy_cases_only_the_planted_one_is_blamed():
    """https://github.com/NVIDIA/warp/issues/1142"""
    rng = np.random.default_rng(1142)
    factors = [1.3 if index == 77 else 1 for index in range(200)]
    found = [verdicts(rng, NOISES["5%"], factor, tests=400) for factor in factors]
    assert [index for index, each in enumerate(found) if {"slower", "faster"} & {*each}] == [77]


@pytest.mark.parametrize(
    ("factor", "host", "threshold", "expected"),
    [
        (1, 1, 5, ["same", "same"]),
        (0.8, 1, 5, ["faster", "faster"]),
        (1, 1.2, 5, ["same", "slower"]),
        (1.02, 1, 5, ["same", "same"]),
        (1.02, 1, 1, ["slower", "slower"]),
        (1.1, 1, 20, ["same", "same"]),
    ],
)
def test_verdicts(factor, host, threshold, expected):
    rng = np.random.default_rng(0)
    assert verdicts(rng, normal(0.005), factor, host=host, threshold=threshold) == expected


def test_a_clear_row_stops_early_and_a_doubtful_one_gets_the_time():
    rng = np.random.default_rng(0)
    assert judged(rng, normal(0.01), 1)[1] == pytest.approx(6 * LOAD_S)
    assert judged(rng, normal(0.01), 1.5)[1] == pytest.approx(6 * LOAD_S)
    seconds = [judged(rng, normal(0.05), 1.05)[1] for _ in range(9)]
    assert np.median(seconds) == pytest.approx(5 * 4, abs=2 * LOAD_S)


def test_the_cpu_time_confirms_a_noisy_slowdown_but_is_none_by_itself():
    rng = np.random.default_rng(0)

    def caught(factor, cpu):
        found = (verdicts(rng, normal(0.15), factor, cpu=cpu, threshold=2) for _ in range(30))
        return sum(each[0] == "slower" for each in found)

    assert caught(1.05, 1.05) >= 27 > 15 >= caught(1.05, None)
    assert caught(0.97, 1.3) == 0


def test_a_slow_row_says_what_budget_would_decide_it():
    rng, decided = np.random.default_rng(0), []
    for _ in range(30):
        (change, _), seconds = judged(rng, normal(0.15), 1, load_s=4)
        if change.verdict == "undecided":
            assert seconds <= 5 * 4 + 2 * 4
            decided += verdicts(rng, normal(0.15), 1, load_s=4, budget=change.needed_budget_s)[:1]
    assert len(decided) > 20
    assert decided.count("same") >= 0.75 * len(decided)


def test_a_gross_slowdown_of_a_slow_row_is_confirmed_whatever_the_budget():
    assert verdicts(np.random.default_rng(0), normal(0.1), 1.5, load_s=60)[0] == "slower"


@pytest.mark.parametrize("noise", ["5%", "lucky loads"])
def test_the_interval_covers_and_the_stated_change_is_seen(noise):
    rng = np.random.default_rng(0)
    changes = [judged(rng, NOISES[noise], 1.3)[0][0] for _ in range(200)]
    assert 0.9 <= np.mean([x.interval[0] < 30 < x.interval[1] for x in changes]) <= 0.995
    assert all(math.isclose(x.new_us / x.base_us, 1 + x.percent / 100) for x in changes)
    unchanged = [judged(rng, NOISES[noise], 1, threshold=1)[0][0] for _ in range(20)]
    factor = 1 + np.median([each.detectable_percent for each in unchanged]) / 100
    seen = [verdicts(rng, NOISES[noise], factor, threshold=1)[0] for _ in range(50)]
    assert seen.count("slower") >= 41
