"""Keeps what `explain` measured beside the results, for their report."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...core.errors import UsageError
from ...core.files import read_limited
from ...core.ownership import write_own
from ...gate.retiming import Side
from ...matrix.identity import Identity, identity_of
from ...results.file import Results
from .describing import describe
from .evidence import Explanation
from .gathering import read_evidence

_FILE = "explanations.json"
_MAX_BYTES = 1 << 30
# When the run began, which ties the file to it, and the explanations.
_Kept = tuple[str, list[Explanation]]


def _kept(results: Results) -> dict[Identity, Explanation]:
    """They can be made again, so a file that does not fit is as none."""
    with contextlib.suppress(UsageError, msgspec.DecodeError):
        content = read_limited(Path(results.folder or "", _FILE), _MAX_BYTES)
        created, explanations = msgspec.json.decode(content, type=_Kept)
        return {each.row: each for each in explanations if created == results.created}
    return {}


def keep_explanations(results: Results, explanations: Iterable[Explanation]) -> None:
    merged = _kept(results) | {each.row: each for each in explanations}
    content = msgspec.json.encode((results.created, [*merged.values()]))
    write_own(Path(results.folder or "", _FILE), content)


def explanations_of(results: Results) -> dict[Identity, Explanation]:
    """Runs nothing. A row that `explain` has not seen is explained from its files."""
    kept = _kept(results)
    return {
        identity_of(row): kept.get(identity_of(row))
        or describe(row, read_evidence(Side.of(results, row)))
        for row in results.rows
        if row.status in ("ok", "compiled")
    }
