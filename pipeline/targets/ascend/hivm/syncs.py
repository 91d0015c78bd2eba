"""Flags between pipes and between cores, and barriers."""

from .cores import CUBE_CORE, VECTOR_CORES, Core
from .errors import FaultError, UnmodelledError
from .parsing import Op
from .registry import Action, handles
from .trace import Barrier, Flag, Pipe

_WITHIN_A_BLOCK = "INTRA_BLOCK_SYNCHRONIZATION"
# From SyncEventIdAllocation.h.
_FLAGS_BETWEEN_CORES = 16


class BlockedError(Exception):
    """The core must wait for another. The op has done nothing, and is to be tried again."""


def _pipe(op: Op, name: str) -> str:
    return op.attribute(name, r"#hivm\.pipe<PIPE_(\w+)>")


@handles(r"hivm\.hir\.get_block_idx")
def _block_index(_op: Op) -> Action:
    return lambda core: core.block.index


@handles(r"hivm\.hir\.get_sub_block_idx")
def _core_index(_op: Op) -> Action:
    return lambda core: core.index


@handles(r"hivm\.hir\.(set|wait)_flag")
def _between_pipes(op: Op, kind: str) -> Action:
    source, target = _pipe(op, "set_pipe"), _pipe(op, "wait_pipe")
    fixed = int(op.find(r"<EVENT_ID(\d+)>") or 0)
    if kind == "set":
        return lambda core, event=fixed: core.set(source, op, core.flag(source, target, event))
    return lambda core, event=fixed: core.wait(target, op, core.flag(source, target, event))


@handles(r"hivm\.hir\.pipe_barrier")
def _barrier(op: Op) -> Action:
    pipe = _pipe(op, "pipe")

    def barrier(core: Core) -> None:
        if core.block.trace is not None:
            core.block.trace.append(Barrier(Pipe(core.name, pipe), op))

    return barrier


@handles(r"hivm\.hir\.sync_block_(set|wait)")
def _between_cores(op: Op, kind: str) -> Action:
    """The cube's flag goes to both vector cores, and the cube waits for both of theirs."""
    if (mode := op.find(r"sync_block_instr_mode<(\w+)")) not in (None, _WITHIN_A_BLOCK):
        raise UnmodelledError(f"{op} in the mode {mode}")
    pipe, fixed = (
        _pipe(op, "tpipe" if kind == "set" else "pipe"),
        op.find(r"static_flag_id = (\d+)"),
    )

    def flags(core: Core, operands: tuple[int, ...]) -> list[Flag]:
        others = VECTOR_CORES if core.name == CUBE_CORE else (CUBE_CORE,)
        ends = ((core.name, x) if kind == "set" else (x, core.name) for x in others)
        if (number := int(fixed or operands[0])) not in range(_FLAGS_BETWEEN_CORES):
            raise FaultError(f"there is no flag {number} between cores")
        return [Flag(f"flag {number} from {x} to {y}", None, True) for x, y in ends]

    def raise_flags(core: Core, *operands: int) -> None:
        for flag in flags(core, operands):
            core.block.raised[flag] += 1
            core.set(pipe, op, flag)

    def await_flags(core: Core, *operands: int) -> None:
        due = flags(core, operands)
        if missing := [flag for flag in due if not core.block.raised[flag]]:
            raise BlockedError(f"{op} on {core.name} waits for {missing[0].name}")
        for flag in due:
            core.block.raised[flag] -= 1
            core.wait(pipe, op, flag)

    return raise_flags if kind == "set" else await_flags
