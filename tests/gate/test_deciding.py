"""The gate's statistics, on seeded noise."""

import contextlib
import math

import numpy as np
import pytest

from ukbench.gate.deciding import Judge

# Of one load's time, in logarithms.
NOISES = {
    "5%": lambda rng: rng.normal(0, 0.05),
    "heavy tails": lambda rng: 0.04 * rng.standard_t(2),
    "preempted": lambda rng: rng.normal(0, 0.03) + (rng.random() < 0.15) * rng.exponential(1),
    "two levels": lambda rng: rng.normal(0, 0.01) + 0.26 * (rng.random() < 0.3),
}


def sessions(rng, noise, *factors, host=1):
    """Each session has the next of `factors`, and then the last."""
    left = list(factors)

    def session():
        shift = math.log(left.pop(0) if len(left) > 1 else left[0])

        def pair():
            wall = shift + noise(rng) - noise(rng)
            return {"device wall": wall, "host total": wall + math.log(host) + rng.normal(0, 0.01)}

        return contextlib.nullcontext(pair)

    return session


def verdicts(session, tests=20, threshold=5):
    return [change.verdict for change in Judge(threshold, tests).compare(session)]


@pytest.mark.parametrize("noise", NOISES)
def test_noise_alone_seldom_fails_and_a_tenth_is_caught(noise):
    rng = np.random.default_rng(6)

    def is_failed(factor):
        return "slower" in verdicts(sessions(rng, NOISES[noise], factor))

    assert sum(any(is_failed(1) for _ in range(10)) for _ in range(50)) <= 1
    assert sum(is_failed(1.1) for _ in range(100)) >= 90


def test_of_200_noisy_cases_only_the_planted_one_is_blamed():
    """https://github.com/NVIDIA/warp/issues/1142"""
    rng = np.random.default_rng(1142)
    factors = [1.3 if index == 77 else 1 for index in range(200)]
    found = [verdicts(sessions(rng, NOISES["5%"], factor), tests=400) for factor in factors]
    assert [index for index, each in enumerate(found) if {"slower", "faster"} & {*each}] == [77]


def test_a_suspect_is_judged_on_fresh_loads_alone():
    rng = np.random.default_rng(0)
    assert "slower" not in verdicts(sessions(rng, NOISES["5%"], 1.5, 1))
    assert verdicts(sessions(rng, NOISES["5%"], 1.5, 1.5)) == ["slower"] * 2


@pytest.mark.parametrize(
    ("factor", "host", "threshold", "expected"),
    [
        (1, 1, 5, ["same", "same"]),
        (0.8, 1, 5, ["faster", "faster"]),
        (1, 1.2, 5, ["same", "slower"]),
        (1.02, 1, 5, ["same", "same"]),
        (1.1, 1, 20, ["same", "same"]),
    ],
)
def test_verdicts(factor, host, threshold, expected):
    session = sessions(np.random.default_rng(0), lambda x: x.normal(0, 0.005), factor, host=host)
    assert verdicts(session, threshold=threshold) == expected


def test_without_time_for_enough_loads_it_is_undecided_and_says_what_it_could_see():
    session = sessions(np.random.default_rng(0), lambda rng: rng.normal(0, 0.2), 1.1)
    change, _ = Judge(5, 20, budget_s=0).compare(session)
    assert (change.verdict, change.pairs) == ("undecided", 6)
    assert change.detectable_percent > 50


def test_the_interval_covers_and_the_stated_change_is_seen():
    rng = np.random.default_rng(0)
    changes = [Judge(5, 20).compare(sessions(rng, NOISES["5%"], 1.3))[0] for _ in range(300)]
    assert 0.9 <= np.mean([x.interval[0] < 30 < x.interval[1] for x in changes]) <= 0.99
    stated = np.median(
        [
            Judge(5, 20).compare(sessions(rng, NOISES["5%"], 1))[0].detectable_percent
            for _ in range(50)
        ]
    )
    seen = [verdicts(sessions(rng, NOISES["5%"], 1 + stated / 100))[0] for _ in range(100)]
    assert seen.count("slower") >= 85
