"""Follows the addresses and the flags of each kernel's programs, or of a sample, with no values.

That finds what has no handler and what is badly synchronised, and shows how long a program takes,
both on the device and to run here.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .bisheng import GENERIC_FILE, IR_FILE, KERNELS
from .chips import Chip
from .graph import MAX_PROGRAMS, Buffer, Graph, Kernel, Launch
from .hivm.errors import CannotRunError, FaultError, UnmodelledError
from .hivm.hazards import check_synchronisation
from .hivm.machine import Machine
from .hivm.memory import Memory, Memref, dtype_of
from .hivm.timeline import Spans, place_in_time
from .hivm.trace import Event, Work
from .schedule import Schedule, ScheduledLaunch

# Of one call, in ops of the IR. That is a few seconds.
_EFFORT = 4e6
# The edges run whatever they take, up to about a minute.
_MOST_EFFORT = 8e7
# Of each kernel, spread from the first to the last.
_TRACED_LAUNCHES = 3
# Beside its edges, so that the mean time is not theirs alone.
_TRACED_OTHERS = 3


@dataclass(frozen=True)
class Traced:
    """One program."""

    effort: float
    # None if some of its work has no published rate.
    spans: Spans | None
    global_bytes: int


@dataclass(frozen=True)
class Tracing:
    schedule: Schedule
    # For each kernel, by the launch's place in the graph. It is empty after a fault.
    programs: Mapping[Kernel, Mapping[int, Sequence[Traced]]]


def load_machine(folder: Path, kernel: str, chip: Chip) -> Machine:
    if not (path := folder / KERNELS / kernel / GENERIC_FILE).exists():
        raise UnmodelledError(f"IR that {chip.reader} cannot read")
    return Machine(path.read_text(encoding="utf-8"), chip)


def run_program(
    machine: Machine,
    arguments: Sequence[Memref | int],
    program: int,
    programs: int,
    trace: list[Event] | None = None,
) -> float:
    first = program - program % MAX_PROGRAMS
    count = min(programs - first, MAX_PROGRAMS)
    return machine.run([*arguments, first], program - first, count, trace)


def describe_fault(kernel: str, program: int, fault: FaultError) -> str:
    return f"the kernel in {KERNELS}/{kernel}/{IR_FILE} fails in program {program}: {fault}"


def _without_values(name: str, buffer: Buffer) -> Memref:
    tensor, data = buffer.tensor.stored, None
    if tensor.dtype == "i32":
        data = np.zeros(tensor.size, np.int32)
        data[: len(buffer.steering)] = buffer.steering
    memory = Memory(name, tensor.nbytes, None if data is None else data.view(np.uint8), True)
    return Memref.dense(memory, 0, (tensor.size,), dtype_of(buffer.tensor.element.storage_name))


def trace_of(machine: Machine, launch: Launch, program: int) -> tuple[list[Event], float]:
    buffers = [_without_values(*each) for each in launch.kernel.buffers.items()]
    trace: list[Event] = []
    return trace, run_program(machine, [*buffers, *launch.scalars], program, launch.programs, trace)


def _spread(count: int, most: int) -> list[int]:
    return sorted({round(x) for x in np.linspace(0, count - 1, most)})


def _typical(launch: Launch) -> set[int]:
    return {*launch.edges, *_spread(launch.programs, _TRACED_OTHERS + 2)}


def _traced(machine: Machine, launch: Launch, programs: set[int], chip: Chip) -> Iterator[Traced]:
    for program in sorted(programs):
        try:
            trace, effort = trace_of(machine, launch, program)
            check_synchronisation(trace, chip.pipes_in_order)
        except FaultError as fault:
            raise FaultError(describe_fault(launch.kernel.name, program, fault)) from None
        touched = (
            x for each in trace if isinstance(each, Work) for x in (*each.reads, *each.writes)
        )
        moved = sum(x.nbytes for x in touched if x.memory.is_global)
        yield Traced(effort, place_in_time(trace), moved)


def trace_graph(graph: Graph, folder: Path, chip: Chip) -> Tracing:
    """Raises CannotRunError."""
    places: dict[Kernel, list[int]] = defaultdict(list)
    for place, launch in enumerate(graph.launches):
        places[launch.kernel].append(place)
    machines = {kernel: load_machine(folder, kernel.name, chip) for kernel in places}
    programs: dict[Kernel, dict[int, list[Traced]]] = {}
    temporaries = {x.name: (x.tensor.shape, x.tensor.dtype) for x in graph.temporaries}
    traced: set[Launch] = set()
    try:
        for kernel, own in places.items():
            of_each_kind = {graph.launches[x].kind: x for x in own}.values()
            chosen = sorted({*of_each_kind, *(own[x] for x in _spread(len(own), _TRACED_LAUNCHES))})
            distinct = dict.fromkeys(graph.launches[x] for x in chosen)
            alike = {x: [*_traced(machines[kernel], x, _typical(x), chip)] for x in distinct}
            programs[kernel] = {x: alike[graph.launches[x]] for x in chosen}
            traced |= alike.keys()
        schedule = Schedule(temporaries, _sampled(graph, programs))
        for launch in dict.fromkeys(graph.launches) if schedule.is_whole else ():
            rest = {*range(launch.programs)} - (_typical(launch) if launch in traced else set())
            list(_traced(machines[launch.kernel], launch, rest, chip))
    except FaultError as fault:
        launches = [_scheduled(each, each.edges, 0) for each in graph.launches]
        return Tracing(Schedule(temporaries, launches, str(fault)), {})
    return Tracing(schedule, programs)


def _scheduled(launch: Launch, edges: list[int], others: int) -> ScheduledLaunch:
    buffers = [each.name for each in launch.kernel.buffers.values()]
    return ScheduledLaunch(
        launch.kernel.name, buffers, [*launch.scalars], launch.programs, edges, others
    )


def _sampled(
    graph: Graph, programs: Mapping[Kernel, Mapping[int, Sequence[Traced]]]
) -> list[ScheduledLaunch]:
    """All programs if the effort allows. Else each traced launch has its edges, and its share."""
    efforts = {
        kernel: statistics.fmean(x.effort for each in own.values() for x in each)
        for kernel, own in programs.items()
    }
    if sum(efforts[x.kernel] * x.programs for x in graph.launches) <= _EFFORT:
        return [_scheduled(each, [], each.programs) for each in graph.launches]
    edges = (graph.launches[x] for own in programs.values() for x in own)
    if sum(efforts[x.kernel] * len(x.edges) for x in edges) > _MOST_EFFORT:
        raise CannotRunError("even the programs at its edges would take minutes to run")
    share = _EFFORT / sum(map(len, programs.values()))
    return [
        _scheduled(x, x.edges, max(int(share / efforts[x.kernel]) - len(x.edges), 1))
        if place in programs[x.kernel]
        else _scheduled(x, [], 0)
        for place, x in enumerate(graph.launches)
    ]
