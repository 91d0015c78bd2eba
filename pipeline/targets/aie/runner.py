"""Runs a module on an NPU, through the tools of the build that compiled it."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.errors import RowError
from ...core.parameters import Values
from ...core.tensors import Signature
from ...executors import LoadRequest, LoadResult, ToolsExecutor, Turns
from ...executors.base import Executor
from ...process.locks import hold_device
from ...toolchain.context import Context
from ...verify.checking import Checker
from ..artifact import BINARY_FILE, REBUILT_BINARY
from ..runner import Binary, DeviceRunner
from .compiler import REBUILT_TIMING_BINARY, TIMING_BINARY, needs_timing_binary
from .devices import Device
from .install import find_install
from .options import KERNEL, PDI_LOAD, RECONFIGURATION, Options, options_of
from .presence import device_problem, locked_memory_limit


def _device_flags(driver: str, options: Options) -> list[str]:
    """The whole grid, even for a module that uses less. xrt-lite has no default for it."""
    prefix = driver.replace("-", "_")
    grid = {"rows": options.device_rows, "cols": options.device_cols}
    values: dict[str, object] = {f"n_core_{name}": count for name, count in grid.items()}
    values |= {"cmd_chain": int(options.cmd_chain), "power_mode": options.power_mode}
    flags = [f"--{prefix}_{name}={value}" for name, value in values.items() if value]
    return [f"--device={driver}", *(flags if driver != "xrt" else ())]


def repeat_flags(driver: str, options: Options) -> list[str]:
    """Each count is 1 by default."""
    counts = {
        KERNEL: {"kernel_runs": options.repeats},
        RECONFIGURATION: {"kernel_runs": 0, "reconfigure_runs": options.repeats},
        PDI_LOAD: {"kernel_runs": 0, "reconfigure_runs": 0, "pdi_loads": options.repeats},
    }[options.measures]
    return [f"--{driver.replace('-', '_')}_n_{name}={x}" for name, x in counts.items() if x != 1]


def batch_flag(options: Options) -> str:
    """The HAL repeats and this only divides the time, so any other count would scale it."""
    return f"--batch_size={options.repeats}"


def _driver(options: Options, context: Context) -> str:
    return find_install(options.hal, context).driver or options.hal


@dataclass
class NpuRunner(DeviceRunner):
    device: Device

    def why_absent(self, context: Context) -> str:
        return device_problem(self.device)

    def hold(self, context: Context) -> AbstractContextManager[None]:
        return hold_device("NPU", context.report)

    def executor(self, binary: Binary, context: Context) -> Executor:
        options, signature = options_of(self.device, binary.config), binary.signature
        limit = locked_memory_limit()
        if limit is not None and limit < signature.nbytes:
            context.report(f"warning: `ulimit -l` is {limit >> 10} KiB, less than the buffers lock")
        return NpuExecutor(
            binary.folder.absolute(), _driver(options, context), options, signature, context
        )

    def run_flags(self, config: Values, context: Context) -> list[str]:
        options = options_of(self.device, config)
        return _device_flags(_driver(options, context), options)

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        options = options_of(self.device, config)
        has_second = needs_timing_binary(options)
        if has_second and context.settings.check_only:
            return []
        return [
            f"--module={REBUILT_TIMING_BINARY if has_second else REBUILT_BINARY}",
            *self.run_flags(config, context),
            *repeat_flags(_driver(options, context), options),
            batch_flag(options),
        ]


class NpuExecutor(ToolsExecutor):
    def __init__(
        self, folder: Path, driver: str, options: Options, signature: Signature, context: Context
    ) -> None:
        super().__init__(folder / BINARY_FILE, _device_flags(driver, options), signature, context)
        timed = folder / (TIMING_BINARY if needs_timing_binary(options) else BINARY_FILE)
        self._timed_flags = [
            *self.module_flags(timed, _device_flags(driver, options)),
            *repeat_flags(driver, options),
        ]
        self._options = options
        # An NPU has few hardware contexts, so no row waits in one.
        self.footprint_bytes = math.inf

    @property
    def runs_per_call(self) -> int:
        return self._options.repeats

    def turns(self, request: LoadRequest, host: Executor | None = None) -> Turns:
        try:
            return (yield from super().turns(request))
        except RowError as error:
            limit, needed = locked_memory_limit(), self._signature.nbytes
            if error.status != "run-error" or limit is None or limit >= needed:
                raise
            hint = f"its buffers lock {needed >> 10} KiB, and `ulimit -l` allows {limit >> 10}"
            raise RowError(error.status, f"{error.message} ({hint})") from None

    def _timed_load(self, request: LoadRequest, checker: Checker) -> Turns:
        options = self._options
        flags = [*self._timed_flags, batch_flag(options)]
        # The first call creates the hardware context (direct_command_buffer.cc:1001).
        device_us = self._benchmark(replace(request, warmup=max(request.warmup, 1)), flags)
        yield
        verdicts = []
        # Older builds' benchmark tool cannot write outputs. Replicated calls are wrong by design.
        if options.kernel_calls == 1:
            self._run(self._timed_flags, request.call_s)
            verdicts.append(self._check(checker))
        return LoadResult(device_us, None, verdicts, self._engine)
