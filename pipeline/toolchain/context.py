"""What the stages of one run share."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UsageError
from ..process.host import choose_cpus
from ..process.processes import Processes
from .cache import Cache, default_cache_folder
from .iree import Toolchain, bundled_toolchain, find_toolchain
from .settings import Settings

Report = Callable[[str], None]


@dataclass(frozen=True)
class Context:
    settings: Settings
    toolchain: Toolchain
    cache: Cache
    processes: Processes
    # One for each thread.
    cpus: tuple[int, ...]
    report: Report
    # Whether what is only compiled here will be checked and timed on another machine.
    is_bundling: bool = False

    def require_compiler(self) -> None:
        if not self.toolchain.compiles:
            raise UsageError(
                "iree-base-compiler is not installed, so this machine can only run bundles"
            )


@contextlib.contextmanager
def open_context(settings: Settings, report: Report | None = None) -> Iterator[Context]:
    with contextlib.closing(Processes()) as processes:
        iree_dir = settings.iree_dir
        yield Context(
            settings,
            find_toolchain(Path(iree_dir), processes) if iree_dir else bundled_toolchain(),
            Cache(Path(settings.cache_dir or default_cache_folder()), settings.rebuild),
            processes,
            choose_cpus(settings.threads),
            report or (lambda _: None),
        )
