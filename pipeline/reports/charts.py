"""A history as the data that page.js draws, thinned so that its size stays bounded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..history.series import Series, Step
from .labels import is_modelled, is_time, step_size

# Together about a point for each pixel of a chart's width.
RECENT = 100
STRETCHES = 100
WHOLE_UP_TO = RECENT + 2 * STRETCHES


def kept_points(series: Series, steps: Sequence[Step]) -> NDArray[np.int64]:
    """The latest, each older stretch's extremes, and both sides of each step and long gap."""
    count = len(series.runs)
    keep = np.full(count, count <= WHOLE_UP_TO)
    if count > WHOLE_UP_TO:
        keep[0] = keep[-RECENT:] = True
        for places in np.array_split(np.arange(count - RECENT), STRETCHES):
            values = series.values[places]
            keep[places[values.argmin()]] = keep[places[values.argmax()]] = True
        long_gap = (series.runs[-1] - series.runs[0]) / STRETCHES
        after_gaps = np.flatnonzero(np.diff(series.runs) > long_gap) + 1
        for place in (*after_gaps, *np.searchsorted(series.runs, [step.run for step in steps])):
            keep[max(place - 1, 0) : place + 1] = True
    return np.flatnonzero(keep)


def chart_data(series: Series, steps: Sequence[Step]) -> dict[str, Any]:
    kept = kept_points(series, steps)
    runs, values = series.runs[kept], series.values[kept].tolist()
    present = np.diff(kept) - 1
    missing = np.diff(runs) - 1 - present
    return {
        # Each run as its distance from the one before, which is shorter to write.
        "strides": np.diff(runs, prepend=0).tolist(),
        "values": [float(f"{x:.4g}") if is_time(series) else x for x in values],
        # Points not joined to the one before: most of the runs between them are missing.
        "breaks": (np.flatnonzero(missing > present) + 1).tolist(),
        "steps": [
            {"run": int(x.run), "worse": bool(x.after > x.before), "text": step_size(x)}
            for x in steps
        ],
        "time": is_time(series),
        "modelled": is_modelled(series),
    }
