"""Builds one case with several choices of parameters, checks each, and times them together."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..matrix.jobs import Job
from ..results.rows import Row
from ..runner.checking import examine
from ..runner.planning import RunPlan
from ..runner.running import compile_trials, make_trials
from ..toolchain.context import Context
from ..toolchain.tunings import Tuning


def race(
    job: Job, plan: RunPlan, entrants: Sequence[Sequence[Tuning]], context: Context
) -> list[Row]:
    """A row for each entrant. One that is wrong has no time, as in any run."""
    with tempfile.TemporaryDirectory(prefix="ukbench-") as out:
        trials = [
            trial
            for index, choices in enumerate(entrants)
            for trial in make_trials(
                # Rows of one job would be timed as a pair of runtimes, not in balanced order.
                [dataclasses.replace(job, config={**job.config, "entrant": index})],
                plan,
                Path(out),
                dataclasses.replace(context, choices=tuple(choices)),
            )
        ]
        compile_trials(trials, plan, context)
        examine(trials)
        return [trial.row() for trial in trials]
