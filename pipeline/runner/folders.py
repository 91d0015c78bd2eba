"""The folder that a run writes to. No run deletes what an earlier one left."""

import contextlib
import datetime
import itertools
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..matrix.jobs import ROWS
from ..process.locks import lock_folder
from ..results.file import COMPARISON_FILE, RESULTS_FILE
from ..toolchain.context import Report

DEFAULT_ROOT = Path("ukbench-results")
_LATEST = "latest"
# The results of the commit that --base-ref names.
BASE_FOLDER = "base-ref"
REPORT_FILES = ("report.html", "report.md", "report.csv", "report.xml")
_DERIVED = (BASE_FOLDER, COMPARISON_FILE, *REPORT_FILES)


@contextlib.contextmanager
def claim_folder(
    out: Path | None,
    report: Report,
    inputs: Sequence[Path],
    also: Iterable[str] = (),
    resume: bool = False,
) -> Iterator[Path]:
    """`inputs` must stay where they are. `also` names further files that the run may write."""

    def refuse() -> None:
        raise UsageError(f"another run is writing to {out}; choose another --out")

    names = (*(() if resume else (RESULTS_FILE, ROWS)), *_DERIVED, *also)
    require_unmoved(inputs, out, names)
    with contextlib.ExitStack() as stack:
        try:
            folder = out or _new_folder(DEFAULT_ROOT, _time_stamps())
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_folder(folder, on_wait=refuse))
            _set_aside(folder, names, report)
        except OSError as error:
            raise UsageError(f"cannot write to {out or DEFAULT_ROOT}: {error.strerror}") from None
        if out is None or (resume and out.parent == DEFAULT_ROOT and out.name != _LATEST):
            stack.callback(_mark_latest, folder, report)
        yield folder


def require_unmoved(
    inputs: Sequence[Path], out: Path | None, names: Iterable[str] = (RESULTS_FILE, ROWS)
) -> None:
    """A run moves these names aside, and would then find its input gone."""
    places = [out.resolve() / name for name in names] if out else []
    for path in inputs:
        if any(path.resolve().is_relative_to(place) for place in places):
            raise UsageError(f"the output would overwrite or move {path}; choose another --out")


def newest_folder() -> Path:
    """The newest run's folder. `latest` would not do: a killed run never updates it."""
    folders = [path for path in DEFAULT_ROOT.glob("[0-9]*") if path.is_dir()]
    if not folders:
        raise UsageError(f"there is no run in {DEFAULT_ROOT} to resume; name one with --out")
    return max(folders, key=lambda path: [*map(int, re.findall("[0-9]+", path.name))])


def _time_stamps() -> Iterator[str]:
    stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    return itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))


def _new_folder(parent: Path, names: Iterable[str]) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for name in names:
        with contextlib.suppress(FileExistsError):
            (parent / name).mkdir()
            break
    return parent / name


def _set_aside(folder: Path, names: Iterable[str], report: Report) -> None:
    """Users edit kernels in a row's folder, so the rows move with their results."""
    if found := [name for name in names if os.path.lexists(folder / name)]:
        earlier = _new_folder(folder / "earlier", map(str, itertools.count(1)))
        for name in found:
            (folder / name).rename(earlier / name)
        what = "run" if {*found} & {RESULTS_FILE, ROWS} else "reports"
        report(f"moved the earlier {what} to {earlier}")


def _mark_latest(folder: Path, report: Report) -> None:
    """The link is a convenience, so the run does not fail for want of it."""
    latest = folder.with_name(_LATEST)
    if not (folder / RESULTS_FILE).exists():
        return
    if latest.exists() and not latest.is_symlink():
        report(f"warning: {latest} is not a link, so it stays as it is; this run is in {folder}")
        return
    # Renaming is atomic, so two runs that finish together need no lock.
    link = folder.with_name(f".{_LATEST}-{uuid.uuid4().hex}")
    try:
        link.symlink_to(folder.name)
        link.replace(latest)
    except OSError as error:
        report(f"warning: {latest} cannot point to {folder}: {error.strerror}")
    finally:
        link.unlink(missing_ok=True)
