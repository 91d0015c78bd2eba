"""Reads a tracked matrix, and names the line of whatever is wrong in it."""

import contextlib
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ..core.assets import MATRIX_IN_CHECKOUT, OFFICIAL_MATRIX
from ..core.errors import UsageError, look_up
from ..core.files import read_limited
from ..core.parameters import Values, number
from ..core.runtimes import parse_runtime
from ..core.variants import BASELINE_NAMES, OFF, parse_variant_name
from ..targets import HOST, find_target, parse_shared_config
from ..workloads.cases import MAX_CASES, Case, distinct, escape_file, expand_table, expand_text
from .kernels import NamedKernels, parse_kernels
from .known_failures import KnownFailure
from .nesting import require_shallow
from .places import Keys, describe_place
from .rules import Rule, parse_threshold

T = TypeVar("T")

FORMAT = 1
LOCAL_MATRIX = Path("tracked.toml")
# Room for every one of MAX_CASES on a line of its own.
_MAX_BYTES = 4 << 20
_MAX_LIST = 100
_MAX_RULES = 1000
_COMPARABLE = f"off|builtin|custom|{BASELINE_NAMES}"
_RULE_NUMBERS = {
    "threshold_percent": parse_threshold,
    "min_speedup": number(0.001, 1e6),
    "min_percent_of_peak": number(0.001, 100),
    "peak_gflops": number(0.001, 1e9),
}
_ROW_KEYS = ("cases", "targets", "variants", "kernels", "configs", "runtimes")


@dataclass(frozen=True)
class Suite:
    name: str
    description: str = ""
    cases: tuple[Case, ...] = ()
    targets: tuple[str, ...] = (HOST.name,)
    # Empty means all that each target has.
    variants: tuple[str, ...] = ()
    configs: tuple[Values, ...] = ({},)
    include: tuple[str, ...] = ()
    # Empty means each target's default.
    runtimes: tuple[str, ...] = ()
    groups: tuple["Suite", ...] = ()
    # The devices that only other parts of the same suite name.
    other_devices: frozenset[str] = frozenset()
    # Users' kernels, which follow the variants.
    kernels: NamedKernels = field(default_factory=dict)


@dataclass(frozen=True)
class Matrix:
    path: Path
    suites: dict[str, Suite]
    known_failures: tuple[KnownFailure, ...]
    rules: tuple[Rule, ...] = ()
    # Those of all its suites.
    kernels: NamedKernels = field(default_factory=dict)

    def with_included(self, name: str) -> list[Suite]:
        """A suite, after those that it includes, each followed by its groups.

        Each comes once, so a cycle does no harm.
        """
        found = [look_up("suite", name, self.suites)]
        seen = {found[0].name}
        for suite in found:
            found += [self.suites[each] for each in suite.include if each not in seen]
            seen.update(suite.include)
        return [each for suite in found[1:] + found[:1] for each in (suite, *suite.groups)]


def find_own_matrix() -> Path | None:
    """The nearest tracked.toml or checkout's matrix, in the current folder or above it."""
    here = Path.cwd()
    names = (LOCAL_MATRIX, MATRIX_IN_CHECKOUT)
    candidates = [*names, *(folder / name for folder in here.parents for name in names)]
    return next((path for path in candidates if path.is_file()), None)


def root_of(matrix: Path) -> Path:
    """The folder that its cases name files from: its own, or that of its checkout."""
    depth = len(MATRIX_IN_CHECKOUT.parts)
    path = matrix.absolute()
    return (
        path.parents[depth - 1] if path.parts[-depth:] == MATRIX_IN_CHECKOUT.parts else path.parent
    )


def read_matrix_text(path: Path) -> str:
    try:
        return read_limited(path, _MAX_BYTES).decode()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8, which TOML requires") from None


def load_matrix(path: Path | None) -> Matrix:
    path = path or find_own_matrix() or OFFICIAL_MATRIX
    return parse_matrix(read_matrix_text(path), path)


def parse_matrix(text: str, path: Path) -> Matrix:
    require_shallow(text, path)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error!s:.300}") from None
    return _Reader(text, path).matrix(document)


def _devices(suite: Suite) -> set[str]:
    return {find_target(name).device_name for name in suite.targets}


class _Reader:
    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._case_count = 0
        self._kernels: NamedKernels = {}

    def matrix(self, document: dict[str, Any]) -> Matrix:
        with self._at(("format",)):
            if document.get("format", FORMAT) != FORMAT:
                raise UsageError(f"this ukbench reads format {FORMAT}, not {document['format']!r}")
        self._table((), document, ("format", "suites", "known_failures", "rules"))
        tables = self._table(("suites",), document.get("suites", {}))
        names = {name: name for name in tables}
        suites = {name: self._suite(name, table, names) for name, table in tables.items()}
        known = self._each((), document, "known_failures", lambda entry: entry, MAX_CASES)
        failures = [self._known_failure(("known_failures", i), x) for i, x in enumerate(known)]
        listed = self._each((), document, "rules", lambda entry: entry, _MAX_RULES)
        rules = [self._rule(("rules", index), table) for index, table in enumerate(listed)]
        return Matrix(self._path, suites, tuple(failures), tuple(rules), self._kernels)

    def _rule(self, at: Keys, table: Any) -> Rule:
        self._table(at, table, ("match", "target", "variant", *_RULE_NUMBERS, "over", "require"))
        numbers = {}
        for key, parse in _RULE_NUMBERS.items():
            with self._at((*at, key)):
                numbers[key] = parse(table[key]) if key in table else None
        with self._at(at):
            if "peak_gflops" in table and "min_percent_of_peak" not in table:
                raise UsageError("peak_gflops needs a min_percent_of_peak")
            if "over" in table and "min_speedup" not in table:
                raise UsageError("`over` needs a min_speedup")
            over = str(table.get("over", OFF.name))
            if over not in self._kernels and not re.fullmatch(_COMPARABLE, over := over.lower()):
                raise UsageError(f"`over` must be a variant or a baseline, not {over!r}")
            if not table.keys() & {*_RULE_NUMBERS, "require"}:
                raise UsageError("the rule asks for nothing")
        return Rule(
            match=" ".join(self._each(at, table, "match", str)),
            targets=self._each(at, table, "target", lambda each: find_target(each).name),
            variants=self._each(at, table, "variant", self._variant),
            over=over,
            require=self._each(at, table, "require", str),
            **numbers,
        )

    def _suite(self, name: str, table: Any, names: dict[str, str]) -> Suite:
        at = ("suites", name)
        self._table(at, table, ("description", *_ROW_KEYS, "include", "groups"))
        suite = self._rows(at, table, Suite(name))
        groups = []
        for index, group in enumerate(self._each(at, table, "groups", lambda entry: entry)):
            place = (*at, "groups", index)
            groups.append(self._rows(place, self._table(place, group, _ROW_KEYS), suite))
        named = frozenset().union(*map(_devices, (suite, *groups)))
        return replace(
            suite,
            description=str(table.get("description", "")),
            include=self._each(at, table, "include", lambda each: look_up("suite", each, names)),
            groups=tuple(replace(x, other_devices=named - _devices(x)) for x in groups),
            other_devices=named - _devices(suite),
        )

    def _rows(self, at: Keys, table: dict[str, Any], inherited: Suite) -> Suite:
        """The lists that multiply out into rows."""
        targets = self._each(at, table, "targets", lambda each: find_target(each).name)
        targets = targets or inherited.targets

        def config(entry: Any) -> Values:
            if not isinstance(entry, dict):
                raise UsageError('a config is a table, as in { cpu = "generic" }')
            return parse_shared_config(targets, entry.items())

        kernels = self._own_kernels(at, table) if "kernels" in table else inherited.kernels
        return Suite(
            inherited.name,
            kernels=kernels,
            cases=self._cases(at, table, "cases"),
            targets=targets,
            variants=self._each(at, table, "variants", self._variant) or inherited.variants,
            configs=self._each(at, table, "configs", config) or inherited.configs,
            runtimes=self._each(at, table, "runtimes", parse_runtime) or inherited.runtimes,
        )

    def _own_kernels(self, at: Keys, table: dict[str, Any]) -> NamedKernels:
        with self._at((*at, "kernels")):
            kernels = parse_kernels(table["kernels"], root_of(self._path))
            for name, kernel in kernels.items():
                if self._kernels.get(name, kernel) != kernel:
                    raise UsageError(f"{name} already names another file, or other flags")
        self._kernels = {**self._kernels, **kernels}
        return kernels

    def _variant(self, given: object) -> str:
        return parse_variant_name(given, self._kernels)

    def _known_failure(self, at: Keys, table: Any) -> KnownFailure:
        self._table(
            at, table, ("case", "target", "variant", "runtime", "config", "error", "reason")
        )
        with self._at(at):
            if "case" not in table or not str(table.get("error", "")).strip():
                raise UsageError(
                    "a known failure needs a `case` and the `error` text that it gives"
                )
        targets = self._each(at, table, "target", lambda each: find_target(each).name)
        config = None
        if "config" in table:
            given = self._table((*at, "config"), table["config"])
            with self._at((*at, "config")):
                target = find_target(targets[0]) if targets else HOST
                config = target.canonical_config(target.parse_config(given.items()))
        return KnownFailure(
            frozenset(self._cases(at, table, "case")),
            targets,
            self._each(at, table, "variant", self._variant),
            self._each(at, table, "runtime", parse_runtime),
            config,
            str(table["error"]),
            str(table.get("reason", "")),
        )

    def _cases(self, at: Keys, table: dict[str, Any], key: str) -> tuple[Case, ...]:
        def expand(entry: Any) -> list[Case]:
            root = root_of(self._path)
            if isinstance(entry, dict):
                cases = expand_table(entry, root)
            else:
                cases = expand_text(escape_file(str(entry), root), root)
            self._case_count += len(cases)
            if self._case_count > MAX_CASES:
                raise UsageError(f"the matrix has more than the limit of {MAX_CASES} cases")
            return cases

        groups = self._each(at, table, key, expand, MAX_CASES)
        return tuple(distinct(case for group in groups for case in group))

    def _each(
        self,
        at: Keys,
        table: dict[str, Any],
        key: str,
        parse: Callable[[Any], T],
        limit: int = _MAX_LIST,
    ) -> tuple[T, ...]:
        """Parse a list. A single value stands for a list of one."""
        value = table.get(key, [])
        is_list = isinstance(value, list)
        with self._at((*at, key)):
            if is_list and len(value) > limit:
                raise UsageError(f"the list has {len(value)} entries; the limit is {limit}")
        parsed = []
        for index, entry in enumerate(value if is_list else [value]):
            with self._at((*at, key, index) if is_list else (*at, key)):
                parsed.append(parse(entry))
        return tuple(parsed)

    def _table(self, at: Keys, value: Any, keys: tuple[str, ...] = ()) -> dict[str, Any]:
        with self._at(at):
            if not isinstance(value, dict):
                raise UsageError(f"must be a table, not {value!r:.60}")
        for key in value if keys else ():
            with self._at((*at, key)):
                # TOML's keys are exact, so another letter case gets a correction.
                if (exact := look_up("key", key, dict(zip(keys, keys, strict=True)))) != key:
                    raise UsageError(f"unknown key {key!r}. Did you mean {exact!r}?")
        assert isinstance(value, dict)
        return value

    @contextlib.contextmanager
    def _at(self, keys: Keys) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{describe_place(self._path, self._text, keys)}: {error}") from None
