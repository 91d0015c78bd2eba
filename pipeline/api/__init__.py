"""The functions behind the command line, for use from Python. docs/api.md documents them.

Each keyword is named after the option of the function's command.
"""

from .bundling import bundle
from .comparing import compare, merge
from .compiling import compile_mlir
from .running import run
from .tracking import add_cases, init, list_jobs, remove_cases
from .tuning import tune

__all__ = [
    "add_cases",
    "bundle",
    "compare",
    "compile_mlir",
    "init",
    "list_jobs",
    "merge",
    "remove_cases",
    "run",
    "tune",
]
