"""Climbs from a case's kernels to faster ones, and stores what a fresh measurement confirms."""

import dataclasses
import datetime
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from ..core.errors import RowError
from ..core.parameters import Values, format_values
from ..core.variants import Variant
from ..matrix.jobs import Job
from ..results.formatting import format_speedup
from ..results.rows import Row, Speedup
from ..results.speedups import speedup
from ..runner.evaluation import evaluate_in_scratch
from ..runner.planning import RunPlan, plan_rows
from ..targets.tunable import Tunable
from ..toolchain.context import Context
from ..toolchain.tunings import Tuning, load_tunings, update_tunings

# The whole interval of a winner's speed-up lies above this.
MIN_GAIN = 1.01
_CANDIDATES_AT_ONCE = 3
# Loads of each row, and the seconds that they may take.
_SMOKE_TEST, _SEARCH, _CONFIRMATION = (1, 0.01), (8, 0.5), (36, 4.0)

TuningOutcome = Literal["stored", "unchanged", "dropped", "skipped", "failed"]


@dataclass(frozen=True)
class Tuned:
    case: str
    config: Values
    verdict: TuningOutcome
    message: str
    # What the machine now holds for the case's kernels.
    choices: Sequence[Tuning] = ()
    tried: int = 0
    # Each candidate that was wrong or did not run, with its parameters and the cause.
    faults: Sequence[str] = ()


def tune_case(job: Job, plan: RunPlan, seconds: float, context: Context) -> Tuned:
    try:
        return _Search(job, plan, context).run(seconds)
    except RowError as error:
        is_skipped = error.status in ("unsupported", "unavailable")
        return Tuned(job.case.id, job.config, "skipped" if is_skipped else "failed", error.message)


def race(
    job: Job, plan: RunPlan, entrants: Sequence[Sequence[Tunable]], context: Context
) -> list[Row]:
    """Check and time each entrant's kernels side by side, as variants of one job."""
    variants = [
        Variant(f"entrant-{index}", "custom", {each.problem: each.parameters for each in kernels})
        for index, kernels in enumerate(entrants)
    ]
    jobs = [dataclasses.replace(job, variant=variant) for variant in variants]
    return evaluate_in_scratch(dataclasses.replace(plan, jobs=jobs, known_failures=()), context)


def wins(gain: Speedup | None) -> bool:
    return bool(gain and gain.interval and gain.interval[0] > MIN_GAIN)


@dataclass
class _Search:
    job: Job
    plan: RunPlan
    context: Context
    tried: set[Tunable] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)

    def run(self, seconds: float) -> Tuned:
        deadline = time.monotonic() + seconds
        defaults = self._default_kernels()
        stored, has_dropped = self._working_choices(defaults)
        best = list(stored)
        self.tried |= {*defaults, *stored}
        known = len(self.tried)
        for index, candidates in self._rounds(best):
            began = time.monotonic()
            best[index] = self._fastest(best, index, candidates)
            if 2 * time.monotonic() - began > deadline:
                break
        verdict, message = self._confirm(defaults, stored, best)
        if has_dropped and verdict == "unchanged":
            verdict, message = "dropped", f"a stored choice did not work, and {message}"
        job, held = self.job, self._stored_choices(defaults)
        tried = len(self.tried) - known
        return Tuned(job.case.id, job.config, verdict, message, held, tried, self.faults)

    def _default_kernels(self) -> list[Tunable]:
        (row,) = plan_rows([self.job], self.plan, Path(), self.context)
        if row.failure:
            raise row.failure
        target, source = row.target, row.module.source
        config = target.with_defaults(self.job.config)
        if kernels := target.compiler.tunable_kernels(source, config, self.context):
            return kernels
        raise RowError("unsupported", "it has no ukernel with parameters to tune")

    def _choice(self, kernel: Tunable) -> Tuning:
        return Tuning(
            problem=kernel.problem,
            family=kernel.family_name,
            threads=len(self.context.cpus),
            parameters=kernel.parameters,
        )

    def _stored_choices(self, kernels: Sequence[Tunable]) -> list[Tuning]:
        keys = {self._choice(kernel).key for kernel in kernels}
        return [each for each in load_tunings() if each.key in keys]

    def _working_choices(self, defaults: list[Tunable]) -> tuple[list[Tunable], bool]:
        """The kernels as stored, and whether a choice was dropped for not fitting or failing."""
        choices = {each.problem: each for each in self._stored_choices(defaults)}
        kernels, broken = [], []
        for kernel in defaults:
            choice = choices.get(kernel.problem)
            adjusted = choice and kernel.adjusted(choice.parameters)
            if adjusted and self._race([defaults, [adjusted]], _SMOKE_TEST)[1].status != "ok":
                adjusted = None
            kernels.append(adjusted or kernel)
            broken += [choice] if choice and not adjusted else []
        if broken:
            update_tunings(dropped=broken)
        return kernels, bool(broken)

    def _rounds(self, best: Sequence[Tunable]) -> Iterator[tuple[int, list[Tunable]]]:
        """The kernels take turns, until none has a neighbour that is untried."""
        is_exhausted = False
        while not is_exhausted:
            is_exhausted = True
            for index in range(len(best)):
                untried = [each for each in best[index].neighbours() if each not in self.tried]
                if candidates := untried[:_CANDIDATES_AT_ONCE]:
                    is_exhausted = False
                    self.tried |= set(candidates)
                    yield index, candidates

    def _race(self, entrants: Sequence[Sequence[Tunable]], effort: tuple[int, float]) -> list[Row]:
        """The first entrant is what the others are held to, so it must pass."""
        loads, budget = effort
        settings = dataclasses.replace(self.context.settings, loads=loads, budget=budget)
        rows = race(
            self.job, self.plan, entrants, dataclasses.replace(self.context, settings=settings)
        )
        if rows[0].status != "ok":
            raise RowError(rows[0].status, f"{rows[0].status}: {rows[0].message}")
        for row, kernels in zip(rows, entrants, strict=True):
            if row.status != "ok":
                own = (format_values(x.parameters) for x in kernels if x not in entrants[0])
                self.faults.append(f"{'; '.join(own)}: {row.status}: {row.message}")
        return rows

    def _fastest(self, best: Sequence[Tunable], index: int, candidates: list[Tunable]) -> Tunable:
        entrants = [[*best[:index], each, *best[index + 1 :]] for each in candidates]
        incumbent, *rows = self._race([best, *entrants], _SEARCH)
        gains = {best[index]: MIN_GAIN}
        for candidate, row in zip(candidates, rows, strict=True):
            if gain := speedup(row, over=incumbent):
                self.context.report(
                    f"  {format_values(candidate.parameters)}: {format_speedup(gain)}"
                )
                gains[candidate] = gain.ratio
        return max(gains, key=gains.__getitem__)

    def _confirm(
        self, defaults: list[Tunable], stored: list[Tunable], best: list[Tunable]
    ) -> tuple[TuningOutcome, str]:
        """The fastest of many is partly luck, so none of the search's times is used again."""
        entrants = list(dict.fromkeys(map(tuple, (defaults, stored, best))))
        if len(entrants) == 1:
            return "unchanged", "no candidate passed and was faster than the defaults"
        self.context.report("  confirming")
        rows = dict(zip(entrants, self._race(entrants, _CONFIRMATION), strict=True))
        base, before, after = (rows[tuple(each)] for each in (defaults, stored, best))
        gain = speedup(after, over=base)
        if gain and wins(gain) and wins(speedup(after, over=before)):
            created = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            evidence = {"case": self.job.case.id, "speedup": gain, "created": created}
            changed = [kernel for kernel in best if kernel not in stored]
            update_tunings(
                [replace(self._choice(x), **evidence) for x in changed if x not in defaults],
                [self._choice(x) for x in changed if x in defaults],
            )
            return "stored", f"{format_speedup(gain)} over the defaults"
        if stored == defaults:
            measured = format_speedup(gain) if gain else after.status
            return "unchanged", f"the best candidate was not confirmed: {measured}"
        gain = speedup(before, over=base)
        if gain and not (gain.interval and gain.interval[1] < 1):
            return "unchanged", f"what is stored is {format_speedup(gain)} over the defaults"
        update_tunings(dropped=self._stored_choices(defaults))
        return "dropped", f"what was stored is {format_speedup(gain) if gain else before.status}"
