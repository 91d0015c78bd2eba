"""The contents of one run's file. docs/history.md documents each field."""

import hashlib
import math
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ..core.errors import UsageError
from ..core.files import decode_stored, read_limited
from ..matrix.identity import Identity, identity_of, machine_class, metrics_of
from ..results.file import Results
from ..results.rows import CORE_SHARE, RECONFIGURE

FORMAT = 1
TIMES = ("time_us", "host_total_us", RECONFIGURE)
# Those that have noise, if they are measured.
NOISY = (*TIMES, CORE_SHARE)
_MAX_BYTES = 256 << 20


class Entry(Struct, frozen=True, kw_only=True):
    row: Identity
    machine: str
    timing: Literal["measured", "modelled"] | None
    metrics: dict[str, float]


class Record(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    commit: str | None
    created: str = ""
    # An imported run has no date, so it names its neighbours in the file that it came from.
    follows: str | None = None
    precedes: str | None = None
    rows: list[Entry]


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def record_of(results: Results) -> Record:
    """A row that failed is left out, so that it is a gap. An edited tree has its own series."""
    tree = "edited tree" if results.edited_files else ""
    entries = []
    for row in results.rows:
        metrics = {
            name: float(value)
            for name, value in metrics_of(row).items()
            if math.isfinite(value) and (value > 0 or name not in NOISY)
        }
        if metrics and row.status in ("ok", "compiled"):
            machine = ", ".join(filter(None, [machine_class(results, row), tree]))
            entries.append(
                Entry(row=identity_of(row), machine=machine, timing=row.timing, metrics=metrics)
            )
    return Record(commit=results.revision, created=results.created, rows=entries)


def read_record(file: Path) -> Record:
    content = read_limited(file, _MAX_BYTES)
    try:
        record = decode_stored(content, Record, FORMAT, file)
        for config in {entry.row.config_json for entry in record.rows}:
            msgspec.json.decode(config, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{file} is damaged: {error}") from None
    for entry in record.rows:
        if any(entry.metrics.get(name, 1) <= 0 for name in NOISY):
            raise UsageError(f"{file} is damaged: a time of {entry.row} is not above 0")
    return record
