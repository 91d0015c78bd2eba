"""Compile MLIR workloads with and without ukernels, check them, and time them on IREE."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import add_cases, bundle, compare, compile_mlir, list_jobs, merge, run, tune
    from .cases import Case, parse_case
    from .errors import RowError, UsageError
    from .pairing import speedup
    from .results import Results, Row, load_results
    from .runner import Interrupted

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
        for home in ("errors", "results", "cases", "pairing", "runner", "api"):
            module = importlib.import_module(f".{home}", __name__)
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
