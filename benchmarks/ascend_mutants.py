"""Mutates the final IR of Ascend kernels, and counts the mutants that ukbench catches.

A mutant that passes must be shown harmless another way. Here the trace becomes a graph of what must
end before what, and every pair of accesses to one byte is looked up in its closure.
"""

import argparse
import re
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

import ukbench
from ukbench.core.parameters import Values
from ukbench.targets.ascend.bisheng import GENERIC_FILE, KERNELS
from ukbench.targets.ascend.chips import CHIPS, Chip
from ukbench.targets.ascend.graph import Launch
from ukbench.targets.ascend.hivm.errors import FaultError
from ukbench.targets.ascend.hivm.hazards import check_synchronisation
from ukbench.targets.ascend.hivm.machine import Machine
from ukbench.targets.ascend.hivm.memory import Memory, Memref, dtype_of
from ukbench.targets.ascend.hivm.trace import ALL, SCALAR, Event, Flag, Pipe, Set, Wait, Work
from ukbench.targets.ascend.planning import plan_graph
from ukbench.targets.ascend.tiling import Tiler
from ukbench.targets.ascend.tracing import run_program, trace_of

TILES = {"tile_m": 32, "tile_n": 32, "tile_k": 32}
CASES: list[tuple[str, Values]] = [
    ("matmul M=40 N=40 K=100 dtype=f16 bias=row out=f16", {}),
    ("matmul M=40 N=40 K=100 dtype=f16", {"multi_buffer": True}),
    ("matmul M=40 N=40 K=100 dtype=f16", {"sync": "unit-flags"}),
    ("matmul M=40 N=40 K=100 dtype=f16", {"sync": "barriers"}),
    ("attention Sq=32 Sk=90 D=16 dtype=f16", {}),
]
_SYNC = re.compile(r'"hivm.hir.(wait_flag|sync_block_wait|pipe_barrier)"')
_PLACED = re.compile(r'( *%\w+ = "hivm.hir.pointer_cast"\()(%\w+)(\).*memref<[1-9].*)')
_SHIFT = 64


def _bytes(memrefs: Sequence[Memref]) -> set[tuple[Memory, int]]:
    found: set[tuple[Memory, int]] = set()
    for each in memrefs:
        places = np.zeros((), np.int64)
        for size, stride in zip(each.sizes, each.strides, strict=True):
            places = np.add.outer(places, np.arange(size) * stride)
        starts = np.unique(each.start + places * each.bits // 8)
        every = np.add.outer(starts, np.arange(max(each.bits // 8, 1))).ravel().tolist()
        found.update((each.memory, x) for x in every)
    return found


def is_ordered(trace: Sequence[Event], in_order: Collection[str]) -> bool:
    """Sets of work are bits of an integer."""
    ended, issued = defaultdict[Pipe, int](int), defaultdict[Pipe, int](int)
    raised = defaultdict[Flag, deque[int]](deque)
    earlier: list[tuple[set[tuple[Memory, int]], set[tuple[Memory, int]]]] = []
    for event in trace:
        pipe, scalar = event.pipe, Pipe(event.pipe.core, SCALAR)
        ended[pipe] |= ended[scalar]
        if isinstance(event, Work):
            before = ended[pipe] | issued[pipe] * (pipe.name in in_order)
            reads, writes = _bytes(event.reads), _bytes(event.writes)
            for index, (read, written) in enumerate(earlier):
                if not before >> index & 1 and (written & (reads | writes) or read & writes):
                    return False
            issued[pipe] |= 1 << len(earlier)
            earlier.append((reads, writes))
        elif isinstance(event, Set):
            raised[event.flag].append(ended[pipe] | issued[pipe])
        elif isinstance(event, Wait):
            ended[pipe] |= raised[event.flag].popleft()
        elif pipe.name == ALL:
            for each in [x for x in ended if x.core == pipe.core]:
                ended[scalar] |= ended[each] | issued[each]
        else:
            ended[pipe] |= issued[pipe]
    return True


def _without_order(trace: Sequence[Event], op: str) -> list[Event]:
    """The wait still clears its flag, but holds nothing back. No flag is left to give it away."""
    return [
        x._replace(pipe=Pipe(x.pipe.core, "none")) if isinstance(x, Wait) and str(x.op) == op else x
        for x in trace
    ]


def _verdict(traces: Sequence[Sequence[Event]], chip: Chip) -> str:
    try:
        for trace in traces:
            check_synchronisation(trace, chip.pipes_in_order)
    except FaultError:
        return "caught"
    return "redundant" if all(is_ordered(x, chip.pipes_in_order) for x in traces) else "MISSED"


def _results(machine: Machine, launch: Launch) -> list[bytes]:
    rng, memrefs = np.random.default_rng(0), []
    for name, buffer in launch.kernel.buffers.items():
        tensor = buffer.tensor
        data = rng.standard_normal(tensor.size).astype(tensor.numpy).view(np.uint8)
        memory = Memory(name, tensor.nbytes, data)
        memrefs.append(Memref.dense(memory, 0, (tensor.size,), dtype_of(tensor.dtype)))
    for program in range(launch.programs):
        run_program(machine, memrefs, program, launch.programs)
    return [each.read().tobytes() for each in memrefs]


def mutants(text: str, launch: Launch, chip: Chip) -> Iterator[tuple[str, str]]:
    """The kind of each mutant, and what came of it."""

    def traces(machine: Machine) -> list[list[Event]]:
        return [trace_of(machine, launch, program)[0] for program in launch.edges]

    def judged(lines: Sequence[str], is_run: bool = False) -> str:
        machine = Machine("\n".join(lines), chip)
        try:
            if is_run and _results(machine, launch) != right:
                return "caught"
            return _verdict(traces(machine), chip)
        except FaultError:
            return "caught"

    lines, whole = text.splitlines(), Machine(text, chip)
    right, sound = _results(whole, launch), traces(whole)
    if _verdict(sound, chip) != "redundant":
        raise SystemExit("the unmutated kernel raises an alarm")
    for index, line in enumerate(lines):
        before, after = lines[:index], lines[index + 1 :]
        if found := _SYNC.search(line):
            kind = "barrier" if found[1] == "pipe_barrier" else "wait"
            yield f"a {kind} deleted", judged([*before, *after])
        elif placed := _PLACED.fullmatch(line):
            shift = [
                f'%by = "arith.constant"() <{{value = {_SHIFT} : i64}}> : () -> i64 loc(unknown)',
                f'%shifted = "arith.addi"({placed[2]}, %by) : (i64, i64) -> i64 loc(unknown)',
                f"{placed[1]}%shifted{placed[3]}",
            ]
            yield "a buffer shifted", judged([*before, *shift, *after], is_run=True)
    for op in dict.fromkeys(str(x.op) for trace in sound for x in trace if isinstance(x, Wait)):
        yield "a wait that orders nothing", _verdict([_without_order(x, op) for x in sound], chip)


def count_mutants(case: str, config: Values, chip: Chip) -> Counter[tuple[str, str]]:
    config = {**TILES, **config}
    (launch,) = plan_graph(ukbench.parse_case(case).workload, Tiler(chip, config)).launches
    with tempfile.TemporaryDirectory() as out:
        target = f"{chip.name}-sim"
        (row,) = ukbench.run(
            case, target=target, ukernels="builtin", config=config, compile_only=True, out=out
        ).rows
        text = Path(out, row.folder or "", KERNELS, launch.kernel.name, GENERIC_FILE).read_text()
    return Counter(mutants(text, launch, chip))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Chip | Mutant | Caught | Redundant | Missed |\n|---|---|---|---|---|")
    for chip in CHIPS:
        counts = sum((count_mutants(*each, chip) for each in CASES), Counter[tuple[str, str]]())
        for kind in dict.fromkeys(kind for kind, _ in counts):
            cells = (str(counts[kind, x]) for x in ("caught", "redundant", "MISSED"))
            print(f"| {chip.name} | {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
