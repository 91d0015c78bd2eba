"""results.json: the rows of a run, and where they were made. docs/results.md documents it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..core.errors import UsageError
from ..core.files import decode_stored, read_limited
from ..core.ownership import write_own
from .columns import label
from .rows import FAILURES, Row

FORMAT = 1
RESULTS_FILE = "results.json"
# The gate writes this beside the results that it judged.
COMPARISON_FILE = "comparison.json"
DIRTY = "-dirty"
_MAX_BYTES = 2 << 30


class Results(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    created: str
    # False while the run is under way, and if it was interrupted.
    complete: bool
    commit: str | None
    # The tracked files that differed from the commit, each with a digest.
    edited_files: dict[str, str] = {}
    machine: dict[str, Any]
    tools: dict[str, str]
    settings: dict[str, Any]
    # The folder of IREE's runtime, and an id that tells it from other builds.
    runtime: dict[str, str]
    # What was selected.
    matrix: str | None
    suites: list[str]
    shard: str | None
    # Of a shard: what was dealt out over all of them, by aspect.
    sharded: dict[str, list[str]] = {}
    # What the speed-ups are over, if not `off`. An empty value is an option's default.
    over: dict[str, str] = {}
    # If --base-ref made it: that option, and what a reader of the comparison should know.
    base_ref: str | None = None
    notes: list[str] = []
    # Where the results were written or read from. Not stored: the folder may be moved.
    folder: str | None = None
    rows: list[Row]

    @property
    def revision(self) -> str | None:
        """The commit, marked as `git describe --dirty` marks it."""
        return f"{self.commit}{DIRTY}" if self.edited_files else self.commit

    @property
    def over_name(self) -> str:
        return label(self.over, self.over) or "off"

    def cpu_of(self, rows: Sequence[Row]) -> str | None:
        """The CPUs that ran these rows. On a cluster, `machine` describes only the client."""
        ran = [row for row in rows if row.checked] or rows
        machines = [row.machine or self.machine for row in ran] or [self.machine]
        return "; ".join(dict.fromkeys(x["cpu"] for x in machines if x.get("cpu"))) or None

    def exit_status(self, require_targets: bool = False) -> int:
        """0 all well; 1 a row failed, or a known failure passed; 2 nothing ran."""
        statuses = {row.status for row in self.rows}
        if statuses.intersection(FAILURES) or any(row.unexpected_pass for row in self.rows):
            return 1
        # There may be more shards than cases.
        if self.shard and self.complete and not self.rows:
            return 0
        if not statuses & {"ok", "compiled"} or (require_targets and "unavailable" in statuses):
            return 2
        return 0


def write_results(results: Results, folder: Path) -> None:
    fields = {name: x for name, x in msgspec.structs.asdict(results).items() if name != "folder"}
    write_own(folder / RESULTS_FILE, msgspec.json.format(msgspec.json.encode(fields), indent=1))


def load_results(path: Path | str) -> Results:
    """Read a results folder, or its results.json."""
    file = Path(path) / RESULTS_FILE if Path(path).is_dir() else Path(path)
    try:
        results = decode_stored(read_limited(file, _MAX_BYTES), Results, FORMAT, file)
        return msgspec.structs.replace(results, folder=str(file.parent))
    except msgspec.DecodeError as error:
        raise UsageError(f"{file} is not a results file: {error}") from None
