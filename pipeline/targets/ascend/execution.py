"""Runs a case from its final IR. Programs outside the sample run from their source, on IREE."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.buffers import as_bytes, fresh_buffer
from ...core.errors import RowError
from ...core.tensors import Array, TensorType
from ...executors import Executor, WorkerExecutor
from ...executors.bindings import ModuleProgram, SharingFunction
from ...toolchain.context import Context
from ..cpu.runner import DRIVER
from ..runner import Binary
from ..simulation import SimulationRunner
from .chips import Chip
from .graph import buffers_of
from .hivm.errors import FaultError, UnmodelledError
from .hivm.memory import POISON, Memory, Memref, dtype_of
from .schedule import Schedule, ScheduledLaunch
from .tracing import describe_fault, load_machine, run_program

FINAL_IR = "final-ir"


@dataclass
class AscendRunner(SimulationRunner):
    chip: Chip | None = None

    def executor(self, binary: Binary, context: Context) -> Executor:
        if binary.artifact.checked != FINAL_IR or not self.chip:
            return super().executor(binary, context)
        flags, seed = self.runtime_flags(context), context.settings.seed
        program = _Program(binary.path, DRIVER, flags, binary.signature, self.chip, seed)
        return WorkerExecutor(program, binary.signature, context)

    def find_fault(self, binary: Binary, context: Context) -> str:
        return Schedule.load(binary.folder).fault if binary.artifact.checked == FINAL_IR else ""


@dataclass(frozen=True)
class _Program(ModuleProgram):
    chip: Chip
    seed: int

    @contextlib.contextmanager
    def load(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Iterator["_Launcher"]:  # type: ignore[override]
        with super().load(inputs, outputs) as host:
            yield _Launcher(self, self.binary.parent, host, inputs, outputs)


class _Launcher:
    def __init__(
        self,
        program: _Program,
        folder: Path,
        host: SharingFunction,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        self._schedule = schedule = Schedule.load(folder)
        self._host, self._outputs, self._rng = host, outputs, random.Random(program.seed)
        names = {each.kernel for each in schedule.launches}
        self._machines = {name: load_machine(folder, name, program.chip) for name in names}
        buffers = itertools.chain(*buffers_of(program.signature))
        self._buffers: dict[str, tuple[Array, TensorType]] = {
            x.name: (array, x.tensor) for x, array in zip(buffers, [*inputs, *outputs], strict=True)
        }
        for name, tensor in schedule.temporary_types.items():
            self._buffers[name] = fresh_buffer(tensor.shape, tensor.numpy), tensor

    def reset(self) -> None:
        for name in self._schedule.temporaries:
            as_bytes(self._buffers[name][0]).fill(POISON)

    def call(self) -> None:
        for launch in self._schedule.launches:
            chosen = launch.chosen(self._rng)
            buffers = [self._buffers[name] for name in launch.buffers]
            for before, after in itertools.pairwise([-1, *chosen, launch.programs]):
                if count := after - before - 1:
                    scalars = [*launch.scalars, before + 1, count]
                    self._host.call_on(f"launch_{launch.kernel}", buffers, scalars)
            self._run(launch, chosen)

    def _run(self, launch: ScheduledLaunch, programs: Sequence[int]) -> None:
        arguments: list[Memref | int] = [*map(self._memref, launch.buffers), *launch.scalars]
        for program in programs:
            try:
                run_program(self._machines[launch.kernel], arguments, program, launch.programs)
            except FaultError as fault:
                raise RowError("run-error", describe_fault(launch.kernel, program, fault)) from None
            except UnmodelledError as error:
                message = f"{error}; --config check=tiling does without"
                raise RowError("unsupported", message) from None

    def _memref(self, name: str) -> Memref:
        array, tensor = self._buffers[name]
        memory = Memory(name, array.nbytes, np.asarray(as_bytes(array)))
        return Memref.dense(memory, 0, (tensor.size,), dtype_of(tensor.element.storage_name))

    def take_results(self) -> Sequence[Array]:
        return self._outputs
