"""The lasting changes in a history."""

import numpy as np

from .records import NOISY
from .series import History, Series, Step

# A model's arithmetic may round differently on another machine.
_ROUNDING = 1e-12


def find_steps(history: History) -> list[Step]:
    """The steps in every series, oldest first."""
    steps = [
        Step(series, int(series.runs[index]), before, after)
        for series in history.series
        for index, before, after in _changes(series)
    ]
    return sorted(steps, key=lambda step: step.run)


def _changes(series: Series) -> list[tuple[int, float, float]]:
    values = series.values
    if series.metric in NOISY and series.timing != "modelled":
        # Imported here, so that other commands do not wait for SciPy.
        from .change_points import level_changes

        return level_changes(values)
    # Without noise, every change has a cause.
    changed = ~np.isclose(values[1:], values[:-1], rtol=_ROUNDING, atol=0)
    return [(int(x) + 1, float(values[x]), float(values[x + 1])) for x in np.flatnonzero(changed)]
