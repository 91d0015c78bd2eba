"""The parameters that won on this machine. docs/tuning.md documents the file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import filelock
import msgspec
import platformdirs
from msgspec import Struct

from ..core.errors import UsageError
from ..core.files import decode_stored, read_limited
from ..core.ownership import write_own
from ..core.variants import KernelParameters
from ..process.host import cpu_identity
from ..results.rows import Speedup

FORMAT = 1
# Some 100,000 choices.
_MAX_BYTES = 64 << 20


class Tuning(Struct, frozen=True, kw_only=True):
    # The work of one kernel, in whatever module it stands.
    problem: str
    family: str
    threads: int
    parameters: KernelParameters
    # The case that it was confirmed on, against the defaults.
    case: str = ""
    speedup: Speedup | None = None
    created: str = ""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.problem, self.family, self.threads


class _File(Struct):
    format: int
    cpu: str
    choices: list[Tuning]


def tuning_file() -> Path:
    """Named for the CPU's model, so that machines can share a folder."""
    folder = (
        os.environ.get("UKBENCH_TUNING_DIR") or platformdirs.user_data_path("ukbench") / "tuning"
    )
    return Path(folder, re.sub(r"\W+", "-", cpu_identity()[0]).strip("-").lower() + ".json")


def load_tunings() -> tuple[Tuning, ...]:
    if not (path := tuning_file()).exists():
        return ()
    try:
        return tuple(decode_stored(read_limited(path, _MAX_BYTES), _File, FORMAT, path).choices)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is no tuning file: {error}. Mend or delete it") from None


def update_tunings(added: Iterable[Tuning] = (), dropped: Iterable[Tuning] = ()) -> None:
    path = tuning_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        gone = {each.key for each in dropped}
        choices = {each.key: each for each in (*load_tunings(), *added) if each.key not in gone}
        content = msgspec.json.encode(_File(FORMAT, cpu_identity()[0], list(choices.values())))
        write_own(path, msgspec.json.format(content, indent=1))
