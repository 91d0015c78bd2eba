"""Takes the compiled rows of one case on one target through checking and timing."""

import itertools
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import RowError
from ..executors import LoadRequest
from ..process.locks import hold_host
from ..toolchain.context import Context
from ..verify.datasets import create_dataset
from ..workloads.imported import Model
from .reproducer import write_reproducer
from .rows import Trial
from .timing import measure

DEFAULT_CHECK_RUNS = 10


def examine(trials: Sequence[Trial]) -> None:
    target, context = trials[0].target, trials[0].context
    settings = context.settings
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        try:
            if not settings.compile_only and any(trial.is_alive for trial in trials):
                with target.hold(context):
                    with hold_host(context.report):
                        for index, alike in enumerate(_by_workload(trials)):
                            (folder := Path(scratch, str(index))).mkdir()
                            _check(alike, folder, context)
                    passed = [trial for trial in trials if trial.is_alive]
                    if passed and target.checked == "binary" and not settings.check_only:
                        with hold_host(context.report, exclusive=True):
                            measure(passed, settings)
                            _time_dispatches(passed)
            with hold_host(context.report):
                _write_reproducers(trials)
        except BaseException:
            # The data is about to go, and a row that has failed is finished.
            _write_reproducers([trial for trial in trials if not trial.is_alive])
            raise
        finally:
            for trial in trials:
                trial.close()


def _by_workload(trials: Sequence[Trial]) -> list[list[Trial]]:
    """A benchmark may time a case beside a probe."""
    return [list(alike) for _, alike in itertools.groupby(trials, lambda trial: trial.job.case)]


def _time_dispatches(trials: Sequence[Trial]) -> None:
    for trial in trials:
        asked = trial.context.settings.dispatches
        if asked or (asked is None and trial.job.case.op == Model.name):
            trial.time_dispatches()


def _write_reproducers(trials: Sequence[Trial]) -> None:
    for trial in trials:
        if trial.has_folder:
            write_reproducer(trial)


def _check(trials: Sequence[Trial], scratch: Path, context: Context) -> None:
    for trial in trials:
        trial.start()
    settings, workload = context.settings, trials[0].workload
    runs = math.ceil((settings.check_runs or DEFAULT_CHECK_RUNS) / len(workload.fills))
    # A count that the user set is not cut short for a slow kernel.
    budget_s = math.inf if settings.check_runs else settings.budget / len(workload.fills)
    # Results that a module allocates cannot be poisoned, and may land on the right answer of an
    # earlier call. So each of its calls gets new inputs.
    is_poisoned = trials[0].subject.signature.outputs == "caller-owned"
    seeds, calls = (1, runs) if is_poisoned or workload.fills == ("given",) else (runs, 1)
    for fill in workload.fills:
        passed = [trial for trial in trials if trial.is_alive]
        for index in range(seeds):
            # A row that was wrong goes on with this fill, to tell if it is wrong every time.
            due = [t for t in passed if t.can_run and index * (t.call_s or 0) < budget_s]
            seed = settings.seed + index
            for arithmetic in dict.fromkeys(trial.arithmetic for trial in due):
                folder = scratch / f"{fill}-{seed}-{arithmetic}"
                try:
                    dataset = create_dataset(workload, fill, seed, folder, arithmetic)
                except RowError as error:
                    for trial in passed:
                        trial.failure = trial.failure or error
                    return
                for trial in due:
                    if trial.arithmetic == arithmetic:
                        trial.load(LoadRequest(dataset, calls, budget_s=budget_s))
                _discard_unused(scratch, trials)


def _discard_unused(scratch: Path, trials: Sequence[Trial]) -> None:
    for folder in set(scratch.iterdir()) - {t.dataset.folder for t in trials if t.dataset}:
        shutil.rmtree(folder)
