"""A folder as a zip file that lists its own contents, so that damage cannot go unseen."""

import json
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import msgspec

from ...core.errors import UsageError
from ...core.files import digest_files

_CONTENTS = "contents.json"
# A zip file names its first member at byte 30.
SIGNATURE = rb"PK\x03\x04.{26}contents\.json"
# A matrix of 20,000 cases, or a model of some billions of weights, stays below these.
MAX_FILES = 4_000_000
MAX_BYTES = 64 << 30
_MAX_CONTENTS_BYTES = 1 << 30
# What zipfile raises for a damaged header, name, flag, method or stream.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


def pack(folder: Path, file: BinaryIO) -> None:
    digests = digest_files(folder, sorted(folder.rglob("*")))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(_CONTENTS, json.dumps(digests, indent=1))
        for name in digests:
            archive.write(folder / name, name)


def unpack(file: BinaryIO, name: str, folder: Path) -> None:
    """Unpack into an empty folder. It writes only plain files, and only below that folder."""
    try:
        with zipfile.ZipFile(file) as archive:
            _require_fit(archive, name, folder)
            listed = msgspec.json.decode(archive.read(_CONTENTS), type=dict[str, str])
            for member in listed:
                _extract(archive, member, name, folder)
    except KeyError as error:
        raise UsageError(f"{name} is damaged, or is no bundle: {error.args[0]}") from None
    except (*_DAMAGE, msgspec.DecodeError) as error:
        raise UsageError(f"{name} is damaged, or is no bundle: {error}") from None
    found = digest_files(folder, (folder / member for member in listed))
    if changed := [member for member, digest in listed.items() if found.get(member) != digest]:
        raise UsageError(f"{name} is damaged: its {changed[0]} is not the file that was packed")


def _require_fit(archive: zipfile.ZipFile, name: str, folder: Path) -> None:
    """zipfile reads no more of a member than its stated size."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    is_vast = len(members) > MAX_FILES or size > MAX_BYTES
    if is_vast or archive.getinfo(_CONTENTS).file_size > _MAX_CONTENTS_BYTES:
        raise UsageError(f"{name} is past the limit of {MAX_BYTES >> 30} GiB in {MAX_FILES} files")
    if size > shutil.disk_usage(folder).free:
        raise UsageError(f"{name} unpacks to {size} bytes, and {folder.parent} has less room")


def _extract(archive: zipfile.ZipFile, member: str, name: str, folder: Path) -> None:
    path = below(folder, member, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, path.open("xb") as target:
        shutil.copyfileobj(source, target)
    if path.suffix == ".sh":
        path.chmod(0o755)


def below(folder: Path, relative: str, name: str) -> Path:
    path = PurePosixPath(relative)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UsageError(f"{name} is refused: it names {relative!r}, which is outside its folder")
    return folder / path
