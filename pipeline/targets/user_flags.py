"""A user's compiler flags, and what they read and write, which the cache has to know."""

import os
import re
import shlex
import uuid
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import digest_file
from ..core.parameters import Parameter

_DUMP = re.compile(
    r"--iree-hal-dump-executable-(?:intermediates|binaries|configurations|files)-to=(.+)"
)
# As in name=FILE, FILE,FILE and FILE@entry_point.
_SEPARATORS = re.compile(r"([=,@])")


def _flag_list(given: object) -> list[str]:
    try:
        flags = [*map(str, given)] if isinstance(given, list) else shlex.split(str(given))
    except ValueError as error:
        raise UsageError(str(error).lower()) from None
    for flag in flags:
        if not flag.startswith("-") or "\0" in flag:
            raise UsageError(f"{flag!r} is not a flag; write each as --name or --name=value")
    return flags


FLAGS = Parameter("flags", _flag_list, takes_list=True)


def anchor_paths(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Make the inputs that flags name absolute, since the compiler runs in another folder.

    Also returns what stands for them in the cache's key. A folder could hold anything and a dump
    has to be written again, so either makes the key one that no build had before.
    """
    anchored, key = [], []
    for flag in flags:
        name, equals, value = flag.partition("=")
        if "dump" in name:
            anchored.append(flag)
            key.append(uuid.uuid4().hex)
            continue
        pieces = _pieces(name, value)
        for index, piece in enumerate(pieces):
            if _names_input(name, piece):
                path = Path(piece).absolute()
                pieces[index] = str(path)
                key.append(digest_file(path) if path.is_file() else uuid.uuid4().hex)
        anchored.append(name + equals + "".join(pieces))
    return anchored, key


def named_files(flags: Sequence[str]) -> list[Path]:
    given = (flag.partition("=") for flag in flags)
    inputs = ((name, value) for name, _, value in given if "dump" not in name)
    return [
        Path(x) for name, value in inputs for x in _pieces(name, value) if _names_input(name, x)
    ]


def _pieces(flag_name: str, value: str) -> list[str]:
    return [value] if _names_input(flag_name, value) else _SEPARATORS.split(value)


def _names_input(flag_name: str, text: str) -> bool:
    # A plain word such as `all` is no path just because a file has that name.
    is_path = "/" in text or "." in text or re.search("from|path|dir|file", flag_name)
    return bool(is_path) and os.path.exists(text)  # noqa: PTH110 - Path raises on a long text


def split_flags(given: str | Sequence[str]) -> list[str]:
    """One text may hold several flags, and a flag's value may hold spaces."""
    texts = [given] if isinstance(given, str) else given
    return [flag for text in texts for flag in re.split(r"\s+(?=--)", text.strip()) if flag]


def dump_here(flags: Sequence[str]) -> list[str]:
    """Send dumps to the current folder, for a build whose own folder is thrown away."""
    outputs = (re.fullmatch(r"(--[\w-]*dump[\w-]*-(?:to|file)=)([^-].*)", flag) for flag in flags)
    return [
        f"{output[1]}{Path(output[2]).absolute()}" if output else flag
        for flag, output in zip(flags, outputs, strict=True)
    ]


def dump_folders(flags: Sequence[str]) -> list[str]:
    """Where the user wants the dumps that our own flags redirect."""
    return [match[1] for flag in flags if (match := _DUMP.fullmatch(flag))]
