"""Adds cases to a matrix file, and leaves the rest of the file as it was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable

from ..core.assets import OFFICIAL_MATRIX
from ..core.errors import UsageError
from ..core.files import write_atomically
from ..process.locks import lock_folder
from ..workloads.cases import Case, distinct
from .tracked import (
    FORMAT,
    LOCAL_MATRIX,
    Suite,
    find_own_matrix,
    parse_matrix,
    read_matrix_text,
    root_of,
)


@dataclass(frozen=True)
class Addition:
    path: Path
    suite: str
    is_new_suite: bool
    added: list[Case]
    already_tracked: list[Case]
    # What the added cases run on.
    targets: tuple[str, ...]


def add_to_matrix(cases: Sequence[Case], suite: str, path: Path | None) -> Addition:
    if not suite.strip() or "," in suite or not suite.isprintable():
        raise UsageError(f"{suite!r} cannot name a suite: use printable text without commas")
    target = path or find_own_matrix() or LOCAL_MATRIX
    if not target.resolve().parent.is_dir():
        raise UsageError(f"cannot write {target}: its folder does not exist")
    cases = [case.seen_from(root_of(target)) for case in cases]
    with lock_folder(target.resolve().parent):
        if target.exists():
            text = read_matrix_text(target)
        else:
            # ./tracked.toml hides the installed matrix, so it starts as a copy of it.
            text = f"format = {FORMAT}\n" if path else read_matrix_text(OFFICIAL_MATRIX)
        suites = parse_matrix(text, target).suites
        if suite not in suites:
            suite = next((name for name in suites if name.lower() == suite.lower()), suite.strip())
        found = suites.get(suite, Suite(suite))
        tracked = [case for each in (found, *found.groups) for case in each.cases]
        added, known = _split_by_novelty(distinct(cases), tracked)
        if added:
            try:
                edited = _append(text, suite, added)
            except TOMLKitError as error:
                raise UsageError(f"{target} is unchanged: it cannot be edited: {error}") from None
            _require_cases(edited, target, suite, {*found.cases, *added})
            write_atomically(target, edited.encode())
    return Addition(target, suite, suite not in suites, added, known, found.targets)


def _split_by_novelty(
    cases: Sequence[Case], tracked: Sequence[Case]
) -> tuple[list[Case], list[Case]]:
    """A case that is tracked is still new under a name that it does not have yet."""
    names: dict[Case, set[str]] = {}
    for case in tracked:
        names.setdefault(case, set()).update(label.name for label in case.labels)
    added, known = [], []
    for case in cases:
        labels = tuple(x for x in case.labels if x.name not in names.get(case, ()))
        if labels or case not in names:
            added.append(replace(case, labels=labels))
        else:
            known.append(case)
    return added, known


def _append(text: str, suite: str, cases: Sequence[Case]) -> str:
    plain = text.replace("\r\n", "\n")
    document = tomlkit.parse(plain)
    suites: Any = document.get("suites", {})
    if isinstance(suites, InlineTable):
        suites.setdefault(suite, tomlkit.inline_table())
    elif suite not in suites:
        # As text: tomlkit misplaces a new table among ones that are scattered over the file.
        header = f"[suites.{tomlkit.key(suite).as_string()}]"
        document = tomlkit.parse(f"{plain.rstrip()}\n\n{header}\n")
        suites = document["suites"]
    table = suites[suite]
    if not isinstance(table.get("cases"), Array | AoT):
        listed = tomlkit.array().multiline(True)
        listed.extend([table["cases"]] if "cases" in table else [])
        table["cases"] = listed
    entries = table["cases"]
    for case in cases:
        for entry in case.tables if isinstance(entries, AoT) else case.texts:
            entries.append(entry)
    return document.as_string().replace("\n", "\r\n" if "\r\n" in text else "\n")


def _require_cases(text: str, path: Path, suite: str, wanted: set[Case]) -> None:
    """TOML has many layouts. Nothing is written unless the edit reads back as intended."""
    try:
        edited = parse_matrix(text, path).suites.get(suite)
    except UsageError as error:
        raise UsageError(f"{path} is unchanged, since the edit would break it: {error}") from None
    if edited is None or set(edited.cases) != wanted:
        raise UsageError(
            f"{path} is unchanged: its layout cannot be edited, so add the case by hand"
        )
