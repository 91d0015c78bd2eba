"""The part of a target that turns MLIR into a binary."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import RowError
from ..core.parameters import Values
from ..core.variants import Variant
from ..ir.sources import Source, SourceModule
from ..toolchain.context import Context
from ..workloads import Workload
from .artifact import Artifact
from .tunable import Tunable


@dataclass(frozen=True)
class CompileRequest:
    source: Source
    variant: Variant
    runtime: str
    # Every option of the target, with the defaults filled in.
    config: Values
    # Empty, for the compiler to fill.
    folder: Path


class Compiler(ABC):
    @abstractmethod
    def compile(self, request: CompileRequest, context: Context) -> Artifact:
        """A RowError leaves the folder empty, or with the log and the build script."""

    def module_for(self, workload: Workload, form: str | None) -> SourceModule:
        """Override this if the compiler cannot take the workload's own MLIR."""
        signature, text = workload.signature, workload.mlir(form).encode()
        return SourceModule(Source(text, workload=workload, keeps_f64=signature.has_f64), signature)

    def build_key(self, context: Context) -> str:
        """What a build takes from this machine. Machines with one key make the same binaries."""
        return ""

    def tunable_kernels(self, source: Source, config: Values, context: Context) -> list[Tunable]:
        """One for each problem in the module, with its default parameters."""
        raise RowError("unsupported", "the target has no kernel parameters to tune")
