"""The ops that name a user's own file. `importing` opens them."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from ..core.errors import UsageError
from ..core.parameters import Parameter, Values, boolean, number
from .op import Op

_MAX_GIVEN = 1000
_MLIR_FILE = re.compile(r"(?P<file>.+\.mlir(bc)?)", re.IGNORECASE | re.DOTALL)
_ONNX_FILE = re.compile(r"(?P<file>.+\.onnx)", re.IGNORECASE | re.DOTALL)
_MODEL_FILE = re.compile(r"(?P<file>.+\.py)(:(?P<function>\w+))?", re.DOTALL)
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?"
_SHAPE = r"([0-9]+x)*([0-9]+|[a-z]+[0-9][0-9A-Z]*)"
_GIVEN = re.compile(rf"(?P<text>_|{_NUMBER}|{_SHAPE})?(=?@(?P<file>.+))?", re.DOTALL)


def escape(text: str) -> str:
    """Percent-encode the characters that would end a word of a case. Accents stay as they are."""
    return "".join(
        quote(x, safe="", errors="surrogateescape") if x in " %,=[]@" or not x.isprintable() else x
        for x in text
    )


def unescape(text: object) -> str:
    plain = unquote(str(text), errors="surrogateescape")
    if not plain or "\0" in plain:
        raise UsageError("must be a name")
    return plain


def _name(given: object) -> str:
    return escape(unescape(given).removeprefix("@"))


def _path(given: object) -> str:
    return escape(os.path.normpath(Path(unescape(given)).expanduser()))


class Given(NamedTuple):
    """What a user says of an argument or a result: a shape or a number, a file, or both."""

    text: str
    file: str | None

    @classmethod
    def parse(cls, given: object) -> Self:
        text = unescape(given)
        if not _GIVEN.fullmatch(text) and "=" not in text and "." in text:
            text = f"@{text}"
        if not (found := _GIVEN.fullmatch(text)):
            raise UsageError(
                f"{text!r} is none of a shape (8x4), a file (@a.npy, 8x4=@a.bin), a scalar's "
                "value, or _ to leave one out. A tensor's values come only from a file"
            )
        file = found["file"] and unescape(_path(escape(found["file"])))
        return cls("" if found["text"] in (None, "_") else found["text"], file)

    def __str__(self) -> str:
        return f"{self.text}@{escape(self.file)}" if self.file else self.text or "_"


def _givens(given: object) -> list[str]:
    entries = given if isinstance(given, list) else [given]
    if len(entries) > _MAX_GIVEN:
        raise UsageError(f"has {len(entries)} entries; the limit is {_MAX_GIVEN}")
    return [str(Given.parse(entry)) for entry in entries]


class Archive(NamedTuple):
    """A file of named parameters, for the scope that it names or else for the module's only one."""

    scope: str | None
    file: str

    @classmethod
    def parse(cls, given: object) -> Self:
        # A case holds SCOPE@FILE, since = ends a name there. An @ in either part is escaped.
        text = str(given)
        scope, found, file = text.replace("%3D", "=", "@" not in text).partition(
            "@" if "@" in text else "="
        )
        if not found:
            return cls(None, unescape(_path(scope)))
        return cls(scope and unescape(scope), unescape(_path(file)))

    def __str__(self) -> str:
        if self.scope is None:
            return escape(self.file)
        return f"{escape(self.scope)}@{escape(self.file)}"


def _archives(given: object) -> list[str]:
    return [str(Archive.parse(entry)) for entry in (given if isinstance(given, list) else [given])]


def _moved(path: str, old: Path, new: Path) -> str:
    """An absolute path stays so, unless it lies below the new folder."""
    place = Path(os.path.normpath(old.absolute() / path))
    is_kept = Path(path).is_absolute() and not place.is_relative_to(new.absolute())
    return path if is_kept else os.path.relpath(place, new)


def _with_paths(entries: list[str] | None, change: Callable[[str], str]) -> list[str] | None:
    parsed = map(Given.parse, entries or ())
    return [str(Given(x.text, x.file and change(x.file))) for x in parsed] or None


_FILE = Parameter("file", _path, ("path",))
_FUNCTION = Parameter("function", _name)
_TOLERANCE = Parameter("tolerance", number(0, 1))
_INPUTS = Parameter("inputs", _givens, ("input",), takes_list=True)


@dataclass(frozen=True, kw_only=True)
class Imported(Op):
    """An op that names a user's file. Texts are escaped, and paths relative to the case's root."""

    family = "imported"

    file: str
    function: str | None = None
    tolerance: float | None = None

    @classmethod
    def create(cls, given: Values) -> Self:
        cls.require(given, "file")
        return cls(**given)

    @property
    def files(self) -> list[str]:
        return [unescape(self.file)]

    def moved(self, old: Path, new: Path) -> Self:
        """The same files, named from another folder."""
        return self.with_paths(lambda path: _moved(path, old, new))

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return replace(self, file=escape(change(unescape(self.file))))


@dataclass(frozen=True, kw_only=True)
class MlirFile(Imported):
    name = "mlir"
    parameters = (
        _FILE,
        _FUNCTION,
        _INPUTS,
        Parameter("expected", _givens, ("expected_output",), takes_list=True),
        Parameter("parameters", _archives, takes_list=True),
        Parameter("static", boolean),
        _TOLERANCE,
    )

    # Not `inputs` and `parameters`, which every op has.
    given: list[str] | None = None
    expected: list[str] | None = None
    archives: list[str] | None = None
    static: bool = False

    @classmethod
    def create(cls, given: Values) -> Self:
        fields = {"inputs": "given", "parameters": "archives"}
        return super().create({fields.get(name, name): value for name, value in given.items()})

    @property
    def params(self) -> Values:
        values = {**vars(self), "inputs": self.given, "static": self.static or None}
        values["parameters"] = self.archives
        return {x.name: values[x.name] for x in self.parameters if values[x.name] is not None}

    @property
    def files(self) -> list[str]:
        givens = map(Given.parse, (*(self.given or ()), *(self.expected or ())))
        archives = map(Archive.parse, self.archives or ())
        return [*super().files, *(x.file for x in givens if x.file), *(x.file for x in archives)]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        archives = map(Archive.parse, self.archives or ())
        return replace(
            super().with_paths(change),
            given=_with_paths(self.given, change),
            expected=_with_paths(self.expected, change),
            archives=[str(Archive(x.scope, change(x.file))) for x in archives] or None,
        )


@dataclass(frozen=True, kw_only=True)
class Model(Imported):
    name = "model"
    has_forms = True
    times_dispatches = True
    parameters = (_FILE, _FUNCTION, _TOLERANCE)

    @property
    def params(self) -> Values:
        tolerance = {} if self.tolerance is None else {"tolerance": self.tolerance}
        return {"file": self.file, "function": self.function or "build", **tolerance}

    @property
    def time_allowance(self) -> float:
        return 5


@dataclass(frozen=True, kw_only=True)
class OnnxModel(Imported):
    name = "onnx"
    times_dispatches = True
    parameters = (_FILE, _INPUTS, _TOLERANCE)

    given: list[str] | None = None

    @classmethod
    def create(cls, given: Values) -> Self:
        return super().create({"given" if x == "inputs" else x: y for x, y in given.items()})

    @property
    def params(self) -> Values:
        values = {"file": self.file, "inputs": self.given, "tolerance": self.tolerance}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def files(self) -> list[str]:
        return [*super().files, *(x.file for x in map(Given.parse, self.given or ()) if x.file)]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return replace(super().with_paths(change), given=_with_paths(self.given, change))

    @property
    def time_allowance(self) -> float:
        return 5


def file_entry(word: str) -> tuple[str, list[tuple[str, object]]] | None:
    """The op and the parameters that a word such as a.mlir or model.py:build stands for."""
    for kind, pattern in ((MlirFile, _MLIR_FILE), (OnnxModel, _ONNX_FILE), (Model, _MODEL_FILE)):
        if found := pattern.fullmatch(word):
            return kind.name, [item for item in found.groupdict().items() if item[1]]
    return None
