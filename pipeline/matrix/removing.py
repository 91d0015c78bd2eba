"""Removes cases from a matrix file."""

import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from ..core.errors import UsageError, look_up
from ..core.files import write_atomically
from ..process.locks import lock_folder
from ..workloads.cases import Case, distinct
from .adding import parse_edited
from .editing import Entry, replace_entries
from .matching import matches
from .narrowing import IsRemoved, cases_of, without
from .nesting import comments_in
from .places import Keys
from .tracked import LOCAL_MATRIX, find_own_matrix, parse_matrix, read_matrix_text, root_of


@dataclass(frozen=True)
class Removal:
    path: Path
    # By the name of their suite.
    removed: dict[str, list[Case]]
    not_tracked: list[Case]


def remove_from_matrix(
    cases: Sequence[Case], keyword: str, suites: Sequence[str], path: Path | None
) -> Removal:
    """With no cases, all that match the keyword. With no suites, from every suite."""
    if not (target := path or find_own_matrix()):
        raise UsageError(f"there is no {LOCAL_MATRIX} in this folder or above it")
    if not target.is_file():
        raise UsageError(f"cannot read {target}: there is no such file")
    root = root_of(target)
    wanted = distinct(case.seen_from(root) for case in cases)
    is_removed = _chooser(wanted, keyword)
    with lock_folder(target.resolve().parent):
        text = read_matrix_text(target)
        names = {name: name for name in parse_matrix(text, target).suites}
        chosen = [look_up("suite", name, names) for name in suites] or [*names]
        removed: dict[str, list[Case]] = {}
        replacements: dict[Keys, list[Entry]] = {}
        for suite, keys, entry in _entries(text, chosen):
            own = cases_of(entry, root)
            if found := [*filter(is_removed, own)]:
                removed.setdefault(suite, []).extend(found)
                is_whole = len(found) == len(own)
                replacements[keys] = [] if is_whole else without(entry, is_removed, root)
        if not removed:
            where = f"suite {', '.join(chosen)} of {target}" if suites else str(target)
            raise UsageError(_why_nothing(wanted, keyword, where))
        write_atomically(target, _edited(text, replacements, chosen, is_removed, target).encode())
    gone = {case for own in removed.values() for case in own}
    by_suite = {suite: distinct(own) for suite, own in removed.items()}
    return Removal(target, by_suite, [case for case in wanted if case not in gone])


def _chooser(wanted: Sequence[Case], keyword: str) -> IsRemoved:
    """A case that is given with a name goes only where it has that name."""
    names = {case: {label.name for label in case.labels if label.name} for case in wanted}

    def is_named(case: Case) -> bool:
        own = {label.name for label in case.labels}
        return case in names and (not names[case] or bool(names[case] & own))

    return lambda case: (not wanted or is_named(case)) and matches(case, keyword)


def _entries(text: str, suites: Collection[str]) -> Iterator[tuple[str, Keys, Entry]]:
    for name, suite in tomllib.loads(text).get("suites", {}).items():
        if name in suites:
            for keys, table in [((), suite), *_listed(suite, "groups")]:
                for own, entry in _listed(table, "cases"):
                    yield name, ("suites", name, *keys, *own), entry


def _listed(table: dict[str, Any], key: str) -> list[tuple[Keys, Any]]:
    """A single value stands for a list of one."""
    if isinstance(value := table.get(key, []), list):
        return [((key, index), each) for index, each in enumerate(value)]
    return [((key,), value)]


def _edited(
    text: str,
    replacements: dict[Keys, list[Entry]],
    suites: Collection[str],
    is_removed: IsRemoved,
    path: Path,
) -> str:
    def contents(source: str) -> set[tuple[str, Case, object]]:
        entries = _entries(source, suites)
        return {(name, x, x.labels) for name, _, y in entries for x in cases_of(y, root_of(path))}

    by_hand = UsageError(
        f"{path} is unchanged: its layout cannot be edited, so remove the case by hand"
    )
    try:
        edited = replace_entries(text, replacements)
    except TOMLKitError:
        raise by_hand from None
    parse_edited(edited, path)
    remaining = {each for each in contents(text) if not is_removed(each[1])}
    if contents(edited) != remaining or Counter(comments_in(text)) - Counter(comments_in(edited)):
        raise by_hand
    return edited


def _why_nothing(wanted: Sequence[Case], keyword: str, where: str) -> str:
    if not wanted:
        return f"nothing in {where} matches -k {keyword!r}"
    others = f", nor is any of the other {len(wanted) - 1}" * (len(wanted) > 1)
    words = f" with -k {keyword!r}" * bool(keyword)
    return f"{wanted[0].texts[0]}{words} is not in {where}{others}"
