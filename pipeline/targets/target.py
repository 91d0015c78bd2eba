"""What every target provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from ..core.errors import RowError, look_up
from ..core.forms import FORM
from ..core.parameters import Parameter, Values, choice, parse_values
from ..core.tensors import Signature
from ..executors import Executor
from ..ir.sources import Source, SourceModule
from ..results.rows import Build, Device, DispatchTime, Estimate, LowerBound, Rewrite, Usage
from ..toolchain.context import Context
from ..verify.datasets import Dataset
from ..workloads import Baseline, Op, Workload
from ..workloads.base import Arithmetic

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
    rewrite: Rewrite | None = None
    arithmetic: Arithmetic = "ieee"
    plan: list[dict[str, str | int]] = []
    resources: dict[str, Usage] = {}
    counts: dict[str, int] = {}
    lower_bound: LowerBound | None = None
    estimate: Estimate | None = None
    # How many times over its time does the case's arithmetic.
    replication: int = 1


class Target(ABC):
    name: str
    aliases: tuple[str, ...] = ()
    variants: ClassVar[tuple[str, ...]] = VARIANTS
    # The first is the default.
    runtimes: ClassVar[tuple[str, ...]] = RUNTIMES
    # What a row's config may hold, and the values that it leaves out.
    options: tuple[Parameter, ...]
    defaults: Values
    # Only a binary is timed. Anything else runs on the host, whose time is not the device's.
    checked: ClassVar[Literal["binary", "simulation", "tiling"]] = "binary"
    has_baselines: ClassVar[bool] = False
    # What running needs from pip, beside IREE's runtime.
    run_packages: ClassVar[tuple[str, ...]] = ()
    default_cache: ClassVar[str] = "warm"
    # Whether its ceilings can be measured.
    has_roofline: ClassVar[bool] = False
    # A small case that `doctor` runs in each variant.
    probe: ClassVar[str]

    @property
    def device_name(self) -> str:
        """A simulated target shares it with its hardware."""
        return self.name

    def parse_config(self, given: Iterable[tuple[str, object]]) -> Values:
        return parse_values(f"{self.name} option", given, (*self.options, FORM))

    def own_config(self, config: Values) -> Values:
        """The part of a config for several targets that is this one's."""
        names = {option.name for option in (*self.options, FORM)}
        return self.parse_config(item for item in config.items() if item[0] in names)

    def implied_config(self, op: Op, config: Values) -> Values:
        """Defaults that depend on the case, or on other options."""
        return {}

    def canonical_config(self, config: Values) -> Values:
        names = [option.name for option in (*self.options, FORM) if option.name in config]
        return {name: config[name] for name in names if config[name] != self.defaults.get(name)}

    def why_unsupported(self, op: str, variant: str, runtime: str) -> str:
        """Empty if it is supported. Both a run and the coverage table ask this."""
        return self.why_lacking(variant, runtime)

    def why_lacking(self, variant: str, runtime: str) -> str:
        if variant not in self.variants:
            return f"{self.name} has no {variant} variant"
        return "" if runtime in self.runtimes else f"{self.name} has no {runtime} runtime"

    def resolve_variant(self, variant: str) -> str:
        if variant == "on":
            return "custom" if "custom" in self.variants else "builtin"
        return variant

    def named_runtime(self, runtime: str) -> str:
        """As labels and folders spell it: the default goes without saying."""
        return "" if runtime == self.runtimes[0] else runtime

    def subject(self, workload: Workload, form: str | None) -> SourceModule:
        signature, text = workload.signature, workload.mlir(form).encode()
        return SourceModule(Source(text, workload=workload, keeps_f64=signature.has_f64), signature)

    def own_context(self, context: Context) -> Context:
        return context

    def threads(self, context: Context) -> int:
        """The host's cores do none of a device's work, so they must not part its rows."""
        return 1

    def why_absent(self, context: Context) -> str:
        """Empty if this machine has the device."""
        return ""

    def why_unrunnable(self, artifact: Artifact, context: Context) -> str:
        """Empty if this machine can run what another has built."""
        return self.why_absent(context)

    def build_key(self, context: Context) -> str:
        """What a build takes from this machine. Machines with one key make the same binaries."""
        return ""

    def hold(self, context: Context) -> AbstractContextManager[None]:
        """Keep other runs off a device that is not the host's CPU."""
        return nullcontext()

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
        """Fill the empty `folder`. A RowError leaves it empty, or with the log and the script."""

    @abstractmethod
    def executor(
        self,
        artifact: Artifact,
        config: Values,
        folder: Path,
        signature: Signature,
        context: Context,
    ) -> Executor:
        """Raises RowError if this machine cannot run the artifact."""

    def baselines(self, workload: Workload) -> list[Baseline]:
        return workload.baselines() if self.has_baselines else []

    def cache_bytes(self, context: Context) -> int | None:
        """Of the last level, on a machine that has run a row."""
        return None

    def measured_device(self, context: Context) -> Device | None:
        """Where the target's name and the host's CPU do not tell it."""
        return None

    def baseline_executor(
        self, baseline: Baseline, signature: Signature, context: Context
    ) -> Executor:
        raise RowError("unsupported", f"{self.name} has no baselines")

    def dispatch_times(
        self, folder: Path, signature: Signature, dataset: Dataset, call_s: float, context: Context
    ) -> list[DispatchTime]:
        raise RowError("unsupported", f"{self.name} does not time its dispatches")

    @abstractmethod
    def run_flags(self, config: Values, context: Context) -> list[str]:
        """What makes IREE's tools run an artifact as the executor does."""

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        """What makes iree-benchmark-module time the rebuilt artifact. Empty if nothing does."""
        return [f"--module={REBUILT_BINARY}", *self.run_flags(config, context)]

    @abstractmethod
    def describe(self, context: Context) -> dict[str, str]:
        """Facts about the device, for `doctor`."""
