"""What a user can set for a whole run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..core.errors import UsageError

CACHES = ("warm", "cold")
# Far above any real use; they bound the size of the results and the time to refuse a typo.
_MAX_COUNT = 1_000_000
_MAX_SECONDS = 7 * 24 * 3600


def require_seconds(option: str, value: float) -> None:
    if math.isnan(value) or not 0 < value <= _MAX_SECONDS:
        raise UsageError(f"{option} must be above 0 and at most {_MAX_SECONDS} seconds")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the command-line option of the same name. None lets ukbench choose."""

    baselines: bool = False
    check_only: bool = False
    compile_only: bool = False
    threads: int | None = None
    seed: int = 0
    check_runs: int | None = None
    flakes: int | None = None
    budget: float = 0.4
    loads: int | None = None
    warmup: int | None = None
    loops: int | None = None
    timeout: float = 120.0
    iree_dir: Path | str | None = None
    peano_dir: Path | str | None = None
    vitis_dir: Path | str | None = None
    cache_dir: Path | str | None = None
    rebuild: bool = False
    cache: str | None = None
    roofline: bool = True
    dispatches: bool | None = None
    tuning: bool = True

    def allowing(self, timeouts: float) -> Self:
        """These settings with a longer timeout, for a case that is known to be slow."""
        return replace(self, timeout=min(self.timeout * timeouts, _MAX_SECONDS))

    def __post_init__(self) -> None:
        if self.check_only and self.compile_only:
            raise UsageError("--check-only and --compile-only exclude each other")
        if self.flakes and self.compile_only:
            raise UsageError("--flakes and --compile-only exclude each other")
        lowest = {"check_runs": 2, "flakes": 2, "loads": 1, "warmup": 0, "loops": 1}
        for name, low in lowest.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= _MAX_COUNT:
                option = name.replace("_", "-")
                raise UsageError(f"--{option} must be from {low} to {_MAX_COUNT}, not {value}")
        for name in ("budget", "timeout"):
            require_seconds(f"--{name}", getattr(self, name))
        if self.cache not in (*CACHES, None):
            raise UsageError(f"--cache must be {' or '.join(CACHES)}, not {self.cache!r}")
        if not 0 <= self.seed < 2**63:
            raise UsageError(f"--seed must be from 0 to 2^63 - 1, not {self.seed}")
