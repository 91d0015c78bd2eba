"""Turns what a user asked for into jobs."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.forms import FORM
from ..core.labels import Label
from ..core.parameters import Values, integer
from ..core.ranges import Choices
from ..core.runtimes import parse_runtime
from ..core.variants import STANDARD_VARIANTS, parse_variant_name
from ..targets import find_target, parse_shared_config
from ..targets.user_flags import FLAGS, split_flags
from ..workloads.cases import (
    Case,
    Cases,
    as_texts,
    distinct,
    expand_text,
    require_intended,
    split_values,
    split_words,
)
from .jobs import Job, expand_jobs
from .kernels import Kernels, kernel_variants, parse_kernels
from .matching import matches
from .sharding import jobs_of_shard, parse_shard
from .totals import told_apart, without_partial_counts
from .tracked import Matrix, Suite, load_matrix, root_of

MAX_JOBS = 200_000
MAX_CONFIGS = 1000


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Each field is the command-line option of the same name; lists may be text with commas."""

    cases: Cases | None = None
    suite: str | Sequence[str] = ()
    keyword: str = ""
    matrix: Path | str | None = None
    target: str | Sequence[str] = ()
    ukernels: str | Sequence[str] = ()
    kernels: Kernels = ()
    runtime: str | Sequence[str] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    compile_flags: str | Sequence[str] = ()
    flag_sets: str | Sequence[str] = ()
    shard: str | None = None

    @property
    def suite_names(self) -> list[str]:
        return split_list(self.suite) or (["default"] if self.cases is None else [])

    @property
    def canonical_shard(self) -> str | None:
        return "{}/{}".format(*parse_shard(self.shard)) if self.shard else None

    def load_matrix(self) -> Matrix:
        return load_matrix(Path(self.matrix) if self.matrix else None)

    def jobs(self, matrix: Matrix) -> list[Job]:
        """The selected jobs in the matrix's order, with each case's jobs together."""
        return self.share_of(self.jobs_of_all_shards(matrix))

    def share_of(self, jobs: list[Job]) -> list[Job]:
        return jobs_of_shard(jobs, *parse_shard(self.shard)) if self.shard else jobs

    def jobs_of_all_shards(self, matrix: Matrix) -> list[Job]:
        whole = told_apart([self._with_variants(suite, matrix) for suite in self._suites(matrix)])
        suites = without_partial_counts([*map(self._narrowed, whole)], whole)
        targets = [name for suite in suites if suite.cases for name in suite.targets]
        given = self._given_configs(targets) if targets else [{}]
        suites = [replace(suite, configs=self._configs(suite, given)) for suite in suites]
        count = sum(
            math.prod(map(len, (s.cases, s.targets, s.configs)))
            * len({*(s.variants or STANDARD_VARIANTS), *s.kernels})
            * max(len(s.runtimes), 1)
            for s in suites
        )
        if count > MAX_JOBS:
            raise UsageError(f"the selection has {count} rows; the limit is {MAX_JOBS}")
        by_case: dict[Case, dict[Job, None]] = {}
        labelled = _with_all_labels([case for suite in suites for case in suite.cases])
        for suite in suites:
            choices = (suite.targets, suite.variants, suite.configs, suite.runtimes)
            kernels = kernel_variants(suite.kernels) if suite.cases else []
            for job in expand_jobs(map(labelled.__getitem__, suite.cases), *choices, kernels):
                by_case.setdefault(job.case, {})[job] = None
        if not by_case:
            raise UsageError(self._why_nothing(matrix))
        jobs = [job for jobs in by_case.values() for job in _by_target(jobs)]
        if self._forms() and not any(job.form for job in jobs):
            raise UsageError("a form is given, but none of the selected ops has more than one")
        return jobs

    def _typed(self) -> tuple[list[str], list[str]]:
        """The typed cases, and apart from them any form=..., which belongs to the config."""
        texts, forms = [], []
        for text in as_texts(self.cases or ()):
            words = split_words(text)
            chosen = [word for word in words if word.lower().startswith(f"{FORM.name}=")]
            forms += [each for word in chosen for each in split_values(word.partition("=")[2])]
            texts.append(" ".join(x for x in words if x not in chosen) if chosen else text)
        return texts, forms

    def _forms(self) -> list[str]:
        given = [value for name, value in self.config.items() if name.lower() == FORM.name]
        texts = [x for each in given for x in (each if isinstance(each, list | tuple) else [each])]
        return [FORM.parse(each) for each in (*self._typed()[1], *split_list([*map(str, texts)]))]

    def _suites(self, matrix: Matrix) -> list[Suite]:
        try:
            suites = [suite for name in self.suite_names for suite in matrix.with_included(name)]
        except UsageError as error:
            raise UsageError(f"{matrix.path}: {error}") from None
        typed = tuple(distinct(case for text in self._typed()[0] for case in expand_text(text)))
        require_intended(typed)
        # Beside a matrix's cases, a file is named as the matrix would name it.
        typed = tuple(case.seen_from(root_of(matrix.path)) for case in typed) if suites else typed
        return [*suites, Suite("", cases=typed)]

    def _with_variants(self, suite: Suite, matrix: Matrix) -> Suite:
        """--ukernels chooses among the matrix's kernels too, and --kernel adds to the choice."""
        given = parse_kernels(self.kernels)
        known = {**matrix.kernels, **given}
        asked = tuple(parse_variant_name(name, known) for name in split_list(self.ukernels))
        names = asked or (*suite.variants, *suite.kernels)
        kernels = {name: known[name] for name in (*names, *given) if name in known}
        return replace(suite, variants=asked or suite.variants, kernels=kernels)

    def _narrowed(self, suite: Suite) -> Suite:
        asked = [find_target(name) for name in split_list(self.target)]
        targets = tuple(x.name for x in asked if x.device_name not in suite.other_devices)
        return replace(
            suite,
            cases=tuple(case for case in suite.cases if matches(case, self.keyword)),
            targets=targets if asked else suite.targets,
            runtimes=(*map(parse_runtime, split_list(self.runtime)),) or suite.runtimes,
        )

    def _given_configs(self, targets: Sequence[str]) -> list[Values]:
        """One for each combination of the options' values and the sets of flags."""
        lists = {x.name for name in targets for x in find_target(name).options if x.takes_list}
        choices = [
            [value] if name.lower().replace("-", "_") in (FORM.name, *lists) else _values(value)
            for name, value in self.config.items()
        ]
        sets = [self.flag_sets] if isinstance(self.flag_sets, str) else self.flag_sets or [""]
        if (count := math.prod(map(len, choices)) * len(sets)) > MAX_CONFIGS:
            raise UsageError(f"that makes {count} configs; the limit is {MAX_CONFIGS}")
        return [
            replace(
                self,
                config=dict(zip(self.config, values, strict=True)),
                compile_flags=[*split_flags(self.compile_flags), str(flags)],
            ).given_config(targets)
            for *values, flags in itertools.product(*choices, sets)
        ]

    def given_config(self, targets: Sequence[str]) -> Values:
        """The options and compiler flags, other than the form."""
        options = [item for item in self.config.items() if item[0].lower() != FORM.name]
        given = parse_shared_config(targets, options)
        if flags := [*given.get("flags", ()), *split_flags(self.compile_flags)]:
            if not any(FLAGS in find_target(name).options for name in targets):
                raise UsageError(f"{targets[0]} takes no flags for iree-compile")
            return parse_shared_config(targets, {**given, "flags": flags}.items())
        return given

    def _configs(self, suite: Suite, configs: Sequence[Values]) -> tuple[Values, ...]:
        """Options override a suite's, and compiler flags follow its own."""
        forms = [{FORM.name: form} for form in self._forms()] or [{}]
        return tuple(
            {**own, **given, "flags": [*own.get("flags", ()), *given.get("flags", ())], **form}
            for own in suite.configs
            for given in configs
            for form in forms
        )

    def _why_nothing(self, matrix: Matrix) -> str:
        suites = ", ".join(split_list(self.suite) or ["default"])
        where = f"suite {suites} of {matrix.path}" if self.cases is None else "what was given"
        if not self.keyword:
            return f"there are no cases in {where}"
        others = [
            name
            for name, suite in matrix.suites.items()
            if any(matches(case, self.keyword) for case in suite.cases)
        ]
        hint = f"; try --suite {','.join(others)}" if others else ""
        return f"nothing in {where} matches -k {self.keyword!r}{hint}"


def _with_all_labels(cases: Sequence[Case]) -> dict[Case, Case]:
    """Two suites that give a case the same name speak of one use, so their counts do not add."""
    labels: dict[Case, dict[str, Label]] = {}
    for case in cases:
        labels.setdefault(case, {}).update({label.name: label for label in case.labels})
    return {case: replace(case, labels=(*own.values(),)) for case, own in labels.items()}


def _values(given: object) -> list[Any]:
    if isinstance(given, list | tuple):
        return [*given] or [""]
    if not isinstance(given, str):
        return [given]
    words = split_list(given) or [given]
    return [*itertools.islice(Choices("--config", words, _whole_or_text), MAX_CONFIGS + 1)]


def _whole_or_text(given: object) -> object:
    """Only what starts with a digit can be a range."""
    return integer(0)(given) if str(given)[:1].isdigit() else given


def _by_target(jobs: Collection[Job]) -> list[Job]:
    """The rows of a case on one target are timed together, whichever suite each came from."""
    order = list(dict.fromkeys(job.target for job in jobs))
    return sorted(jobs, key=lambda job: order.index(job.target))


def split_list(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]
