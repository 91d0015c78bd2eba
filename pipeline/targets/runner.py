"""The part of a target that runs binaries on its device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ..core.errors import RowError
from ..core.parameters import Values
from ..core.tensors import Signature
from ..executors import Executor
from ..executors.tools import Profiled
from ..results.rows import CheckLevel, Device
from ..toolchain.context import Context
from ..toolchain.settings import Settings
from ..verify.datasets import Dataset
from ..workloads import Baseline, Workload
from ..workloads.base import Arithmetic
from .artifact import BINARY_FILE, REBUILT_BINARY, Artifact


@dataclass(frozen=True)
class Binary:
    """A compiled module, with what it takes to call it."""

    artifact: Artifact
    config: Values
    folder: Path
    signature: Signature

    @property
    def path(self) -> Path:
        return self.folder.absolute() / BINARY_FILE


class DeviceRunner(ABC):
    # What a passing check proves. Only a `binary` ran on the device, so only that is timed.
    checked: CheckLevel = "binary"
    # Whether the device is the host's CPU, whose ceilings the roofline measures.
    is_host: ClassVar[bool] = False
    has_baselines: ClassVar[bool] = False
    baseline_arithmetic: ClassVar[Arithmetic] = "ieee"
    # What running needs from pip, beside IREE's runtime.
    packages: ClassVar[tuple[str, ...]] = ()
    default_cache: ClassVar[str] = "warm"

    @abstractmethod
    def executor(self, binary: Binary, context: Context) -> Executor:
        """Raises RowError if this machine cannot run the binary."""

    @abstractmethod
    def run_flags(self, config: Values, context: Context) -> list[str]:
        """The flags that make iree-run-module run a binary as the executor does."""

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        """The flags that make iree-benchmark-module time the rebuilt binary. Empty if it cannot."""
        return [f"--module={REBUILT_BINARY}", *self.run_flags(config, context)]

    @property
    def is_simulated(self) -> bool:
        return self.checked != "binary"

    def cache_mode(self, settings: Settings) -> str:
        """`warm` or `cold`. A simulation has no caches of its own, so it ignores --cache."""
        return self.default_cache if self.is_simulated else settings.cache or self.default_cache

    def threads(self, context: Context) -> int:
        """Part of a row's identity. The host's cores do none of another device's work."""
        return len(context.cpus) if self.is_host else 1

    def why_absent(self, context: Context) -> str:
        """Empty if this machine has the device."""
        return ""

    def why_unrunnable(self, artifact: Artifact, context: Context) -> str:
        """Empty if this machine can run what another has built."""
        return self.why_absent(context)

    def find_fault(self, binary: Binary, context: Context) -> str:
        """A fault that its results need not show, or the cause of one that they do. Else empty."""
        return ""

    def hold(self, context: Context) -> AbstractContextManager[None]:
        """Keep other runs off a device that is not the host's CPU."""
        return nullcontext()

    def baselines(self, workload: Workload) -> list[Baseline]:
        return []

    def baseline_executor(
        self, baseline: Baseline, signature: Signature, context: Context
    ) -> Executor:
        raise RowError("unsupported", "the target has no baselines")

    def cache_bytes(self, context: Context) -> int | None:
        """The size of the device's last-level cache, if it is known."""
        return None

    def measured_device(self, context: Context) -> Device | None:
        """The device's model, if the target's name and the host's CPU do not imply it."""
        return None

    def profile(
        self,
        binary: Binary,
        dataset: Dataset,
        call_s: float,
        context: Context,
        environment: Mapping[str, str],
    ) -> Profiled:
        """Times each dispatch, in a process that has `environment` added to its own."""
        raise RowError("unsupported", "the target does not time its dispatches")
