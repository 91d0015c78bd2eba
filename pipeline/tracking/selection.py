"""Turns what a user asked for into jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cases import Case, Cases, expand_cases
from ..errors import UsageError
from ..jobs import Job, expand_jobs
from ..parameters import Values
from ..targets import find_target
from ..targets.base import parse_variant
from ..targets.user_flags import split_flags
from ..tensors import DTYPE_ALIASES
from .matrix import Matrix, Suite, load_matrix

MAX_JOBS = 200_000


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Each field is the command-line option of the same name; lists may be text with commas."""

    cases: Cases | None = None
    suite: str | Sequence[str] = ()
    keyword: str = ""
    matrix: Path | str | None = None
    target: str | Sequence[str] = ()
    ukernels: str | Sequence[str] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    compile_flags: str | Sequence[str] = ()

    def load_matrix(self) -> Matrix:
        return load_matrix(Path(self.matrix) if self.matrix else None)

    def jobs(self, matrix: Matrix) -> list[Job]:
        """In the matrix's order, with each case's jobs together."""
        suites = [self._narrowed(suite) for suite in self._suites(matrix)]
        count = sum(
            len(s.cases) * len(s.targets) * len(s.configs) * (len(s.variants) or 3) for s in suites
        )
        if count > MAX_JOBS:
            raise UsageError(f"the selection has {count} rows; the limit is {MAX_JOBS}")
        by_case: dict[Case, dict[Job, None]] = {}
        for suite in suites:
            for job in expand_jobs(suite.cases, suite.targets, suite.variants, suite.configs):
                by_case.setdefault(job.case, {})[job] = None
        if not by_case:
            raise UsageError(self._why_nothing(matrix))
        return [job for jobs in by_case.values() for job in jobs]

    def _suites(self, matrix: Matrix) -> list[Suite]:
        names = split_list(self.suite) or (["default"] if self.cases is None else [])
        try:
            suites = [suite for name in names for suite in matrix.with_included(name)]
        except UsageError as error:
            raise UsageError(f"{matrix.path}: {error}") from None
        return [*suites, Suite("", cases=tuple(expand_cases(self.cases or ())))]

    def _narrowed(self, suite: Suite) -> Suite:
        targets = tuple(find_target(name).name for name in split_list(self.target))
        targets = targets or suite.targets
        return replace(
            suite,
            cases=tuple(case for case in suite.cases if _matches(case, self.keyword)),
            targets=targets,
            variants=(*map(parse_variant, split_list(self.ukernels)),) or suite.variants,
            configs=tuple(self.merged_config(config, targets[0]) for config in suite.configs),
        )

    def merged_config(self, config: Values, target: str) -> Values:
        """Options override a suite's, and compiler flags follow its own."""
        given = find_target(target).parse_config(self.config.items())
        flags = [
            *config.get("flags", ()),
            *given.get("flags", ()),
            *split_flags(self.compile_flags),
        ]
        return {**config, **given, **({"flags": flags} if flags else {})}

    def _why_nothing(self, matrix: Matrix) -> str:
        suites = ", ".join(split_list(self.suite) or ["default"])
        where = f"suite {suites} of {matrix.path}" if self.cases is None else "what was given"
        if not self.keyword:
            return f"there are no cases in {where}"
        others = [
            name
            for name, suite in matrix.suites.items()
            if any(_matches(case, self.keyword) for case in suite.cases)
        ]
        hint = f"; try --suite {','.join(others)}" if others else ""
        return f"nothing in {where} matches -k {self.keyword!r}{hint}"


def split_list(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _matches(case: Case, keyword: str) -> bool:
    """Every word must be in the id. NAME=VALUE must match whole, so M=1 is not M=16."""
    case_id = case.id.lower()
    for word in keyword.lower().split():
        name, is_pair, value = word.rpartition("=")
        word = f"{name}{is_pair}{DTYPE_ALIASES.get(value, value)}"
        if word not in (case_id.split() if name and value else case_id):
            return False
    return True
