"""A folder with a file for each run.

Nothing is shared between files and none is ever changed, so writers need no lock and branches
merge. A name ends in the run's digest, so a duplicate is known without reading any file.
"""

import datetime
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..matrix.identity import Identity
from ..results.file import Results
from .records import Record, digest_of, read_record, record_of
from .series import History, Run, Series

DEFAULT_FOLDER = Path("ukbench-history")
_IMPORTED = "imported"
_NAME = re.compile(r"(?:(?P<second>\d{6})Z-)?(?P<number>\d{6,})-(?:\w+-)?(?P<digest>\w+)\.json")

_Key = tuple[Identity, str, Literal["measured", "modelled"] | None]


def store_run(results: Results, folder: Path) -> tuple[Path, bool]:
    """Returns the run's file, and whether the run is new to the history."""
    record = record_of(results)
    day, second = _day_and_second(results.created)
    files, number = _listing(folder / day, second)
    digest = digest_of(record)
    if digest in files:
        return folder / day / files[digest], False
    file = folder / day / f"{second}Z-{number:06}-{digest}.json"
    _write(record, file)
    return file, True


def import_runs(runs: Sequence[tuple[str, Record]], folder: Path) -> int:
    """Takes undated runs, oldest first, each with a digest of its source. Counts the new ones."""
    seen: Counter[str] = Counter()
    digests = []
    # Without a commit, two runs of one file can be equal.
    for source, _ in runs:
        digests.append(digest_of((source, seen[source])))
        seen[source] += 1
    files, first = _listing(folder / _IMPORTED, None)
    # A run's neighbours depend on the file, so its name must too, or two branches could conflict.
    window = digest_of(digests)[:8]
    neighbours = [None, *digests, None]
    new = [place for place, digest in enumerate(digests) if digest not in files]
    for number, place in enumerate(new, first):
        record = msgspec.structs.replace(
            runs[place][1], follows=neighbours[place], precedes=neighbours[place + 2]
        )
        _write(record, folder / _IMPORTED / f"{number:06}-{window}-{digests[place]}.json")
    return len(new)


def load_history(folder: Path, warn: Callable[[str], None]) -> History:
    """A folder that does not exist yet is an empty history."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"the history {folder} is not a folder")
    runs: list[Run] = []
    columns: dict[_Key, dict[str, tuple[array[int], array[float]]]] = defaultdict(
        lambda: defaultdict(lambda: (array("q"), array("d")))
    )
    for place, record in enumerate(_records_in_order(folder, warn)):
        runs.append(Run(record.commit, record.created))
        for entry in record.rows:
            metrics = columns[entry.row, entry.machine, entry.timing]
            for metric, value in entry.metrics.items():
                places, values = metrics[metric]
                if not places or places[-1] != place:
                    places.append(place)
                    values.append(value)
    series = [
        Series(*key, metric, np.array(places, np.int64), np.array(values, np.float64))
        for key, metrics in columns.items()
        for metric, (places, values) in metrics.items()
    ]
    series.sort(key=lambda each: (each.row, each.machine, each.timing or "", each.metric))
    return History(runs, series)


def _day_and_second(created: str) -> tuple[str, str]:
    try:
        moment = datetime.datetime.fromisoformat(created)
        moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise UsageError(f"the run's `created` is not an ISO 8601 time: {created!r:.80}") from None
    return moment.date().isoformat(), f"{moment:%H%M%S}"


def _listing(folder: Path, second: str | None) -> tuple[dict[str, str], int]:
    """The names of one second's files by digest, and the number that sorts after them."""
    names = (_NAME.fullmatch(file.name) for file in folder.glob(f"{second or ''}*.json"))
    found = [name for name in names if name]
    last = max((int(name["number"]) for name in found), default=-1)
    return {name["digest"]: name.string for name in found}, last + 1


def _write(record: Record, file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create {file.parent}: {error.strerror}") from error
    write_atomically(file, msgspec.json.encode(record) + b"\n")


def _records_in_order(folder: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    """Runs without a date come first. Two branches may hold one run under two names."""
    files = sorted(
        # A file that is still being written has a hidden name.
        (x for x in folder.glob("*/*.json") if "." not in (x.name[0], x.parent.name[0])),
        # A day's folder starts with a digit, and a run in any other has no date.
        key=lambda file: (file.parent.name[0].isdigit(), file.parent.name, file.name),
    )
    imported = [file for file in files if file.parent.name == _IMPORTED]
    yield from _in_linked_order(list(_readable(imported, warn)))
    seen = set()
    for digest, record in _readable([x for x in files if x.parent.name != _IMPORTED], warn):
        if digest not in seen:
            seen.add(digest)
            yield record


def _readable(files: Sequence[Path], warn: Callable[[str], None]) -> Iterator[tuple[str, Record]]:
    for file in files:
        try:
            record = read_record(file)
        except UsageError as error:
            warn(f"{error}; skipped")
        else:
            yield file.stem.rpartition("-")[2], record


def _in_linked_order(found: Sequence[tuple[str, Record]]) -> Iterator[Record]:
    """The order of import, except that a run comes after every run that a file put before it."""
    records = dict(found)
    earlier = defaultdict(list)
    for digest, record in found:
        if record.follows:
            earlier[digest].append(record.follows)
        if record.precedes:
            earlier[record.precedes].append(digest)
    # Depth first, by hand: chains outgrow Python's stack, and graphlib refuses a cycle.
    visited = set()
    for start in list(records):
        stack = [start]
        while stack:
            visited.add(stack[-1])
            if not earlier[stack[-1]]:
                if (done := stack.pop()) in records:
                    yield records.pop(done)
            elif (before := earlier[stack[-1]].pop()) not in visited:
                stack.append(before)
