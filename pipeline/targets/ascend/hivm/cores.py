"""The cores that run one program, with the buffers and the flags that they share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..chips import STAGING_BYTES, Chip
from .errors import CannotRunError
from .memory import Memory, Memref
from .parsing import Op
from .trace import Event, Flag, Pipe, Set, Wait, Work

CUBE_CORE, VECTOR_CORES = "cube", ("vector 0", "vector 1")
_Places = set[tuple[Memory, int]]
_MOST_EVENTS = 200_000


class Block:
    """A cube core and its two vector cores. With a `trace`, it follows addresses and not values."""

    def __init__(self, chip: Chip, index: int, trace: list[Event] | None) -> None:
        self.chip, self.index, self.trace = chip, index, trace
        self.l1, self.l0c = (Memory.poisoned(x, chip.buffers[x]) for x in ("L1", "L0C"))
        self.ubs = [Memory.poisoned(f"UB of {x}", chip.buffers["UB"]) for x in VECTOR_CORES]
        self.l0a, self.l0b = (Memory(name, STAGING_BYTES) for name in ("L0A", "L0B"))
        # Those between cores, which decide who runs next.
        self.raised = Counter[Flag]()
        # Roughly how many ops it takes to run with values.
        self.effort = 0.0


@dataclass
class Core:
    block: Block
    name: str
    # Of a vector core within its block.
    index: int = 0
    # How many slices the cube has staged.
    slices: int = 0
    # The parts of L0C that the fixpipe has released by a unit flag.
    released: list[tuple[Memref, Flag]] = field(default_factory=list)
    # Within a vector function: its instructions, and the memrefs that it has read and written.
    instructions: int = 0
    touched: tuple[_Places, _Places] = field(default_factory=lambda: (set(), set()))

    def memory(self, space: str) -> Memory:
        block = self.block
        return {"cbuf": block.l1, "cc": block.l0c, "ub": block.ubs[self.index]}[space]

    def work(
        self,
        pipe: str,
        op: Op,
        reads: Sequence[Memref],
        writes: Sequence[Memref],
        cycles: float | None,
    ) -> bool:
        """Returns whether its values are to be computed."""
        for each in (*reads, *writes):
            each.require_inside()
        if (trace := self.block.trace) is None:
            return True
        if len(trace) > _MOST_EVENTS:
            raise CannotRunError(f"one program has over {_MOST_EVENTS:,} steps")
        reads, writes = ([x for x in each if x.nbytes] for each in (reads, writes))
        trace.append(Work(Pipe(self.name, pipe), op, reads, writes, cycles))
        self.block.effort += 40 + sum(x.nbytes for x in (*reads, *writes)) / 1000
        return False

    def set(self, pipe: str, op: Op, flag: Flag) -> None:
        if self.block.trace is not None:
            self.block.trace.append(Set(Pipe(self.name, pipe), op, flag))

    def wait(self, pipe: str, op: Op, flag: Flag) -> None:
        if self.block.trace is not None:
            self.block.trace.append(Wait(Pipe(self.name, pipe), op, flag))

    def flag(self, source: str, target: str, event: int) -> Flag:
        return Flag(f"event {event} from {source} to {target}", self.name)
