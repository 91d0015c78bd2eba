"""What every target provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from ..context import Context
from ..errors import look_up
from ..executors import Executor
from ..forms import FORM
from ..parameters import Parameter, Values, choice, parse_values
from ..results import Build
from ..sources import Source
from ..tensors import Signature
from ..workloads import Baseline

VARIANTS = ("off", "builtin", "custom")
# Commands are recorded once and replayed, or recorded at each call.
RUNTIMES = PREBUILT, STREAMED = ("prebuilt", "streamed")
# The files in every artifact's folder. The script rebuilds the binary as REBUILT_BINARY.
SOURCE_FILE = "source.mlir"
BINARY_FILE = "module.vmfb"
LOG_FILE = "compile.log"
BUILD_SCRIPT = "build.sh"
REBUILT_BINARY = "rebuilt.vmfb"


def parse_variant(name: object) -> str:
    aliases = {"none": "off", "all": "builtin"}
    return look_up("variant", name, {each: each for each in (*VARIANTS, "on")}, aliases)


def parse_runtime(name: object) -> str:
    return choice("runtime", RUNTIMES)(name)


class Artifact(Struct, frozen=True, kw_only=True):
    build: Build
    # Read from the compiled output, the one that does the arithmetic first.
    ukernels_used: list[str]
    ukernel_kind: Literal["tuned", "fallback"] | None
    # What the rewrite left to the compiler, and why.
    note: str = ""


class Target(ABC):
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    variants: ClassVar[tuple[str, ...]] = VARIANTS
    runtimes: ClassVar[tuple[str, ...]] = RUNTIMES
    # What a row's config may hold, and the values that it leaves out.
    options: ClassVar[tuple[Parameter, ...]]
    defaults: ClassVar[Values]
    checked: ClassVar[Literal["binary", "simulation", "tiling"]] = "binary"

    def parse_config(self, given: Iterable[tuple[str, object]]) -> Values:
        return parse_values(f"{self.name} option", given, (*self.options, FORM))

    def canonical_config(self, config: Values) -> Values:
        names = [option.name for option in (*self.options, FORM) if option.name in config]
        return {name: config[name] for name in names if config[name] != self.defaults.get(name)}

    def why_unsupported(self, op: str, variant: str, runtime: str) -> str:
        """Empty if it is supported. Both a run and the coverage table ask this."""
        if variant not in self.variants:
            return f"{self.name} has no {variant} variant"
        return "" if runtime in self.runtimes else f"{self.name} has no {runtime} runtime"

    def resolve_variant(self, variant: str) -> str:
        if variant == "on":
            return "custom" if "custom" in self.variants else "builtin"
        return variant

    @abstractmethod
    def compile(
        self,
        source: Source,
        variant: str,
        runtime: str,
        config: Values,
        folder: Path,
        context: Context,
    ) -> Artifact:
        """Fill the empty `folder`. After a RowError it still holds the log and the script."""

    @abstractmethod
    def executor(
        self, artifact: Artifact, folder: Path, signature: Signature, context: Context
    ) -> Executor:
        """Raises RowError if this machine cannot run the artifact."""

    @abstractmethod
    def baseline_executor(
        self, baseline: Baseline, signature: Signature, context: Context
    ) -> Executor: ...

    @abstractmethod
    def run_flags(self, context: Context) -> list[str]:
        """What makes IREE's tools run an artifact as the executor does."""

    @abstractmethod
    def describe(self, context: Context) -> dict[str, str]:
        """Facts about the device, for `doctor`."""
