"""A store of build folders, keyed by everything that went into them, that runs can share."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs

from ..core.errors import UsageError
from ..core.files import digest_files
from ..core.ownership import set_aside
from ..core.parameters import byte_count
from ..process.locks import lock_name

DEFAULT_LIMIT_BYTES = 5 << 30
_MANIFEST = "manifest.json"
# A running total, so that only a run which overfills the cache has to look at every entry.
_TOTAL = ".ukbench-bytes"
_ENTRY = re.compile(r"[0-9a-f]{32}")
# An entry has this suffix while it is written or deleted, so no half of one has an entry's name.
_PARTIAL = ".ukbench-partial"
# Trimming to below the limit leaves room for many builds before the next look.
_TRIMMED_SHARE = 0.8


def default_cache_folder() -> Path:
    return Path(os.environ.get("UKBENCH_CACHE_DIR") or platformdirs.user_cache_dir("ukbench"))


def cache_limit() -> int:
    given = os.environ.get("UKBENCH_CACHE_SIZE")
    try:
        return byte_count(given) if given else DEFAULT_LIMIT_BYTES
    except UsageError as error:
        raise UsageError(f"UKBENCH_CACHE_SIZE={given:.80}: {error}") from None


class Cache:
    def __init__(self, folder: Path, rebuild: bool = False) -> None:
        self.folder, self.limit_bytes = folder, cache_limit()
        self._rebuild = rebuild

    def fill(self, target: Path, inputs: object, build: Callable[[], None]) -> bool:
        """Fill the empty folder `target` from the cache, or else by `build`. True means a hit.

        A build that raises is not kept, since it may have failed for lack of memory or time.
        """
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        entry, added = self.folder / key[:32], 0
        self.folder.mkdir(parents=True, exist_ok=True)
        with lock_name(entry.with_suffix(".lock")):
            if is_hit := not self._rebuild and _is_whole(entry):
                skip = shutil.ignore_patterns(_MANIFEST)
                shutil.copytree(entry, target, ignore=skip, dirs_exist_ok=True)
                # Another user's entry only ages sooner.
                with contextlib.suppress(OSError):
                    os.utime(entry / _MANIFEST)
            else:
                build()
                # One that would push out everything else is not worth keeping.
                if _size(target) <= _TRIMMED_SHARE * self.limit_bytes:
                    added = _store(target, entry, key)
        self._account(added)
        return is_hit

    def _account(self, added: int) -> None:
        """The total errs upwards, as when entries are deleted by hand, until the next trimming."""
        file = self.folder / _TOTAL
        with lock_name(self.folder / f"{_TOTAL}.lock"):
            known = file.read_bytes() if file.exists() else b""
            total = int(known) + added if known.isdigit() else None
            if total is None or total > self.limit_bytes:
                total = self._trim()
            if known != (text := str(total).encode()):
                file.unlink(missing_ok=True)
                file.write_bytes(text)

    def _trim(self) -> int:
        """Drop what was used least recently, and return the size of the rest."""
        entries = []
        for path in [*self.folder.iterdir()]:
            # Another run may be replacing it.
            with contextlib.suppress(OSError):
                if path.suffix == _PARTIAL:
                    _remove_unless_held(path, lambda _: True)
                elif _ENTRY.fullmatch(path.name):
                    entries.append(((path / _MANIFEST).stat().st_mtime_ns, path, _size(path)))
        total = sum(size for _, _, size in entries)
        goal = _TRIMMED_SHARE * self.limit_bytes if total > self.limit_bytes else total
        for _, entry, size in sorted(entries):
            if total <= goal:
                break
            with contextlib.suppress(OSError):
                total -= size * _remove_unless_held(entry, _is_whole)
        return total


def _store(built: Path, entry: Path, key: str) -> int:
    if _is_whole(entry):
        _remove(entry)
    elif os.path.lexists(entry):
        # Damage cannot be told from a user's edit.
        set_aside(entry)
    partial = entry.with_suffix(_PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(built, partial)
    (partial / _MANIFEST).write_bytes(_manifest(partial, key))
    return _size(partial.rename(entry))


def _remove_unless_held(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Returns whether the cache is rid of it: it is gone, or it is now the user's."""
    with lock_name(path.with_suffix(".lock"), wait=False) as is_held:
        if is_held and is_ours(path):
            _remove(path)
        return is_held


def _remove(path: Path) -> None:
    if path.suffix != _PARTIAL:
        shutil.rmtree(path.with_suffix(_PARTIAL), ignore_errors=True)
    shutil.rmtree(path.rename(path.with_suffix(_PARTIAL)))


def _size(folder: Path) -> int:
    """Its room on the disk, where even a small file takes a block."""
    stats = (path.lstat() for path in (folder, *folder.rglob("*")))
    return sum(max(stat.st_size, 512 * stat.st_blocks) for stat in stats)


def _manifest(entry: Path, key: str) -> bytes:
    files = digest_files(entry, (path for path in entry.rglob("*") if path != entry / _MANIFEST))
    return json.dumps({"key": key, "files": files}, sort_keys=True).encode()


def _is_whole(entry: Path) -> bool:
    """Whether it holds just what was stored."""
    try:
        stored = (entry / _MANIFEST).read_bytes()
        key = str(json.loads(stored)["key"])
        return not entry.is_symlink() and key[:32] == entry.name and stored == _manifest(entry, key)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False
