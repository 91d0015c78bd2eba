"""What is found out about a row, and what `explain --json` prints. docs/diagnose.md has it."""

from typing import Literal

from msgspec import Struct

from ...matrix.identity import Identity
from ...results.rows import DispatchTime, Speedup

# Of the first-level data cache, on every x86 core.
LINE_BYTES, L1_SETS = 64, 64

Bound = Literal["multipliers", "vector ports", "loads", "stores", "issue width", "latency"]
CauseKind = Literal[
    "fallback",
    "launch",
    "packing",
    "stride",
    "spills",
    "sums in memory",
    "scalar",
    "narrow vectors",
    "latency",
]


class Stride(Struct, frozen=True, kw_only=True):
    bytes: int
    # How many of L1's sets its lines fall in.
    sets: int


class Loop(Struct, frozen=True, kw_only=True):
    """The counts are for one pass."""

    function: str
    address: int
    # Of the samples that fell in the module. None if it was not sampled.
    share: float | None
    instructions: int
    # 0 for scalar code.
    vector_bits: int
    machine_bits: int
    multiply_adds: int
    products: float
    has_arithmetic: bool
    loads: int
    stores: int
    shuffles: int
    # The stores of vector registers to the stack, and the loads from it.
    spills: int
    reloads: int
    # The stores to a place that the pass also loads.
    updates: int
    # These three are modelled.
    bound: Bound
    cycles: float
    allowed_share: float | None
    stride: Stride | None
    listing: list[str]

    @property
    def only_moves(self) -> bool:
        return not self.has_arithmetic and bool(self.loads and self.stores)

    @property
    def proviso(self) -> str:
        """A core overlaps the end of a short loop with the start of the next."""
        return " if the loop is long" * (self.bound == "latency")


class Profile(Struct, frozen=True, kw_only=True):
    """One more run of the binary, on IREE's benchmark tool."""

    call_us: float
    dispatches: list[DispatchTime]
    # Those that fell in the module's code, or 0 if too few did, and all that were taken.
    samples: int = 0
    all_samples: int = 0


class Padding(Struct, frozen=True, kw_only=True):
    """The same work at sizes that are no multiples of a power of two, timed in turns with it."""

    case: str
    # Its rate over the row's.
    gain: Speedup


class Choice(Struct, frozen=True, kw_only=True):
    dispatch: str
    # In the module that IREE compiled.
    line: int | None
    op: str
    tiles: str


class Evidence(Struct, frozen=True, kw_only=True):
    profile: Profile | None = None
    # The hottest first.
    loops: list[Loop] = []
    padding: Padding | None = None
    choices: list[Choice] = []
    # What could not be found out, and why.
    gaps: list[str] = []


class Cause(Struct, frozen=True, kw_only=True):
    kind: CauseKind
    # It holds its evidence.
    sentence: str
    # Of the row's time, where that is known.
    share: float | None = None


class Explanation(Struct, frozen=True, kw_only=True):
    row: Identity
    # The row that it is held against, if any.
    against: Identity | None = None
    sentences: list[str]
    causes: list[Cause] = []
    # The evidence as lines of text, under headings.
    sections: dict[str, list[str]] = {}
    evidence: Evidence = Evidence()
