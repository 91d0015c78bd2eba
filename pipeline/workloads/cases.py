"""A case is an op with named parameters. Every way to write it gives one canonical id."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import UsageError
from ..core.forms import FORM
from ..core.parameters import Parameter, Values, choice, find_parameter, format_values, parse_values
from . import Op, Workload, find_op, implied_parameters
from .imported import Imported, escape, file_entry

# A day's worth of compiling on a small machine.
MAX_CASES = 20_000


@dataclass(frozen=True)
class Case:
    """Build one with `parse_case`. `params` leaves out what is at its default."""

    id: str
    op: str = field(compare=False)
    params: Values = field(compare=False)
    # The folder that its paths, if it has any, are relative to.
    root: Path = field(default=Path(), compare=False)

    @classmethod
    def of(cls, op: Op, root: Path = Path()) -> "Case":
        return cls(f"{op.name} {format_values(op.params)}", op.name, op.params, root)

    @property
    def spec(self) -> Op:
        return find_op(self.op).create(self.params)

    @property
    def workload(self) -> Workload:
        if not isinstance(spec := self.spec, Workload):
            raise UsageError(f"{self.id} brings its own module, so it has no generated one")
        return spec

    @property
    def name(self) -> str | None:
        """A name such as Case1, if these are the sizes of one of the op's named cases."""
        return self.spec.case_name

    @property
    def files(self) -> list[Path]:
        """The user's files that it names."""
        names = spec.files if isinstance(spec := self.spec, Imported) else []
        return [self.root / name for name in names]

    def seen_from(self, root: Path) -> "Case":
        kind = find_op(self.op)
        if not issubclass(kind, Imported):
            return self
        return Case.of(kind.create(self.params).moved(self.root, root), root)

    def __str__(self) -> str:
        return self.id


Cases = str | Case | Path | Sequence[str | Case | Path]


def as_texts(given: Cases) -> list[str]:
    entries = [given] if isinstance(given, str | Case | Path) else given
    texts = (str(x.seen_from(Path()) if isinstance(x, Case) else x) for x in entries)
    return [*map(escape_file, texts)]


def escape_file(text: str, root: Path = Path()) -> str:
    """If the whole text names a file, as one word that a case can hold."""
    entry = file_entry(text)
    if entry is None:
        return text
    is_one_word = "=" not in text and not any(map(file_entry, text.split()[:-1]))
    exists = os.path.isfile(root / str(dict(entry[1])["file"]))  # noqa: PTH113 - it never raises
    return escape(text) if exists or (is_one_word and "%" not in text) else text


def expand_cases(given: Cases) -> list[Case]:
    return [case for text in as_texts(given) for case in expand_text(text)]


def require_intended(cases: Iterable[Case]) -> None:
    """For cases that are typed now. One that is already stored keeps its meaning."""
    for case in cases:
        if pitfall := case.spec.pitfall:
            raise UsageError(f"in {case.id!r}: {pitfall}")


def parse_case(text: str) -> Case:
    """Parse one case, such as `matmul M=512 N=512 K=4096 dtype=bf16`."""
    cases = expand_text(escape_file(text))
    if len(cases) != 1:
        raise UsageError(f"{text!r} is {len(cases)} cases, where one is needed")
    return cases[0]


def expand_text(text: str, root: Path = Path()) -> list[Case]:
    """Parse typed cases. Lists multiply out, and each op's name starts another case."""
    words = split_words(text)
    try:
        if not words or "=" in words[0]:
            raise UsageError("a case starts with its op, as in 'matmul M=64 N=64 K=64 dtype=f32'")
        entries: list[tuple[str, list[tuple[str, object]]]] = []
        for word in words:
            name, has_value, value = word.partition("=")
            if has_value:
                op, given = entries[-1]
                if not _takes_list(find_op(op), name):
                    _require_unambiguous(name, value)
                given.append((name, split_values(value)))
            elif entry := file_entry(word):
                if entries and not issubclass(find_op(entries[-1][0]), Imported):
                    raise UsageError(
                        f"a module runs in place of a case's own as CASE --mlir {word}; to run "
                        "both, put the file first"
                    )
                entries.append(entry)
            else:
                _require_op(word, after=entries[-1][0] if entries else None)
                entries.append((word, []))
        return [case for op, given in entries for case in _expand(op, given, root)]
    except UsageError as error:
        raise UsageError(f"in {text.strip()!r}: {error}") from None


def split_words(text: str) -> list[str]:
    """Split a text into ops and NAME=VALUE pairs, whatever its spacing."""
    tight = re.sub(r"(?<=[=,\[]) | (?=[=,\]])", "", " ".join(text.split()))
    # A comma may also part parameters, as in `M=1, N=2`.
    return re.sub(r",(?=[\w-]+=|$)", " ", tight).split()


def split_values(value: str) -> list[str]:
    return value.removeprefix("[").removesuffix("]").split(",")


def expand_table(table: Mapping[str, object], root: Path = Path()) -> list[Case]:
    """Parse a case written as a table, such as `{op = "matmul", M = [1, 16], ...}`."""
    ops = [value for name, value in table.items() if name.lower() == "op"]
    if len(ops) != 1:
        raise UsageError('a case needs one `op`, as in op = "matmul"')
    return _expand(str(ops[0]), [item for item in table.items() if item[0].lower() != "op"], root)


def _require_op(word: str, after: str | None) -> None:
    try:
        find_op(word)
    except UsageError:
        if after and word.lower() in map(str.lower, find_op(after).named_cases):
            raise UsageError(f"for a named case, write case={word}") from None
        if after:
            raise UsageError(
                f"{word!r} is not NAME=VALUE, as in M=512 or transpose_b=true"
            ) from None
        raise


def _require_unambiguous(name: str, value: str) -> None:
    if re.fullmatch(r"[0-9]{1,2},[0-9]{3}|[0-9]{1,3}(,[0-9]{3})*,0[0-9]{2}(,[0-9]{3})*", value):
        raise UsageError(
            f"{name}={value} is ambiguous: write {name}={value.replace(',', '')} for one number, "
            f"and a list in brackets, as in {name}=[16,128]"
        )


def parameters_of(kind: type[Op]) -> tuple[Parameter, ...]:
    named = Parameter("case", choice(f"{kind.name} case", kind.named_cases, kind.case_aliases))
    return (*kind.parameters, named) if kind.named_cases else kind.parameters


def _takes_list(kind: type[Op], name: str) -> bool:
    if kind.has_forms and name.lower() == FORM.name:
        raise UsageError(
            "the form is part of a row's config, not of its case, so leave it out here. A suite "
            'chooses it with configs = [{ form = "fused" }]'
        )
    return find_parameter(f"{kind.name} parameter", name, parameters_of(kind)).takes_list


def _expand(op: str, given: Iterable[tuple[str, object]], root: Path) -> list[Case]:
    kind, parameters = find_op(op), parameters_of(find_op(op))
    lists = []
    for name, value in given:
        if value == []:
            raise UsageError(f"{name} is an empty list")
        is_one_value = _takes_list(kind, name)
        lists.append((name, value if isinstance(value, list) and not is_one_value else [value]))
    count = math.prod(len(values) for _, values in lists)
    if count > MAX_CASES:
        raise UsageError(f"the lists multiply out to {count} cases; the limit is {MAX_CASES}")
    implied, cases = implied_parameters(op), []
    for combination in itertools.product(*(values for _, values in lists)):
        named = zip((name for name, _ in lists), combination, strict=True)
        values = parse_values(f"{kind.name} parameter", named, parameters)
        for name, value in implied.items():
            if values.setdefault(name, value) != value:
                raise UsageError(f"{op} means {name}={value}; for another, use {kind.name}")
        case = Case.of(kind.from_named_case(values.pop("case", None), values), root)
        cases.append(case.seen_from(root))
    return list(dict.fromkeys(cases))
