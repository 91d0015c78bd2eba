"""Keeps runs on one machine from disturbing each other's timings."""

import contextlib
import fcntl
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path


@contextlib.contextmanager
def lock_folder(
    folder: Path, exclusive: bool = True, on_wait: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """For locks that filelock cannot take: shared ones, and those in folders that are not ours.

    Locking a folder needs no write access and leaves no file behind. `on_wait` may raise.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _shared_folder(name: str) -> Path:
    # Not TMPDIR or the cache: those differ between the users and jobs of one machine.
    folder = Path(os.environ.get("UKBENCH_LOCK_DIR", "/tmp"), f"ukbench-{name}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o755)
    return folder


def hold_device(name: str, report: Callable[[str], None]) -> AbstractContextManager[None]:
    """Take it before the host, so that two runs never wait for each other."""
    announce = functools.partial(report, f"waiting for another run to release the {name}")
    return lock_folder(_shared_folder(f"{name.lower()}.lock"), on_wait=announce)


@contextlib.contextmanager
def hold_host(report: Callable[[str], None], exclusive: bool = False) -> Iterator[None]:
    """Timing holds the host's CPU alone. Compiling and checking share it with each other."""
    queue, lock = _shared_folder("cpu.queue"), _shared_folder("cpu.lock")

    @functools.cache
    def announce() -> None:
        report("waiting for another run to release the CPU")

    with contextlib.ExitStack() as held:
        # Passing through the queue keeps a stream of compilers from starving a timing.
        with lock_folder(queue, on_wait=announce):
            held.enter_context(lock_folder(lock, exclusive, announce))
        yield


@contextlib.contextmanager
def lock_name(path: Path, wait: bool = True) -> Iterator[bool]:
    """A lock whose file is removed with it, so that none pile up. Yields whether it is held."""
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                break
            # Whoever held it before has removed that file, and another may be in its place.
            if not _is_at(file.fileno(), path):
                continue
            try:
                yield True
            finally:
                path.unlink(missing_ok=True)
            return
    yield False


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
