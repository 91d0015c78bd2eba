"""Calls a user's kernel outside IREE, on buffers that end exactly at a page that cannot be used.

A check of the results misses a stray read, a stray write and a race that happen to do no harm.
"""

import contextlib
import ctypes
import itertools
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from ....core.buffers import as_bytes
from ....core.errors import RowError
from ....core.sizes import round_up
from ....core.tensors import Array, TensorType
from ....process.child import Child, limit_time
from ....toolchain.context import Context
from ....workloads.fills import small_integers
from .plans import UserPlan

GUARDS_FILE = "guards.json"
# A stray access lands within a few rows of its buffer, and these pages cost no memory.
_GUARD_BYTES = 1 << 26
# They leave every remainder that an unrolled loop is likely to have. With the last, any panel is
# both aligned and flush with its guard.
_TILE_STEPS = (1, 2, 3, 8, 13, 64)
_TILE_ALIGNMENT, _CANARY = 64, 0x7B


class Guarded(Struct, frozen=True, kw_only=True):
    """One build of the kernel, in SYMBOL.so."""

    symbol: str
    # M, N and K, or those of the tile.
    sizes: tuple[int, int, int]
    dtypes: tuple[str, str]
    # None for uk_tile.
    parts: int | None
    # Instructions in it that the CPU compiled for does not have.
    lacking: list[str]

    @classmethod
    def of(cls, symbol: str, plan: UserPlan, lacking: list[str]) -> "Guarded":
        work, tile = plan.contraction, plan.entry.tile
        return cls(
            symbol=symbol,
            sizes=tile or (work.m, work.n, work.k),
            dtypes=(work.a.dtype, work.c.dtype),
            parts=None if tile else plan.threads,
            lacking=lacking,
        )

    @property
    def buffers(self) -> tuple[str, str, str]:
        return ("a", "b", "c") if self.parts else ("lhs", "rhs", "out")


class _Trap(NamedTuple):
    buffer: int
    kind: Literal["past the end of", "before the start of", "to"]
    # Whether reading is allowed, so that only a write is caught.
    is_readable: bool


def find_fault(folder: Path, context: Context) -> str:
    """Empty if there is none, or if the binary in `folder` holds no user's kernel."""
    if not (file := folder / GUARDS_FILE).exists():
        return ""
    kernels = msgspec.json.decode(file.read_bytes(), type=list[Guarded])
    return next(filter(None, (_fault_of(each, folder, context) for each in kernels)), "")


def _fault_of(kernel: Guarded, folder: Path, context: Context) -> str:
    def attempt(traps: Sequence[_Trap]) -> str | RowError:
        child = Child(context.processes, "the kernel", "run-error", preload=[__name__])
        timeout_s = context.settings.timeout * (kernel.parts or 1)
        with contextlib.closing(child):
            try:
                return child.call(timeout_s, _call, kernel, folder.absolute(), traps, timeout_s)
            except RowError as error:
                return error

    for side in ("past the end of", "before the start of"):
        edges = [_Trap(buffer, side, False) for buffer in range(3)]
        inputs = [_Trap(buffer, "to", True) for buffer in range(2)]
        outcome = attempt([*edges, *inputs])
        if isinstance(outcome, RowError) and "SIGILL" in outcome.message and kernel.lacking:
            return f"this CPU lacks an instruction of the kernel: {', '.join(kernel.lacking)}"
        if isinstance(outcome, RowError):
            # Which trap it was shows when they are set one at a time.
            is_trapped = "SIGSEGV" in outcome.message and not isinstance(attempt([]), RowError)
            writes = [trap._replace(is_readable=True) for trap in edges]
            for trap in [*inputs, *writes, *edges] if is_trapped else ():
                if isinstance(attempt([trap]), RowError):
                    verb = "writes" if trap.is_readable else "reads"
                    return f"the kernel {verb} {trap.kind} {kernel.buffers[trap.buffer]}"
            return ""
        if outcome:
            return outcome
    return ""


def _placed(values: Array, traps: Sequence[_Trap], alignment: int) -> tuple[Array, Array]:
    """A copy that starts or ends at its guard, and the bytes that its alignment leaves after it."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
    at_end = any(trap.kind == "past the end of" for trap in traps)
    length = round_up(values.nbytes, alignment)
    array, slack = np.split(
        pages[_GUARD_BYTES + (size - length) * at_end :][:length], [values.nbytes]
    )
    array[:], slack[:] = as_bytes(values), _CANARY
    spans = {
        "before the start of": (0, _GUARD_BYTES),
        "to": (_GUARD_BYTES, size),
        "past the end of": (_GUARD_BYTES + size, _GUARD_BYTES),
    }
    for trap in traps:
        start, length = spans[trap.kind]
        address, access = (
            ctypes.c_void_p(pages.ctypes.data + start),
            mmap.PROT_READ * trap.is_readable,
        )
        if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(length), access):
            raise OSError("mprotect failed")
    return array.view(values.dtype).reshape(values.shape), slack


def _call(kernel: Guarded, folder: Path, traps: Sequence[_Trap], timeout_s: float) -> str:
    """In a child, which a trap kills."""
    function = getattr(ctypes.CDLL(str(folder / f"{kernel.symbol}.so")), f"{kernel.symbol}_entry")
    (m, n, k), (narrow, wide), rng = kernel.sizes, kernel.dtypes, np.random.default_rng(0)

    def operands(*types: TensorType) -> list[tuple[Array, Array]]:
        alignment = 1 if kernel.parts else _TILE_ALIGNMENT
        values = (small_integers(tensor, rng, 1) for tensor in types)
        return [
            _placed(x, [y for y in traps if y.buffer == i], alignment) for i, x in enumerate(values)
        ]

    def call(*arguments: Array | int) -> None:
        limit_time(timeout_s)
        function(*(x if isinstance(x, int) else ctypes.c_void_p(x.ctypes.data) for x in arguments))

    if kernel.parts is None:
        for steps, accumulate in itertools.product(_TILE_STEPS, (0, 1)):
            panels = (TensorType((steps, side, k), narrow) for side in (m, n))
            (lhs, _), (rhs, _), (out, slack) = operands(*panels, TensorType((m, n), wide))
            sums = np.einsum("smk,snk->mn", *(x.astype(float) for x in (lhs, rhs)))
            sums += accumulate * out.astype(float)
            call(out, lhs, rhs, steps, accumulate)
            if (slack != _CANARY).any():
                return "the kernel writes past the end of out"
            # Sums of a few ones are exact in any type.
            if np.abs(sums).max() < 128 and not np.array_equal(out.astype(float), sums):
                return f"uk_tile gives a wrong tile for k1={steps} and accumulate={accumulate}"
        return ""
    (a, _), (b, _), (c, _) = operands(
        TensorType((m, k), narrow), TensorType((k, n), narrow), TensorType((m, n), wide)
    )
    # No sum of small integers has these bits.
    bits, writer = c.view(f"u{c.itemsize}"), np.full(c.shape, -1, np.int16)
    unwritten = bits.dtype.type(0x7B7B7B7B7B7B7B7B >> 64 - 8 * c.itemsize)
    for part in range(kernel.parts):
        bits.fill(unwritten)
        call(a, b, c, part, kernel.parts)
        written = bits != unwritten
        if (twice := written & (writer >= 0)).any():
            place = np.unravel_index(np.argmax(twice), c.shape)
            element = "".join(f"[{index}]" for index in place)
            return f"the parts race: {writer[place]} and {part} both write c{element}"
        writer[written] = part
    return ""
