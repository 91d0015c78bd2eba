"""Gives a module its named parameters, from the user's files or generated."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import UsageError
from ..core.tensors import Signature
from ..ir.entry import NamedParameter
from ..ir.reader import call_reader
from ..process.child import ChildModule
from ..toolchain.context import Context
from ..workloads.imported import Archive
from .exported import WEIGHTS_FILE

if TYPE_CHECKING:
    from . import archives
else:
    archives = ChildModule("ukbench.importing.archives")


def files_by_scope(
    wanted: Sequence[NamedParameter], given: Sequence[Archive], root: Path
) -> dict[str, list[Path]]:
    """A scope without files gets generated parameters."""
    files: dict[str, list[Path]] = {each.scope: [] for each in wanted}
    for scope, file in given:
        if scope is None:
            scope = next(iter(files)) if len(files) == 1 else ""
        if scope not in files:
            others = f"its scopes are {', '.join(map(repr, files))}" if files else "it names none"
            raise UsageError(f"{file} is given for the scope {scope!r} of parameters, but {others}")
        files[scope].append(root / file)
    return files


def store_parameters(
    wanted: Sequence[NamedParameter],
    files: dict[str, list[Path]],
    signature: Signature,
    folder: Path,
    context: Context,
) -> Signature:
    """Write an archive for each scope, so that the rows do not depend on the user's files."""
    if not wanted:
        return signature
    signature = replace(signature, weights=str(folder / WEIGHTS_FILE), scopes=tuple(files))
    for number, (scope, archive) in enumerate(signature.archives.items()):
        types = {each.key: each.tensor for each in wanted if each.scope == scope}
        seed = [context.settings.seed, number]
        call_reader(context, archives.write_archive, types, files[scope], seed, archive)
    return signature
