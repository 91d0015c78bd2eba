"""Adds cases to a matrix file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tomlkit.exceptions import TOMLKitError

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..process.locks import lock_folder
from ..workloads.cases import Case, distinct
from .editing import NewEntry, append_entries
from .totals import require_new_names
from .tracked import (
    FORMAT,
    LOCAL_MATRIX,
    Matrix,
    Suite,
    find_own_matrix,
    parse_matrix,
    read_matrix_text,
    root_of,
)


class Candidate(NamedTuple):
    """A case to track, and the comment to write beside it."""

    case: Case
    comment: str = ""


@dataclass(frozen=True)
class Addition:
    path: Path
    suite: str
    is_new_suite: bool
    added: list[Case]
    already_tracked: list[Case]
    # What the added cases run on.
    targets: tuple[str, ...]
    is_new_matrix: bool
    # What a file holds that no case stands for.
    left_out: tuple[str, ...] = ()


def add_to_matrix(candidates: Sequence[Candidate], suite: str, path: Path | None) -> Addition:
    if not suite.strip() or "," in suite or not suite.isprintable():
        raise UsageError(f"{suite!r} cannot name a suite: use printable text without commas")
    target = path or find_own_matrix() or LOCAL_MATRIX
    if not target.resolve().parent.is_dir():
        raise UsageError(f"cannot write {target}: its folder does not exist")
    root = root_of(target)
    candidates = [Candidate(case.seen_from(root), comment) for case, comment in candidates]
    with lock_folder(target.resolve().parent):
        is_new_matrix = not target.exists()
        text = f"format = {FORMAT}\n" if is_new_matrix else read_matrix_text(target)
        suites = parse_matrix(text, target).suites
        if suite not in suites:
            suite = next((name for name in suites if name.lower() == suite.lower()), suite.strip())
        found = suites.get(suite, Suite(suite))
        tracked = [case for each in (found, *found.groups) for case in each.cases]
        require_new_names(distinct(x.case for x in candidates), tracked, suite)
        added, known = _split_by_novelty(distinct(x.case for x in candidates), tracked)
        if added:
            try:
                edited = append_entries(text, suite, _entries(added, candidates))
            except TOMLKitError as error:
                raise UsageError(f"{target} is unchanged: it cannot be edited: {error}") from None
            now = parse_edited(edited, target).suites.get(suite, Suite(suite))
            if set(now.cases) != {*found.cases, *added}:
                raise UsageError(
                    f"{target} is unchanged: its layout cannot be edited, so add the case by hand"
                )
            write_atomically(target, edited.encode())
    return Addition(target, suite, suite not in suites, added, known, found.targets, is_new_matrix)


def parse_edited(text: str, path: Path) -> Matrix:
    """TOML has many layouts, so nothing is written unless the edit reads back as intended."""
    try:
        return parse_matrix(text, path)
    except UsageError as error:
        raise UsageError(f"{path} is unchanged, since the edit would break it: {error}") from None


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


def _entries(added: Iterable[Case], candidates: Iterable[Candidate]) -> list[NewEntry]:
    """An entry for each name of each case, in the order in which the candidates came."""
    comments: dict[tuple[Case, str], dict[str, None]] = {}
    for case, comment in candidates:
        for name in _names(case):
            comments.setdefault((case, name), {}).update({comment: None} if comment else {})
    forms = {
        (case, name): (text, table)
        for case in added
        for name, text, table in zip(_names(case), case.texts, case.tables, strict=True)
    }
    return [NewEntry(*forms[key], "; ".join(own)) for key, own in comments.items() if key in forms]


def _names(case: Case) -> list[str]:
    return [label.name for label in case.labels] or [""]
