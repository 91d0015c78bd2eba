"""A compiled module on a user's own IREE build, through its command-line tools."""

import contextlib
import json
import math
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import RowError
from ..core.tensors import STATE_AFTER, WEIGHTS_SCOPE, Signature
from ..results.rows import DispatchTime
from ..toolchain.context import Context
from ..verify.checking import Checker, Verdict
from ..verify.datasets import Dataset, map_tensor, write_tensor
from .base import Executor, LoadRequest, LoadResult, Turns
from .constants import CONSTANTS_FILE, write_constants
from .pausing import PausedBenchmark

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_TO_JSON = ("--benchmark_out=times.json", "--benchmark_out_format=json")
# How long a tool may run on before it is paused.
_OVERRUN_S = 0.0005
# Its files, its buffers and its temporaries, as a multiple of the tensors and the weights.
_FOOTPRINT_FACTOR = 4


class Profiled(NamedTuple):
    call_us: float
    # The longest first.
    dispatches: list[DispatchTime]


def _microseconds(run: Mapping[str, Any]) -> float:
    return float(run["real_time"] * _MICROSECONDS[run["time_unit"]])


def _calls_lost_to_a_pause(call_s: float) -> int:
    return math.ceil(_OVERRUN_S / call_s)


def checked_calls(signature: Signature) -> dict[str, range]:
    """The functions that the tools call to get all the results, each with the ones it returns."""
    calls = {signature.function: range(signature.returned_count)}
    state = range(signature.returned_count, len(signature.results))
    return {**calls, STATE_AFTER: state} if state else calls


def output_flags(results: range) -> list[str]:
    return [f"--output=@output{index}.bin" for index in results]


def _repeat_flags(count: int) -> list[str]:
    return [f"--benchmark_repetitions={count}", "--benchmark_min_time=1x", *_TO_JSON]


def call_flags(signature: Signature, folder: Path, function: str | None = None) -> list[str]:
    """The flags that call the function on a folder's input0.bin, poison0.bin and so on."""
    files = [(tensor, f"input{index}.bin") for index, tensor in enumerate(signature.inputs)]
    files += [(signature.results[i], f"poison{i}.bin") for i in signature.stored_results]
    tensors = [f"{tensor.shape_and_dtype}=@{folder / name}" for tensor, name in files]
    weights = [f"--parameters={scope}={path}" for scope, path in signature.archives.items()]
    weights += [f"--parameters={WEIGHTS_SCOPE}={folder / CONSTANTS_FILE}"] * bool(
        signature.constants
    )
    inputs = [f"--input={each}" for each in signature.arguments(tensors)]
    return [f"--function={function or signature.function}", *weights, *inputs]


def write_poison(checker: Checker, signature: Signature, folder: Path) -> None:
    for index in signature.stored_results:
        output = np.empty(signature.results[index].shape, signature.results[index].numpy)
        checker.poison(index, output)
        write_tensor(folder / f"poison{index}.bin", output)


class ToolsExecutor(Executor):
    """Each check call and each timed load is a process. A timed load shows only its last output."""

    def __init__(
        self, binary: Path, flags: Sequence[str], signature: Signature, context: Context
    ) -> None:
        self._run_module = context.toolchain.tool("iree-run-module")
        self._benchmark_module = context.toolchain.tool("iree-benchmark-module")
        self._flags = self.module_flags(binary, flags)
        self._engine = f"IREE tools {context.toolchain.version}"
        self._signature, self._context = signature, context
        self._scratch = tempfile.TemporaryDirectory(prefix="ukbench-")
        self._folder = Path(self._scratch.name)
        self._current: tuple[Dataset, Checker] | None = None
        self._output = ""
        files = sum(path.stat().st_size for path in (binary, *signature.archives.values()))
        self.footprint_bytes = _FOOTPRINT_FACTOR * (signature.nbytes + files)

    @staticmethod
    def module_flags(binary: Path, flags: Sequence[str]) -> list[str]:
        return [f"--module={binary.absolute()}", *flags]

    def turns(self, request: LoadRequest, host: Executor | None = None) -> Turns:
        if request.is_cold:
            raise RowError("unsupported", "IREE's tools cannot empty the caches between calls")
        checker = self._use(request.dataset)
        checker.remember(request.known)
        if request.timed:
            return (yield from self._timed_load(request, checker))
        verdicts = []
        deadline = time.monotonic() + request.budget_s
        for _ in range(request.calls):
            self._run(self._flags)
            verdicts.append(self._check(checker))
            if time.monotonic() > deadline:
                break
        yield
        return LoadResult([], None, verdicts, self._engine)

    def _timed_load(self, request: LoadRequest, checker: Checker) -> Turns:
        signature = self._signature
        outputs = output_flags(range(signature.returned_count))
        flags = [*self._flags, "--enable_output_processing", *outputs]
        if request.turns > 1:
            device_us = yield from self._benchmark_in_turns(request, flags)
        else:
            device_us = self._benchmark(request, flags)
            yield
        if signature.in_place or signature.overwritable or signature.state:
            # The benchmark tool resets nothing, so its output is that of all its calls.
            self._run(self._flags)
        return LoadResult(device_us, None, [self._check(checker)], self._engine)

    def _run(self, flags: Sequence[str], extra_time_s: float = 0) -> None:
        for function, results in checked_calls(self._signature).items():
            self._invoke(self._run_module, [*flags, *output_flags(results)], extra_time_s, function)

    def _use(self, dataset: Dataset) -> Checker:
        if self._current is None or self._current[0] != dataset:
            self._current = dataset, Checker(dataset, len(self._signature.results))
            write_poison(self._current[1], self._signature, self._folder)
            for index in range(len(dataset.types)):
                link = self._folder / dataset.input_file(index).name
                link.unlink(missing_ok=True)
                link.symlink_to(dataset.input_file(index))
            (self._folder / CONSTANTS_FILE).unlink(missing_ok=True)
            write_constants(self._signature, self._folder)
        return self._current[1]

    def _benchmark(self, request: LoadRequest, flags: Sequence[str]) -> list[float]:
        count = request.warmup + request.calls
        self._invoke(
            self._benchmark_module, [*flags, *_repeat_flags(count)], 10 * count * request.call_s
        )
        return self._reported_times(count)[request.warmup :]

    def _benchmark_in_turns(
        self, request: LoadRequest, flags: Sequence[str]
    ) -> Generator[None, None, list[float]]:
        """The tool writes its outputs only at its end, so it gets a number of calls that lasts."""
        lost = _calls_lost_to_a_pause(request.call_s)
        count = sum(lost + untimed + timed for untimed, timed in request.turn_sizes)
        command = self._command(self._benchmark_module, [*flags, *_repeat_flags(count)])
        turns = []
        with contextlib.closing(PausedBenchmark(command, self._folder, self._context)) as tool:
            for untimed, timed in request.turn_sizes:
                turns.append(tool.take_turn(untimed + timed, request.call_s)[untimed:])
                yield
            self._output = tool.finish(count, request.call_s)
        times = self._reported_times(count)
        device_us = [times[call] for turn in turns for call in turn if call < count]
        # On a busy machine it can overrun so far that it has no calls left for its last turns.
        if missing := request.calls - len(device_us):
            device_us += self._benchmark(replace(request, calls=missing), flags)
        return device_us

    def _reported_times(self, count: int) -> list[float]:
        try:
            runs = json.loads((self._folder / "times.json").read_text())["benchmarks"]
            calls = [run for run in runs if run["run_type"] == "iteration"]
            times = [*map(_microseconds, calls)]
        except (OSError, ValueError, KeyError):
            times = []
        if len(times) != count or min(times) <= 0:
            raise RowError("run-error", f"iree-benchmark-module did not report {count} times")
        return times

    def profile(self, dataset: Dataset, call_s: float, environment: Mapping[str, str]) -> Profiled:
        self._use(dataset)
        flags = [*self._flags, "--dispatch_statistics=true", "--benchmark_min_time=1s", *_TO_JSON]
        self._invoke(self._benchmark_module, flags, 10 * call_s, environment=environment)
        whole, *runs = json.loads((self._folder / "times.json").read_text())["benchmarks"]
        times = [
            DispatchTime(
                name=run["name"].rpartition("/")[2],
                calls=round(run["calls"]),
                time_us=_microseconds(run),
            )
            for run in runs
            if "calls" in run
        ]
        return Profiled(_microseconds(whole), sorted(times, key=lambda each: -each.time_us))

    def _command(self, tool: Path, flags: Sequence[str], function: str | None = None) -> list[str]:
        """Also deletes the outputs of the last one, which must not pass for those of this."""
        # That call adds its outputs to those of the call before it.
        if function != STATE_AFTER:
            for stale in (*self._folder.glob("output*.bin"), *self._folder.glob("times.json")):
                stale.unlink()
        if tool == self._benchmark_module:
            function = self._signature.repeatable_function
        return [str(tool), *flags, *call_flags(self._signature, Path(), function)]

    def _invoke(
        self,
        tool: Path,
        flags: Sequence[str],
        extra_time_s: float,
        function: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        command = self._command(tool, flags, function)
        timeout_s = self._context.settings.timeout + extra_time_s
        finished = self._context.processes.run(
            command, timeout_s, cwd=self._folder, cpus=self._context.cpus, environment=environment
        )
        self._output = finished.stdout + finished.stderr
        finished.require_success("run-error", timeout_s)

    def _check(self, checker: Checker) -> Verdict:
        outputs = []
        for index, tensor in enumerate(self._signature.results):
            path = self._folder / f"output{index}.bin"
            if not path.exists() or path.stat().st_size != tensor.nbytes:
                raise RowError("run-error", f"the tool did not write a {tensor} as result {index}")
            outputs.append(map_tensor(path, tensor))
        return checker.check(outputs)

    def close(self) -> str:
        self._scratch.cleanup()
        return self._output
