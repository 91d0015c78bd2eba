"""The folder that a run writes to."""

import contextlib
import datetime
import itertools
from collections.abc import Iterator
from pathlib import Path

from .errors import UsageError
from .locks import lock_folder
from .results import FILE_NAME

DEFAULT_ROOT = Path("ukbench-results")


def new_default_folder() -> Path:
    """Named by the time, so that no run replaces another's results."""
    stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    for name in itertools.chain([stamp], (f"{stamp}-{n}" for n in itertools.count(2))):
        with contextlib.suppress(FileExistsError):
            (DEFAULT_ROOT / name).mkdir(parents=True)
            break
    with lock_folder(DEFAULT_ROOT):
        latest = DEFAULT_ROOT / "latest"
        latest.unlink(missing_ok=True)
        latest.symlink_to(name)
    return DEFAULT_ROOT / name


@contextlib.contextmanager
def claim_folder(out: Path | None) -> Iterator[Path]:
    def refuse() -> None:
        raise UsageError(f"another run is writing to {out}; choose another --out")

    with contextlib.ExitStack() as stack:
        try:
            folder = out or new_default_folder()
            (folder / "rows").mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_folder(folder, on_wait=refuse))
            # Its rows' folders are about to be replaced, so it must not pass for this run's.
            if (folder / FILE_NAME).exists():
                (folder / FILE_NAME).replace(folder / "results.previous.json")
        except OSError as error:
            raise UsageError(f"cannot write to {out or DEFAULT_ROOT}: {error.strerror}") from None
        yield folder
