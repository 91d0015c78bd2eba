"""A store of build folders, keyed by everything that went into them, that runs can share."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from ..core.files import digest_files

_MANIFEST = "manifest.json"


def default_cache_folder() -> Path:
    return Path(os.environ.get("UKBENCH_CACHE_DIR") or platformdirs.user_cache_dir("ukbench"))


class Cache:
    def __init__(self, folder: Path, rebuild: bool = False) -> None:
        self.folder = folder
        self._rebuild = rebuild

    def fill(self, target: Path, inputs: object, build: Callable[[], None]) -> bool:
        """Fill the empty folder `target` from the cache, or else by `build`. True means a hit.

        A build that raises is not kept, since it may have failed for lack of memory or time.
        """
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        entry = self.folder / key[:32]
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            if not self._rebuild and _is_whole(entry, key):
                skip = shutil.ignore_patterns(_MANIFEST)
                shutil.copytree(entry, target, ignore=skip, dirs_exist_ok=True)
                return True
            build()
            shutil.rmtree(entry, ignore_errors=True)
            entry.unlink(missing_ok=True)
            shutil.copytree(target, entry)
            (entry / _MANIFEST).write_bytes(_manifest(entry, key))
        return False


def _manifest(entry: Path, key: str) -> bytes:
    files = digest_files(entry, (path for path in entry.rglob("*") if path.name != _MANIFEST))
    return json.dumps({"key": key, "files": files}, sort_keys=True).encode()


def _is_whole(entry: Path, key: str) -> bool:
    try:
        return (entry / _MANIFEST).read_bytes() == _manifest(entry, key)
    except OSError:
        return False
