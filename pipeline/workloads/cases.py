"""A case is an op with named parameters. Every way to write it gives one canonical id."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.errors import UsageError
from ..core.forms import FORM
from ..core.labels import Label, add_up
from ..core.parameters import (
    Parameter,
    Values,
    choice,
    find_parameter,
    format_values,
    integer,
    parse_values,
)
from ..core.ranges import Choices, require_unambiguous
from . import Op, Workload, find_op, implied_parameters
from .imported import Imported, escape, file_entry, unescape
from .ties import Tie, as_tie, tied_values

# A day's worth of compiling on a small machine.
MAX_CASES = 20_000
_LONGEST_NAME = 200


def _name(given: object) -> str:
    name = " ".join(unescape(given).split())
    if not name or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise UsageError(f"must be printable text of 1 to {_LONGEST_NAME} characters")
    return name


# Every op takes these. They make a label, and no other case.
NAME, COUNT = Parameter("name", _name, ("label",)), Parameter("count", integer())


@dataclass(frozen=True)
class Case:
    """Build one with `parse_case`. `params` leaves out what is at its default."""

    id: str
    op: str = field(compare=False)
    params: Values = field(compare=False)
    # The folder that its paths, if it has any, are relative to.
    root: Path = field(default=Path(), compare=False)
    labels: tuple[Label, ...] = field(default=(), compare=False)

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
        moved = Case.of(kind.create(self.params).moved(self.root, root), root)
        return replace(moved, labels=self.labels)

    @property
    def texts(self) -> list[str]:
        """What parses back to this case with its labels: a text for each of them."""
        return [f"{self.id} {format_values(_typed(x))}" for x in self.labels] or [self.id]

    @property
    def tables(self) -> list[Values]:
        """Like `texts`, for a matrix that writes its cases as tables."""
        return [{"op": self.op, **self.params, **_typed(x)} for x in self.labels or [Label()]]

    def __str__(self) -> str:
        return self.id


Cases = str | Case | Path | Sequence[str | Case | Path]
_Given = list[tuple[str, object]]


def _typed(label: Label) -> Values:
    pairs = {NAME.name: escape(label.name), COUNT.name: label.count}
    return {name: value for name, value in pairs.items() if value}


def as_texts(given: Cases) -> list[str]:
    entries = [given] if isinstance(given, str | Case | Path) else given
    texts = (x.seen_from(Path()).texts if isinstance(x, Case) else [str(x)] for x in entries)
    return [*map(escape_file, itertools.chain(*texts))]


def distinct(cases: Iterable[Case]) -> list[Case]:
    """Each case of one list once, with the labels of all its entries."""
    entries: dict[Case, list[Label]] = {}
    for case in cases:
        entries.setdefault(case, []).extend(case.labels)
    return [replace(case, labels=add_up(labels)) for case, labels in entries.items()]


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
    cases = distinct(expand_text(escape_file(text)))
    if len(cases) != 1:
        raise UsageError(f"{text!r} is {len(cases)} cases, where one is needed")
    return cases[0]


def expand_text(text: str, root: Path = Path()) -> list[Case]:
    """Parse typed cases. Lists and ranges multiply out, and each op's name starts another case."""
    words = split_words(text)
    try:
        if not words or "=" in words[0]:
            raise UsageError("a case starts with its op, as in 'matmul M=64 N=64 K=64 dtype=f32'")
        entries: list[tuple[str, _Given]] = []
        for word in words:
            name, has_value, value = word.partition("=")
            if has_value:
                op, given = entries[-1]
                given += _pairs(find_op(op), name, value)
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
        return _expand(entries, root)
    except UsageError as error:
        raise UsageError(f"in {text.strip()!r}: {error}") from None


def split_words(text: str) -> list[str]:
    """Split a text into ops and NAME=VALUE pairs, whatever its spacing."""
    tight = re.sub(r"(?<=[=,:\[]) | (?=[=,:\]])", "", " ".join(text.split()))
    # A comma may also part parameters, as in `M=1, N=2`.
    return re.sub(r",(?=[\w-]+=|$)", " ", tight).split()


def split_values(value: str) -> list[str]:
    return value.removeprefix("[").removesuffix("]").split(",")


def expand_table(table: Mapping[str, object], root: Path = Path()) -> list[Case]:
    """Parse a case written as a table, such as `{op = "matmul", M = [1, 16], ...}`."""
    ops = [value for name, value in table.items() if name.lower() == "op"]
    if len(ops) != 1:
        raise UsageError('a case needs one `op`, as in op = "matmul"')
    given = [item for item in table.items() if item[0].lower() != "op"]
    return _expand([(str(ops[0]), given)], root)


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


def _pairs(kind: type[Op], name: str, value: str) -> _Given:
    """M=N=K=8 is three pairs. A file's parameters are text, in which = ties nothing."""
    parameter = _parameter(kind, name)
    other, is_chain, rest = value.partition("=")
    if is_chain and parameter in kind.parameters and not issubclass(kind, Imported):
        return [(name, [other]), *_pairs(kind, other, rest)]
    if not parameter.takes_list:
        require_unambiguous(name, value)
    return [(name, split_values(value))]


def parameters_of(kind: type[Op]) -> tuple[Parameter, ...]:
    named = Parameter("case", choice(f"{kind.name} case", kind.named_cases, kind.case_aliases))
    return (*kind.parameters, named) if kind.named_cases else kind.parameters


def _parameter(kind: type[Op], name: str) -> Parameter:
    if kind.has_forms and name.lower() == FORM.name:
        raise UsageError(
            "the form is part of a row's config, not of its case, so leave it out here. A suite "
            'chooses it with configs = [{ form = "fused" }]'
        )
    return find_parameter(f"{kind.name} parameter", name, (*parameters_of(kind), NAME, COUNT))


def _choices(kind: type[Op], name: str, value: object) -> Choices:
    parameter = _parameter(kind, name)
    if value == []:
        raise UsageError(f"{name} is an empty list")
    values = value if isinstance(value, list) and not parameter.takes_list else [value]
    if parameter is COUNT and len(values) > 1:
        raise UsageError("count is one number; give each case that has another its own entry")
    return Choices(name, (as_tie(x, parameter, kind.parameters) for x in values), parameter.parse)


def _expand(entries: Sequence[tuple[str, _Given]], root: Path) -> list[Case]:
    """A case comes once for each entry that has it, so that `distinct` can add up its counts."""
    lists = [[(x, _choices(find_op(op), x, y)) for x, y in given] for op, given in entries]
    count = sum(math.prod(len(values) for _, values in each) for each in lists)
    if count > MAX_CASES:
        raise UsageError(f"it multiplies out to {count} cases; the limit is {MAX_CASES}")
    cases: list[Case] = []
    for (op, _), each in zip(entries, lists, strict=True):
        names = [name for name, _ in each]
        combinations = itertools.product(*(values for _, values in each))
        made = (_case(op, [*zip(names, x, strict=True)], root) for x in combinations)
        cases += {(case, case.labels): case for case in made}.values()
    return cases


def _case(op: str, given: _Given, root: Path) -> Case:
    kind = find_op(op)
    noun, parameters = f"{kind.name} parameter", (*parameters_of(kind), NAME, COUNT)
    values = parse_values(noun, (x for x in given if not isinstance(x[1], Tie)), parameters)
    if ties := [(_parameter(kind, x).name, y) for x, y in given if isinstance(y, Tie)]:
        values |= parse_values(noun, tied_values(ties, values).items(), parameters)
    label = Label(values.pop(NAME.name, ""), values.pop(COUNT.name, None))
    for name, value in implied_parameters(op).items():
        if values.setdefault(name, value) != value:
            raise UsageError(f"{op} means {name}={value}; for another, use {kind.name}")
    case = Case.of(kind.from_named_case(values.pop("case", None), values), root)
    return replace(case, labels=add_up([label])).seen_from(root)
