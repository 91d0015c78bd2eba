"""What a bisection has found so far. It is on disk, so that the same command resumes."""

import contextlib
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from ...core.errors import RowError, UsageError
from ...core.files import read_limited, write_atomically
from ...gate.findings import Change
from ...matrix.identity import Identity
from ...results.file import RESULTS_FILE, Results, load_results, write_results
from .building import Builder
from .search import Level

PROGRESS_FILE = "progress.json"
_MAX_BYTES = 64 << 20


class Quarry(Struct, frozen=True, kw_only=True):
    """The row that is followed, and how its two ends differ."""

    row: Identity
    # None if it broke.
    change: Change | None
    others: list[Identity] = []


class _Found(Struct, kw_only=True):
    quarry: Quarry | None = None
    # By commit.
    levels: dict[str, Level] = {}
    unbuilt: dict[str, str] = {}
    # By the digests of a binary and its runtime.
    binaries: dict[str, Level] = {}


class Progress:
    def __init__(self, folder: Path, builder: Builder) -> None:
        self._folder, self.builder = folder, builder
        self.found = _Found()
        with contextlib.suppress(UsageError, msgspec.DecodeError):
            self.found = msgspec.json.decode(
                read_limited(folder / PROGRESS_FILE, _MAX_BYTES), type=_Found
            )

    def save(self) -> None:
        write_atomically(self._folder / PROGRESS_FILE, msgspec.json.encode(self.found))

    def results_at(
        self, commit: str, only: Identity | None, calls: int | None = None, is_fresh: bool = False
    ) -> Results:
        """Raises RowError if the commit does not build."""
        folder = self._folder / "commits" / f"{commit}{'-again' * is_fresh}"
        if commit in self.found.unbuilt:
            raise RowError("unavailable", self.found.unbuilt[commit])
        if is_fresh or not (folder / RESULTS_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                write_results(self.builder.build(commit, only, calls, folder), folder)
            except RowError as error:
                self.found.unbuilt[commit] = error.message
                self.save()
                raise
        return load_results(folder)
