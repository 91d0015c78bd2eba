"""Compile MLIR workloads with and without ukernels, check them, and time them on IREE."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import add_cases, bundle, compare, compile_mlir, list_jobs, merge, run, tune
    from .core.errors import RowError, UsageError
    from .results.file import Results, load_results
    from .results.rows import Row
    from .results.speedups import speedup
    from .runner.running import Interrupted
    from .workloads.cases import Case, parse_case

__all__ = [
    "Case",
    "Interrupted",
    "Results",
    "Row",
    "RowError",
    "UsageError",
    "add_cases",
    "bundle",
    "compare",
    "compile_mlir",
    "list_jobs",
    "load_results",
    "merge",
    "parse_case",
    "run",
    "speedup",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Import on first use: every child process imports this package, and needs little of it."""
    if name in __all__:
        for home in (
            "core.errors",
            "results.rows",
            "workloads.cases",
            "results.speedups",
            "runner.running",
            "api",
        ):
            module = importlib.import_module(f".{home}", __name__)
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
