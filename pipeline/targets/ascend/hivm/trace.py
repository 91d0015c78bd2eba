"""What the cores ask of their pipes, in an order in which it can happen."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .memory import Memref
from .parsing import Op

# The scalar unit, which issues to the other pipes; the vector unit; and the cube.
SCALAR, VECTOR, CUBE = "S", "V", "M"
# From L1 to the cube; from global memory; from UB; and from the cube's accumulators.
STAGE, LOAD, STORE, FIXPIPE = "MTE1", "MTE2", "MTE3", "FIX"
ALL = "ALL"


class Pipe(NamedTuple):
    core: str
    name: str

    def __str__(self) -> str:
        return f"{self.core} {self.name}"


class Flag(NamedTuple):
    name: str
    # What tells flags of one name apart.
    owner: Hashable
    # Whether it counts. Setting any other twice loses the second.
    counts: bool = False
    # A unit flag hands L0C over block by block, and may stay as it is at the end.
    is_unit: bool = False


class Work(NamedTuple):
    pipe: Pipe
    op: Op
    reads: Sequence[Memref]
    writes: Sequence[Memref]
    # None where no rate is published.
    cycles: float | None


class Set(NamedTuple):
    pipe: Pipe
    op: Op
    flag: Flag


class Wait(NamedTuple):
    pipe: Pipe
    op: Op
    flag: Flag


class Barrier(NamedTuple):
    pipe: Pipe
    op: Op


Event = Work | Set | Wait | Barrier
