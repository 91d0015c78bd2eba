"""A user's C kernel: how it is named, and a copy of its files that can be built anywhere."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import UsageError
from .files import read_limited

HEADER = "ukbench.h"
# In a row's folder: the kernel's files, and its main file and flags.
COPY, _RECORD = "kernel", "kernel.json"
_MAX_FILES, _MAX_BYTES = 1000, 16 << 20
_FOLDER_FLAGS = ("-I", "-iquote", "-isystem")
_PATH_FLAGS = (*_FOLDER_FLAGS, "-include")
_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_INCLUDE = re.compile(r'(?:#[ \t]*(?:include|embed)|__has_include[ \t]*\()[ \t]*["<]([^">\n]+)')
# `#include MACRO` may lead to any file that a macro names.
_DEFINE = re.compile(r"#[ \t]*define(.*)")
_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]+\.(?:h|c|inc|inl|def)\b")


@dataclass(frozen=True)
class KernelSource:
    """The C file and its local headers, as they were at one moment."""

    # The folder that holds them all, as messages name it. The other paths are relative to it.
    root: str
    main: str
    files: dict[str, bytes]
    # For clang. One that takes a path is followed by it, as a word of its own.
    flags: tuple[str, ...] = ()

    @property
    def paths(self) -> list[Path]:
        return [Path(self.root, name) for name in self.files]

    @property
    def digests(self) -> dict[str, str]:
        contents = {**self.files, "flags": shlex.join(self.flags).encode()}
        return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}

    def store(self, folder: Path) -> None:
        for name, content in self.files.items():
            (path := folder / COPY / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        (folder / _RECORD).write_text(json.dumps([self.main, self.flags]), encoding="ascii")

    @classmethod
    def load(cls, folder: Path) -> "KernelSource":
        main, flags = json.loads(read_limited(folder / _RECORD, _MAX_BYTES))
        root = folder / COPY
        files = {str(x.relative_to(root)): x.read_bytes() for x in root.rglob("*") if x.is_file()}
        return cls(str(root), main, files, tuple(flags))

    def flags_from(self, folder: str) -> list[str]:
        """The flags for a copy of the files in `folder`."""
        pairs = zip(("", *self.flags), self.flags, strict=False)
        return [f"{folder}/{word}" if before in _PATH_FLAGS else word for before, word in pairs]


@dataclass(frozen=True)
class KernelFile:
    """What --kernel or a matrix says: `FILE.c`, and then any flags for clang."""

    path: Path
    flags: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, root: Path = Path()) -> "KernelFile":
        """Paths are relative to `root`."""
        found = re.fullmatch(r"""(["']?)(.+?\.c)\1(\s+-.*)?""", text.strip(), re.DOTALL)
        if not found or "\0" in text:
            raise UsageError(f"{text!r:.200} is not a C file and its flags, as in 'my.c -DSTEP=4'")
        try:
            words = iter(shlex.split(found[3] or ""))
        except ValueError as error:
            raise UsageError(f"the flags of {found[2]}: {str(error).lower()}") from None
        flags: list[str] = []
        for word in words:
            if flag := next(filter(word.startswith, _PATH_FLAGS), None):
                flags += [flag, str(_within(root, word.removeprefix(flag) or next(words, ".")))]
            else:
                flags.append(word)
        return cls(_within(root, found[2]), tuple(flags))

    def read(self) -> KernelSource:
        """Follows the includes of every `#if` branch, since they differ by case and by CPU."""
        pairs = [*zip(("", *self.flags), self.flags, strict=False)]
        folders = [Path(word) for before, word in pairs if before in _FOLDER_FLAGS]
        forced = [Path(word) for before, word in pairs if before == "-include"]
        macros = _FILE_NAME.findall(" ".join(x for before, x in pairs if before not in _PATH_FLAGS))
        pending, size = [self.path, *forced], 0
        files: dict[str, bytes] = {}
        for path in pending:
            if (name := _absolute(path)) in files:
                continue
            files[name] = content = read_limited(path, _MAX_BYTES)
            if (size := size + len(content)) > _MAX_BYTES or len(files) > _MAX_FILES:
                limit = f"{_MAX_FILES} files or {_MAX_BYTES >> 20} MiB"
                raise UsageError(f"{self.path} and its headers are past the limit of {limit}")
            pending += _included(content, macros, [path.parent, *folders])
        root = os.path.commonpath([*(Path(x).parent for x in files), *map(_absolute, folders)])
        return KernelSource(
            root if self.path.is_absolute() else os.path.relpath(root),
            os.path.relpath(self.path, root),
            {os.path.relpath(name, root): content for name, content in files.items()},
            tuple(os.path.relpath(x, root) if flag in _PATH_FLAGS else x for flag, x in pairs),
        )


def _within(root: Path, path: str) -> Path:
    # A shell leaves the ~ of NAME=~/FILE.c as it is.
    return root / os.path.expanduser(path)  # noqa: PTH111 - never raises


def _absolute(path: Path) -> str:
    """Links are not followed, so a copy has the names that the includes use."""
    return os.path.abspath(path)  # noqa: PTH100


def _included(content: bytes, macros: Sequence[str], folders: Sequence[Path]) -> Iterator[Path]:
    text = os.fsdecode(_COMMENT.sub(lambda found: found[1] or b" ", content))
    defined = [name for line in _DEFINE.findall(text) for name in _FILE_NAME.findall(line)]
    for name in dict.fromkeys([*_INCLUDE.findall(text), *defined, *macros]):
        # A copy of our header, kept for an editor, may be that of another release.
        if name != HEADER:
            yield from filter(os.path.isfile, (folder / name for folder in folders))
