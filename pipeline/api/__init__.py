"""The functions behind the command line, for use from Python. docs/api.md documents them.

Each keyword is named after the option of the function's command.
"""

from .bisecting import bisect
from .bundling import bundle
from .comparing import compare, merge
from .compiling import compile_mlir
from .explaining import explain
from .running import run
from .shrinking import shrink
from .tracking import add_cases, init, list_jobs, remove_cases
from .tuning import tune

__all__ = [
    "add_cases",
    "bisect",
    "bundle",
    "compare",
    "compile_mlir",
    "explain",
    "init",
    "list_jobs",
    "merge",
    "remove_cases",
    "run",
    "shrink",
    "tune",
]
