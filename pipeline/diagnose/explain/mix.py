"""Counts what one pass of a loop does, and bounds the share of the peak that it can reach."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from iced_x86 import (
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from .disassembly import Body
from .evidence import L1_SETS, LINE_BYTES, Bound, Loop, Stride

_NAMES = {number: name.lower() for name, number in vars(Mnemonic).items() if name.isupper()}
# The products that each makes for 4 bytes of a register.
_MULTIPLIES = {
    r"v?(fn?m(add|sub)\d+|mul)[ps]s|v?pmulld": 1,
    r"v?(fn?m(add|sub)\d+|mul)[ps]d|v?pmulu?dq": 0.5,
    r"v(fn?m(add|sub)\d+|mul)ph|vdpbf16ps|vpdpw[su]+ds?|v?pmaddwd|v?pmullw": 2,
    r"vpdpb[su]+ds?|v?pmaddubsw": 4,
}
_SHUFFLE = re.compile(r"v?p?(shuf|perm|unpck|blend|align|insert|insr|extr|pack|mov[sz]x|mov.*dup)")
_MOVE = re.compile(r"v?p?(mov|broadcast|maskmov|gather|scatter)")
_ARITHMETIC = re.compile(r"v?(add|sub|div|sqrt|min|max|mul|fn?m(add|sub)\d+)[ps][sdh]$|v?padd")
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
# What the widest of today's cores does in a cycle, so that the bound holds for all of them.
_MULTIPLIERS, _VECTOR_PORTS, _LOAD_PORTS, _ISSUE_WIDTH = 2, 4, 2, 8
_MULTIPLY_LATENCY, _ADD_LATENCY = 4, 2
_FEWEST_WAYS = 8
# A smaller power of two reaches enough sets.
_LEAST_STRIDE = 512
_LISTED = 48


@dataclass(frozen=True)
class Core:
    """What a multiplier takes in a cycle."""

    vector_bytes: int
    # For the row's type, in 4 bytes.
    products: float

    @classmethod
    def of(cls, cpu: str, features: Sequence[str], dtype: str | None) -> Self:
        """`features` are by Linux's names. Zen 4 runs a 512-bit instruction as two halves."""
        has = {*features}
        width = 64 if "avx512f" in has and cpu != "znver4" else 32 if "avx" in has else 16
        products = {"f64": 0.5, "bf16": 2 if "avx512_bf16" in has else 1}
        products["i8"] = 4 if has & {"avx512_vnni", "avx_vnni"} else 2
        return cls(width, products.get(dtype or "", 1))


@dataclass(frozen=True)
class _Access:
    base: int
    index: int
    scale: int
    offset: int


@dataclass(frozen=True)
class _Step:
    name: str
    # Of its widest vector register; that of one element if it is scalar; 0 if it has none.
    vector_bytes: int
    products: float
    reads: frozenset[int]
    writes: frozenset[int]
    load: _Access | None
    store: _Access | None

    @property
    def is_arithmetic(self) -> bool:
        return bool(self.products or _ARITHMETIC.match(self.name))


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _step(instruction: Instruction, factory: InstructionInfoFactory) -> _Step:
    name, info = _NAMES[instruction.mnemonic], factory.info(instruction)
    operands = map(instruction.op_register, range(instruction.op_count))
    sizes = [RegisterExt.size(x) for x in operands if RegisterExt.is_vector_register(x)]
    width = max(sizes, default=0)
    # Packed integer instructions, such as vpmaxsd, only end alike.
    if width and name[-2:] in ("ss", "sd", "sh") and not re.match("v?(p|broadcast)", name):
        width = 8 if name.endswith("d") else 4
    rate = next((x for pattern, x in _MULTIPLIES.items() if re.fullmatch(pattern, name)), 0)

    def registers(kinds: Sequence[int]) -> frozenset[int]:
        used = (x.register for x in info.used_registers() if x.access in kinds)
        return frozenset(map(RegisterExt.full_register, used))

    def memory(kinds: Sequence[int]) -> _Access | None:
        used = (x for x in info.used_memory() if x.access in kinds)
        return next(
            (_Access(x.base, x.index, x.scale, _signed(x.displacement)) for x in used), None
        )

    # With a constant it computes an address.
    is_scalar_product = name == "imul" and instruction.op_count == 2
    return _Step(
        name,
        width,
        1 if is_scalar_product else rate * width / 4,
        registers(_READS),
        registers(_WRITES),
        memory(_READS),
        memory(_WRITES),
    )


def measure_loop(body: Body, core: Core, share: float | None) -> Loop:
    factory = InstructionInfoFactory()
    steps = [_step(each, factory) for each in body.instructions]
    vector = [each for each in steps if each.vector_bytes]
    if vector:
        # Beside vector code, integer products are addresses too.
        multiplies = [each for each in vector if each.products]
    else:
        multiplies = [each for each in steps if each.products and body.is_innermost]
    arithmetic = multiplies or [each for each in vector if each.is_arithmetic]
    widths = Counter(each.vector_bytes for each in arithmetic or vector)
    loads, stores = [x.load for x in vector if x.load], [x.store for x in vector if x.store]
    updates = [each for each in stores if each in loads]

    def is_spill(access: _Access) -> bool:
        """An array on the stack that is only read, or only written, is the kernel's own buffer."""
        is_slot = access.base in (Register.RSP, Register.RBP) and not access.index
        return access.base in body.stack and (is_slot or access in updates)

    bound, cycles = max(_cycles(steps, multiplies, core).items(), key=lambda item: item[1])
    products = sum(each.products for each in multiplies)
    peak = _MULTIPLIERS * core.vector_bytes / 4 * core.products
    width = max(widths, key=widths.__getitem__, default=0)
    return Loop(
        function=body.function,
        address=body.instructions[0].ip,
        share=share,
        instructions=len(steps),
        vector_bits=8 * width if width >= 16 else 0,
        machine_bits=8 * core.vector_bytes,
        multiply_adds=len(multiplies),
        products=products,
        has_arithmetic=bool(arithmetic),
        loads=sum(bool(each.load) for each in steps),
        stores=sum(bool(each.store) for each in steps),
        shuffles=sum(bool(_SHUFFLE.match(each.name)) for each in vector),
        spills=sum(map(is_spill, stores)),
        reloads=sum(map(is_spill, loads)),
        updates=len(updates),
        bound=bound,
        cycles=cycles,
        allowed_share=min(products / cycles / peak, 1) if products else None,
        stride=_worst_stride(body.instructions, steps, body.stack),
        listing=[f"{each.ip:x}: {each}" for each in body.instructions[:_LISTED]],
    )


def _cycles(steps: Sequence[_Step], multiplies: Sequence[_Step], core: Core) -> dict[Bound, float]:
    def slots(chosen: Sequence[_Step]) -> float:
        return sum(max(each.vector_bytes / core.vector_bytes, 1) for each in chosen)

    vector = [each for each in steps if each.vector_bytes]
    stores = [each for each in steps if each.store]
    return {
        "multipliers": slots(multiplies) / _MULTIPLIERS,
        "vector ports": slots([x for x in vector if not _MOVE.match(x.name)]) / _VECTOR_PORTS,
        "loads": sum(bool(each.load) for each in vector) / _LOAD_PORTS,
        "stores": sum(1 if each.vector_bytes == 64 else 0.5 for each in stores),
        "issue width": len(steps) / _ISSUE_WIDTH,
        "latency": _carried_latency(vector),
    }


def _carried_latency(steps: Sequence[_Step]) -> float:
    """How much later each pass ends than the one before, if it waited only for registers."""
    ready: dict[int, int] = defaultdict(int)
    ends = []
    for _ in range(3):
        for step in steps:
            is_add = step.is_arithmetic and not step.name.startswith(("vp", "p"))
            latency = _MULTIPLY_LATENCY if step.products else _ADD_LATENCY if is_add else 0
            start = max((ready[each] for each in step.reads), default=0)
            ready |= dict.fromkeys(step.writes, start + latency)
        ends.append(dict(ready))
    return max((end - ends[-2].get(x, 0) for x, end in ends[-1].items()), default=0)


def _increments(instructions: Sequence[Instruction]) -> Mapping[int, int]:
    """What a pass adds to each register, as far as constants show it."""
    increments: dict[int, int] = defaultdict(int)
    for each in instructions:
        name = _NAMES[each.mnemonic]
        if each.op_count != 2 or each.op0_kind != OpKind.REGISTER:
            continue
        register = RegisterExt.full_register(each.op0_register)
        if name in ("add", "sub") and each.op1_kind not in (OpKind.REGISTER, OpKind.MEMORY):
            increments[register] += _signed(each.immediate(1)) * (1 if name == "add" else -1)
        elif name == "lea" and each.memory_base == register and not each.memory_index:
            increments[register] += _signed(each.memory_displacement)
    return increments


def _worst_stride(
    instructions: Sequence[Instruction], steps: Sequence[_Step], stack: frozenset[int]
) -> Stride | None:
    """A walk through memory that keeps to a few of L1's sets, and overfills them."""
    increments = _increments(instructions)
    walks: dict[tuple[int, int, int], set[int]] = defaultdict(set)
    for access in (x for step in steps for x in (step.load, step.store) if x):
        if access.base not in (*stack, Register.RIP, Register.NONE):
            walks[access.base, access.index, access.scale].add(access.offset)
    found = []
    for (base, index, scale), offsets in walks.items():
        step = increments.get(base, 0) + scale * increments.get(index, 0)
        passes = 4 * L1_SETS if step and not step % _LEAST_STRIDE else 1
        lines = {(x + i * step) // LINE_BYTES for x in offsets for i in range(passes)}
        sets = {line % L1_SETS for line in lines}
        if len(lines) > _FEWEST_WAYS * len(sets) and 2 * len(sets) <= L1_SETS:
            # An unrolled loop takes several strides in a pass.
            starts = (y for x, y in pairwise(sorted(offsets)) if y - x > LINE_BYTES)
            apart = (x - min(offsets) for x in starts)
            stride = math.gcd(step * (passes > 1), *(x - x % LINE_BYTES for x in apart))
            found.append(Stride(bytes=stride, sets=len(sets)))
    return min(found, key=lambda each: each.sets, default=None)
