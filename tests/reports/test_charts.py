import numpy as np

from ukbench.history.series import Series, Step
from ukbench.matrix.identity import identity_of
from ukbench.reports.charts import chart_data


def series_of(results, runs, values):
    return Series(identity_of(results.rows[0]), "", "measured", "time_us", runs, values)


def test_one_missing_run_breaks_a_short_line(results):
    data = chart_data(series_of(results, np.array([2, 3, 5, 6]), np.ones(4)), [])
    assert (np.cumsum(data["strides"]).tolist(), data["breaks"]) == ([2, 3, 5, 6], [2])


def test_thinning_keeps_the_latest_the_extremes_the_steps_and_long_gaps(results):
    runs = np.array([run for run in range(10_000) if not 7000 <= run < 7500 and run != 123])
    values = np.random.default_rng(1).normal(100, 1, len(runs)) + 50 * (runs >= 4321)
    values[runs == 1234], values[runs == 5678] = 900, 3
    series = series_of(results, runs, values)
    data = chart_data(series, [Step(series, 4321, 100, 150)])
    kept = np.cumsum(data["strides"]).tolist()
    assert len(kept) < 310
    assert {0, 1234, 4320, 4321, 5678, 6999, 7500, *range(9900, 10_000)} <= set(kept)
    assert (min(data["values"]), max(data["values"])) == (3, 900)
    assert [kept[place] for place in data["breaks"]] == [7500]
