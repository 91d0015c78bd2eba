"""Reading users' files, and writing ours so that no reader sees half of one."""

import codecs
import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from .errors import UsageError

T = TypeVar("T")


def open_for_reading(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def read_limited(path: Path, limit_bytes: int) -> bytes:
    """Read a file, and drop the byte order mark that Windows editors put before UTF-8."""
    with open_for_reading(path) as file:
        too_big = os.fstat(file.fileno()).st_size > limit_bytes
        content = b"" if too_big else file.read(limit_bytes + 1)
    if too_big or len(content) > limit_bytes:
        raise UsageError(f"{path} is larger than the limit of {limit_bytes >> 20} MiB")
    return content.removeprefix(codecs.BOM_UTF8)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    # Replacing /dev/stdout or /dev/null would break the machine for everyone.
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_files(root: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {str(path.relative_to(root)): digest_file(path) for path in paths if path.is_file()}


class _Version(msgspec.Struct):
    format: int


def decode_stored(content: bytes, kind: type[T], format: int, name: object) -> T:
    """A JSON file of ours. Its format is read first, since a later one may have other fields."""
    try:
        if (version := msgspec.json.decode(content, type=_Version).format) != format:
            raise UsageError(f"{name} has format {version}; this ukbench reads format {format}")
        return msgspec.json.decode(content, type=kind)
    except (UnicodeError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from None
