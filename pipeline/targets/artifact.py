"""What compiling leaves behind: a folder of files, and a record of what they hold."""

from typing import Literal

from msgspec import Struct

from ..results.rows import Build, CheckLevel, Estimate, LowerBound, Rewrite, Usage
from ..workloads.base import Arithmetic

# The files in every artifact's folder. The script rebuilds the binary as REBUILT_BINARY.
SOURCE_FILE = "source.mlir"
BINARY_FILE = "module.vmfb"
LOG_FILE = "compile.log"
BUILD_SCRIPT = "build.sh"
REBUILT_BINARY = "rebuilt.vmfb"


class Artifact(Struct, frozen=True, kw_only=True):
    build: Build
    # Read from the compiled output, the one that does the arithmetic first.
    ukernels_used: list[str]
    ukernel_kind: Literal["tuned", "fallback"] | None
    # What the rewrite left to the compiler, and why.
    note: str = ""
    rewrite: Rewrite | None = None
    # If our kernels have dynamic sizes: the sizes after which another kernel takes over.
    switches: list[int] | None = None
    # What a check of it proves, where that is not the same for all of its target's.
    checked: CheckLevel | None = None
    arithmetic: Arithmetic = "ieee"
    plan: list[dict[str, str | int]] = []
    resources: dict[str, Usage] = {}
    counts: dict[str, int] = {}
    lower_bound: LowerBound | None = None
    estimate: Estimate | None = None
    # How many times a timed call repeats the case's arithmetic.
    replication: int = 1
    # Of the one core that it runs on.
    core_peak_gflops: float | None = None
    # Whether what is timed is the device's reconfiguration.
    is_reconfiguration: bool = False
