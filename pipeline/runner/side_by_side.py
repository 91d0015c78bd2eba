"""Gives a plan a column for each build and thread count, and the column that ratios are over."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..core.parameters import format_value, integer
from ..core.ranges import Choices
from ..core.variants import BASELINE_NAMES, OFF
from ..matrix.selection import split_list
from ..process.host import MAX_THREADS, choose_cpus
from ..results.columns import BUILD, THREADS, aspects, choose_over, differing
from ..targets import TARGETS, find_target
from ..toolchain.context import Context
from ..toolchain.iree import find_toolchain
from .planning import RunPlan

PathLike = str | os.PathLike[str]
IreeDirs = PathLike | Sequence[PathLike] | Mapping[str, PathLike]


def parse_builds(given: IreeDirs | None) -> tuple[PathLike | None, dict[str, Path]]:
    """One build without a name, or else several by their names."""
    if isinstance(given, Mapping):
        given = [f"{name}={folder}" for name, folder in given.items()]
    entries = [given] if isinstance(given, str | os.PathLike) else [*(given or ())]
    builds = {}
    for entry in entries:
        found = re.fullmatch(r"(\w[\w.+-]{0,47})=(.+)", text := os.fspath(entry), re.DOTALL)
        if not found or Path(text).exists():
            if len(entries) == 1:
                return entry, {}
            raise UsageError(f"give each of several builds a name, as in --iree-dir old={text}")
        if found[1] in builds:
            raise UsageError(f"two builds are called {found[1]}")
        builds[found[1]] = Path(found[2])
    return None, builds


def parse_threads(given: int | str | Sequence[int] | None) -> list[int]:
    """A count, a list of counts, or a range as in a case."""
    words = [] if given is None else given if isinstance(given, list | tuple) else [given]
    counts = Choices("--threads", split_list([*map(str, words)]), parse := integer(0))
    try:
        return sorted({*map(parse, itertools.islice(counts, MAX_THREADS + 1))})
    except UsageError as error:
        raise UsageError(f"--threads {given}: {error}") from None


def with_threads(plan: RunPlan, counts: Sequence[int]) -> RunPlan:
    """Only the host's own rows run on threads."""
    if len(counts) < 2:
        return plan
    choose_cpus(counts[0])
    jobs = [
        dataclasses.replace(job, config={**job.config, THREADS: count}) if count else job
        for job in plan.jobs
        for count in (counts if find_target(job.target).runner.is_host else [0])
    ]
    return dataclasses.replace(plan, jobs=jobs)


def with_builds(plan: RunPlan, builds: Mapping[str, Path], context: Context) -> RunPlan:
    """A simulated target uses no build of the user's, so it stays one column."""
    jobs = [
        dataclasses.replace(job, config={**job.config, BUILD: name}) if name else job
        for job in plan.jobs
        for name in ([] if find_target(job.target).runner.is_simulated else [*builds]) or [""]
    ]
    toolchains = {name: find_toolchain(x, context.processes) for name, x in builds.items()}
    return dataclasses.replace(plan, jobs=jobs, builds=toolchains)


def default_aspects(targets: Iterable[str]) -> dict[str, str]:
    defaults = (TARGETS[name].defaults for name in {*targets} & {*TARGETS})
    return {x: format_value(y) for own in defaults for x, y in own.items() if x != "flags"}


def with_over(plan: RunPlan, text: str | None, has_baselines: bool) -> RunPlan:
    """By default `off`. Configs of a single variant are held against the first."""
    columns = [aspects(job.variant.name, job.runtime, job.config) for job in plan.jobs]
    over: dict[str, str] = {}
    if text and has_baselines and re.fullmatch(BASELINE_NAMES, text.lower()):
        over = {"variant": text.lower()}
    elif text and columns:
        over = choose_over(text, columns, default_aspects(job.target for job in plan.jobs))
    elif len({job.variant for job in plan.jobs}) == 1 and not has_baselines:
        first = columns[: len(plan.groups[0])]
        over = {name: first[0].get(name, "") for name in differing(first) if name != "runtime"}
    elif any(x.variant.kernel for x in plan.jobs) and all(x.variant != OFF for x in plan.jobs):
        over = {"variant": plan.jobs[0].variant.name}
    return dataclasses.replace(plan, selected={**plan.selected, "over": over})
