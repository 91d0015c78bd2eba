import numpy as np
import pytest

from ukbench.history.change_points import level_changes
from ukbench.history.series import History, Run, Series
from ukbench.history.steps import find_steps
from ukbench.matrix.identity import Identity

ROW = Identity(
    case="a case", target="cpu", variant="off", runtime="prebuilt", threads=1, cache="warm"
)
SEEDS = range(20)


def noisy(levels, lengths, seed, noise=0.01):
    values = np.repeat(np.array(levels, float), lengths)
    return values * np.random.default_rng(seed).lognormal(0, noise, len(values))


def cuts(values):
    return [cut for cut, _, _ in level_changes(values)]


def steps_of(values, metric="time_us", timing="measured", runs=None):
    runs = np.arange(len(values)) if runs is None else np.array(runs)
    series = Series(ROW, "", timing, metric, runs, np.array(values, float))
    history = History([Run(None, "")] * (runs[-1] + 1), [series])
    return [(step.run, step.before, step.after) for step in find_steps(history)]


@pytest.mark.parametrize(
    ("levels", "lengths"),
    [
        ((100, 110), (50, 50)),
        ((100, 130), (6, 6)),
        ((100, 120), (60, 3)),
        ((100, 130, 100), (40, 6, 40)),
        ((700, 155, 139, 125), (15, 29, 19, 37)),
        ((3500, 770, 96), (3, 3, 14)),
        ((100, 120), (4000, 1000)),
    ],
)
def test_planted_steps_are_found_at_their_runs_in_either_direction(levels, lengths):
    places = np.cumsum(lengths)[:-1].tolist()
    for seed in SEEDS:
        values = noisy(levels, lengths, seed)
        found = level_changes(values)
        assert [cut for cut, _, _ in found] == places
        assert [before for _, before, _ in found] == pytest.approx(levels[:-1], rel=0.03)
        assert [after for _, _, after in found] == pytest.approx(levels[1:], rel=0.03)
        assert cuts(values[::-1]) == [len(values) - place for place in reversed(places)]


@pytest.mark.parametrize(
    ("noise", "share", "factor"),
    [(0.02, 0, 1), (0.15, 0, 1), (0.01, 0.5, 1.3), (0.01, 0.2, 1.3), (0.02, 0.03, 4)],
    ids=["quiet", "noisy", "flips", "rare flips", "spikes"],
)
def test_false_steps_are_rare(noise, share, factor):
    rng, shape = np.random.default_rng(1), (200, 100)
    series = rng.lognormal(0, noise, shape) * np.where(rng.random(shape) < share, factor, 1)
    assert sum(bool(cuts(values)) for values in series) <= 2


@pytest.mark.parametrize("place", [0, 1, 20, 37, 38])
@pytest.mark.parametrize("width", [1, 2])
def test_one_or_two_odd_runs_are_no_step(place, width):
    values = noisy([100], [40], seed=place)
    values[place : place + width] *= 3
    assert cuts(values) == []


def test_a_step_shows_through_spikes_and_flips():
    for seed in SEEDS:
        spiky = noisy((100, 115), (30, 30), seed)
        spiky[[7, 20, 45]] *= 10
        assert cuts(spiky) == [30]
        flips = np.random.default_rng(seed).choice((1, 1.3), 100)
        assert cuts(noisy((100, 200), (50, 50), seed) * flips) == [50]


def test_steps_in_quick_succession_do_not_hide_each_other():
    for seed in SEEDS:
        values = noisy((900, 200, 25, 120), (3, 3, 14, 2), seed)
        assert 6 in cuts(values)
        assert 16 in cuts(values[::-1])


def test_a_change_too_small_to_matter_is_no_step():
    assert cuts(noisy((100, 102), (50, 50), 0, noise=0.001)) == []
    assert cuts(noisy((100, 104), (50, 50), 0, noise=0.001)) == [50]


def test_a_step_after_a_gap_names_the_first_run_that_shows_it():
    runs = [0, 1, 2, 5, 6, 10, 11, 14, 15, 16]
    assert steps_of([100] * 5 + [150] * 5, runs=runs) == [(10, 100, 150)]
    assert steps_of([100] * 10, runs=runs) == []


@pytest.mark.parametrize(("metric", "timing"), [("syncs", None), ("ub bytes", "measured")])
def test_every_change_of_a_count_is_a_step_even_from_zero(metric, timing):
    assert steps_of([0, 0, 2, 2, 0], metric, timing) == [(2, 0, 2), (4, 2, 0)]


def test_a_modelled_time_has_no_noise_and_a_measured_one_has():
    assert steps_of([1000, 1000 + 1e-11, 1001], timing="modelled") == [(2, 1000 + 1e-11, 1001)]
    assert steps_of([1000, 1000, 1001]) == []
