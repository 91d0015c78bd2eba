"""Draws random cases that are like the selected ones, and no larger."""

import contextlib
import dataclasses
import itertools
import math
import random
from collections.abc import Iterator, Sequence

from ...core.errors import UsageError
from ...core.parameters import find_parameter
from ...matrix.jobs import Job
from ...matrix.selection import Selection
from ...targets import find_target
from ...workloads import Workload, find_op
from ...workloads.cases import Case, as_texts, expand_text, parameters_of, split_words

_DEFAULT_OP = "matmul"
# An op's own rules, such as K being a multiple of the group, refuse most draws.
_TRIES = 2000


def with_soak_defaults(selection: Selection) -> Selection:
    """An op needs no sizes here."""
    if selection.cases is None and selection.suite:
        return selection
    entries: list[list[str]] = []
    for word in split_words(" ".join(as_texts(selection.cases or _DEFAULT_OP))):
        if "=" in word and entries:
            entries[-1].append(word)
        else:
            entries.append([word])
    return dataclasses.replace(selection, cases=[x for each in entries for x in _completed(*each)])


def _completed(op: str, *pairs: str) -> list[str]:
    text = " ".join([op, *pairs])
    try:
        kind = find_op(op)
    except UsageError:
        return [text]
    typed = [pair for pair in pairs if not pair.lower().startswith("form=")]
    if typed and _is_valid(" ".join([op, *typed])):
        return [text]
    given = set()
    for name in (name for pair in typed for name in pair.split("=")[:-1]):
        with contextlib.suppress(UsageError):
            given.add(find_parameter("parameter", name, parameters_of(kind)).name)
    defaults = (pair.split("=") for pair in kind.soak_defaults.split())
    choices = [[f"{x}={y}" for y in values.split(",")] for x, values in defaults if x not in given]
    valid = (x for x in itertools.product(*choices) if _is_valid(" ".join([op, *typed, *x])))
    sizes = [each[0] for each in choices if each[0].partition("=")[0] in kind.soak_sizes]
    return [" ".join([text, *words]) for words in [*valid] or [tuple(sizes)]]


def _is_valid(text: str) -> bool:
    with contextlib.suppress(UsageError):
        return not any(case.spec.pitfall for case in expand_text(text))
    return False


def require_drawable(jobs: Sequence[Job]) -> None:
    for case in dict.fromkeys(job.case for job in jobs):
        if not any(name in case.params for name in case.spec.soak_sizes):
            raise UsageError(f"--soak finds no sizes to draw in {case}")


def draws(groups: Sequence[Sequence[Job]], seed: int) -> Iterator[list[Job]]:
    """Without end. A draw is empty if its target takes no shape near it, or if it is a repeat."""
    seen: set[Job] = set()
    targets = [*dict.fromkeys(group[0].target for group in groups)]
    for index, target in enumerate(itertools.cycle(targets)):
        rng = random.Random(f"{seed} {index}")
        group = rng.choice([each for each in groups if each[0].target == target])
        op, jobs = _drawn(group[0].case.workload, rng), []
        for job in group if op else ():
            fitted = op and find_target(job.target).fitted(op, job.variant, job.config)
            if fitted and (drawn := dataclasses.replace(job, case=Case.of(fitted))) not in seen:
                jobs.append(drawn)
        seen.update(jobs)
        yield sorted(jobs, key=lambda job: job.case.id)


def _drawn(op: Workload, rng: random.Random) -> Workload | None:
    limits = {name: op.params[name] for name in op.soak_sizes if name in op.params}
    for _ in range(_TRIES):
        with contextlib.suppress(UsageError):
            drawn = op.create({**op.params, **{x: _size(y, rng) for x, y in limits.items()}})
            if not drawn.pitfall:
                return drawn
    return None


def _size(limit: int, rng: random.Random) -> int:
    """Faults gather at whole tiles, just beside them, and at the smallest sizes."""
    grain = 1 << rng.randrange(limit.bit_length())
    whole = grain * rng.randint(1, limit // grain)
    small = round(math.exp(rng.uniform(0, math.log(limit))))
    size = rng.choice([whole, whole, whole + rng.choice([-1, 1]), small, rng.randint(1, limit)])
    return min(max(size, 1), limit)
