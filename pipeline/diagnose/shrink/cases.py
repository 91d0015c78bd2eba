"""Shrinks a case's parameters, and the options that it is built and run with."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from ...core.errors import UsageError
from ...core.parameters import Values, parse_values
from ...core.variants import STANDARD_VARIANTS
from ...matrix.jobs import Job, expand_jobs
from ...targets import find_target
from ...workloads import Workload
from ...workloads.cases import Case
from .sizes import smallest
from .trials import Trials


def job_like(job: Job, case: Case, config: Values) -> Job:
    kernels = [job.variant] * (job.variant.name not in STANDARD_VARIANTS)
    return expand_jobs([case], [job.target], [job.variant.name], [config], [job.runtime], kernels)[
        0
    ]


def shrink_options(trials: Trials) -> None:
    """Each flag and option goes if the failure stays without it."""

    def without(name: str, flag: str | None) -> None:
        best = trials.best.candidate
        config = {x: y for x, y in best.job.config.items() if x != name}
        config |= {name: [x for x in best.job.config.get(name, ()) if x != flag]} if flag else {}
        if (job := job_like(best.job, best.job.case, config)) != best.job:
            trials.fails(dataclasses.replace(best, job=job))

    config = trials.best.candidate.job.config
    for name in config if "mlir" not in config else ():
        without(name, None)
        flags = trials.best.candidate.job.config.get(name, ()) if name == "flags" else ()
        for flag in flags if len(flags) > 1 else ():
            without(name, flag)
    best = trials.best.candidate
    if best.job.runtime != (runtime := find_target(best.job.target).runtimes[0]):
        trials.fails(dataclasses.replace(best, job=dataclasses.replace(best.job, runtime=runtime)))
    if trials.best.row.threads > 1:
        smallest(
            best.threads,
            lambda x: trials.fails(dataclasses.replace(trials.best.candidate, threads=x)),
        )


class ParameterShrinker:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._tried: set[tuple[Job, int]] = set()

    def shrink(self) -> None:
        # Most sizes do not matter, and each that goes makes the later trials quicker.
        for name in self._sizes():
            self._fails({name: 1})
        for name in [*self._op.params]:
            self._fails({name: None})
        while self._fails({name: max(size // 2, 1) for name, size in self._sizes().items()}):
            pass
        for name in self._sizes():
            smallest(self._sizes().get(name, 1), partial(self._fails_at, name))
        for name, entries in [*self._op.params.items()]:
            if isinstance(entries, list):
                self._shrink_list(name, entries)

    @property
    def _op(self) -> Workload:
        return self._trials.best.candidate.job.case.workload

    def _sizes(self) -> dict[str, int]:
        """Those at their defaults too, the largest first."""
        op = self._op
        values = {**{x.name: getattr(op, x.name, None) for x in op.parameters}, **op.params}
        sizes = [(name, x) for name, x in values.items() if type(x) is int and x > 1]
        return dict(sorted(sizes, key=lambda item: -item[1]))

    def _fails_at(self, name: str, size: int) -> bool:
        return self._fails({name: size})

    def _shrink_list(self, name: str, entries: list[int]) -> None:
        def fails(changed: list[int]) -> bool:
            nonlocal entries
            entries = changed if (found := self._fails({name: changed})) else entries
            return found

        def fails_at(index: int, size: int) -> bool:
            return fails([*entries[:index], size, *entries[index + 1 :]])

        while any(map(fails, _shorter(entries))):
            pass
        for index in range(len(entries)):
            smallest(entries[index], partial(fails_at, index))

    def _fails(self, changes: Values) -> bool:
        """None leaves a parameter out."""
        best, before = self._trials.best.candidate, self._op
        given = {name: x for name, x in {**before.params, **changes}.items() if x is not None}
        try:
            op = type(before).create(parse_values("parameter", given.items(), before.parameters))
        except UsageError:
            return False
        job = job_like(best.job, Case.of(op), best.job.config)
        if _weight(op) >= _weight(before) or (job, best.threads) in self._tried:
            return False
        self._tried.add((job, best.threads))
        if found := self._trials.fails(dataclasses.replace(best, job=job)):
            self._trials.context.report(f"it still fails as {job.case}")
        return found


def _shorter(entries: list[int]) -> Iterator[list[int]]:
    half = len(entries) // 2
    if half:
        yield from (entries[:half], entries[half:], entries[1:], entries[:-1])


def _weight(op: Workload) -> tuple[int, int, int]:
    """Falls with each step, so that the search ends."""
    elements = sum(each.size for each in (*op.signature.inputs, *op.signature.results))
    numbers = sum(value for value in op.params.values() if type(value) is int)
    return op.flops + elements, len(op.params), numbers
