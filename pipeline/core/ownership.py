"""Tells what ukbench wrote from what a user wrote, so that only the first is ever replaced.

What ukbench may want to replace later, it seals with a digest of the content. Without a seal that
still fits, a file is moved aside or left alone.
"""

import contextlib
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from .errors import UsageError
from .files import digest_file, digest_files, open_atomically, write_atomically

_ATTRIBUTE = "user.ukbench.sha256"
_HEAD_BYTES = 1024


def seal(path: Path) -> None:
    """A file or a folder. An extended attribute moves with it and is not in anyone's way."""
    digest = _digest(path).encode()
    try:
        os.setxattr(path, _ATTRIBUTE, digest)
    except OSError:
        write_atomically(_seal_file(path), digest)


def is_ours(path: Path) -> bool:
    """Whether ukbench wrote it, and nobody has changed it since."""
    return (sealed := _seal_of(path)) is not None and sealed == _digest(path)


def remove_if_ours(folder: Path) -> None:
    if not folder.is_symlink() and is_ours(folder):
        shutil.rmtree(folder)
        _seal_file(folder).unlink(missing_ok=True)


def set_aside(path: Path) -> Path:
    """Under the name that `cp --backup=numbered` would choose."""
    names = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def write_own(path: Path, content: bytes) -> None:
    """Write a file whose name ukbench chose. Anything else of that name is moved aside."""
    if os.path.lexists(path) and not is_ours(path.resolve()) and not _holds(path, content):
        set_aside(path)
    write_atomically(path, content)
    seal(path.resolve())


@dataclass(frozen=True)
class Output:
    """A file whose name the user chose. It replaces only an earlier output of its own kind."""

    path: Path
    # A pattern for how files of this kind begin. None if they may begin in any way.
    signature: bytes | None
    report: Callable[[str], None] = lambda _: None

    def require_free(self, inputs: Iterable[Path] = ()) -> None:
        """Commands call this before their work, so that a refusal costs nothing."""
        path = Path(os.path.realpath(self.path))
        for each in inputs:
            if path == Path(os.path.realpath(each)):
                raise UsageError(f"the output would overwrite {each.name}, an input: {self.path}")
        if self.path.exists() and not self.path.is_file():
            raise UsageError(f"cannot write {self.path}: it is not a regular file")
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {self.path}: its folder does not exist")
        if _has_content(path) and (reason := self._why_kept(path)):
            raise UsageError(
                f"the output would overwrite {self.path}, which {reason}; "
                "remove it or choose another name"
            )

    def _why_kept(self, path: Path) -> str:
        with path.open("rb") as file:
            if self.signature and not re.match(self.signature, file.read(_HEAD_BYTES), re.DOTALL):
                return "is another kind of file"
        if _seal_of(path) is None:
            return "" if self.signature else "ukbench does not know to be its own"
        return "" if is_ours(path) else "has changed since ukbench wrote it"

    def write(self, content: bytes | Path) -> None:
        """`content` may be a file to copy."""
        self.require_free()
        path = self.path.resolve()
        # Of the right kind but with no seal: a copy, or the work of an earlier release.
        if _has_content(path) and _seal_of(path) is None and not _holds(path, content):
            self.report(f"kept the earlier {self.path.name} as {set_aside(path)}")
        with open_atomically(path) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file)
        seal(path)


def copy_outputs(source: Path, folder: Path) -> None:
    """Each file of `source` into a folder that the user named, or else none of them."""
    folder.mkdir(parents=True, exist_ok=True)
    due = [file for file in sorted(source.iterdir()) if not _holds(folder / file.name, file)]
    for file in due:
        Output(folder / file.name, None).require_free()
    for file in due:
        Output(folder / file.name, None).write(file)


def _has_content(path: Path) -> bool:
    """An empty file is what mktemp leaves for a command to fill."""
    return path.exists() and path.stat().st_size > 0


def _holds(path: Path, content: bytes | Path) -> bool:
    if not path.is_file():
        return False
    if isinstance(content, Path):
        return digest_file(path) == digest_file(content)
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _digest(path: Path) -> str:
    if not path.is_dir():
        return digest_file(path)
    members = sorted(path.rglob("*"))
    names = [(str(x.relative_to(path)), x.is_symlink()) for x in members]
    return hashlib.sha256(repr((names, digest_files(path, members))).encode()).hexdigest()


def _seal_file(path: Path) -> Path:
    """For file systems that have no extended attributes."""
    return path.with_name(f".{path.name}.ukbench")


def _seal_of(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return os.getxattr(path, _ATTRIBUTE).decode(errors="replace")
    with contextlib.suppress(OSError):
        return _seal_file(path).read_text(errors="replace") if path.exists() else None
    return None
