"""Compile MLIR workloads with and without ukernels, check them, and time them on IREE."""

import importlib
from typing import TYPE_CHECKING

# The public names, by the module that has them. Each is imported on first use, because every
# child process imports this package and needs little of it.
_HOMES = {
    "core.errors": ("RowError", "UsageError"),
    "results.file": ("Results", "load_results"),
    "results.rows": ("Row", "Speedup"),
    "results.speedups": ("speedup",),
    "workloads.cases": ("Case", "parse_case"),
    "targets.artifact": ("Artifact",),
    "matrix.adding": ("Addition",),
    "runner.running": ("Interrupted",),
    "gate.findings": ("Comparison",),
    "tuning.searching": ("Tuned",),
    "api.tracking": ("ListedJob", "add_cases", "init", "list_jobs", "remove_cases"),
    "matrix.removing": ("Removal",),
    "matrix.starting": ("Setup",),
    "diagnose.explain.evidence": ("Explanation",),
    "diagnose.shrink.shrinking": ("Shrunk",),
    "diagnose.bisect.bisecting": ("Bisection",),
    "api": (
        "bisect",
        "bundle",
        "compare",
        "compile_mlir",
        "explain",
        "merge",
        "run",
        "shrink",
        "tune",
    ),
}

if TYPE_CHECKING:
    from .api import (
        add_cases,
        bisect,
        bundle,
        compare,
        compile_mlir,
        explain,
        list_jobs,
        merge,
        run,
        shrink,
        tune,
    )
    from .api.tracking import ListedJob, init, remove_cases
    from .core.errors import RowError, UsageError
    from .diagnose.bisect.bisecting import Bisection
    from .diagnose.explain.evidence import Explanation
    from .diagnose.shrink.shrinking import Shrunk
    from .gate.findings import Comparison
    from .matrix.adding import Addition
    from .matrix.removing import Removal
    from .matrix.starting import Setup
    from .results.file import Results, load_results
    from .results.rows import Row, Speedup
    from .results.speedups import speedup
    from .runner.running import Interrupted
    from .targets.artifact import Artifact
    from .tuning.searching import Tuned
    from .workloads.cases import Case, parse_case
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f".{home}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Addition",
    "Artifact",
    "Bisection",
    "Case",
    "Comparison",
    "Explanation",
    "Interrupted",
    "ListedJob",
    "Removal",
    "Results",
    "Row",
    "RowError",
    "Setup",
    "Shrunk",
    "Speedup",
    "Tuned",
    "UsageError",
    "add_cases",
    "bisect",
    "bundle",
    "compare",
    "compile_mlir",
    "explain",
    "init",
    "list_jobs",
    "load_results",
    "merge",
    "parse_case",
    "remove_cases",
    "run",
    "shrink",
    "speedup",
    "tune",
]
