"""Runs one program of a kernel, on a cube core and two vector cores or on one vector core."""

from collections.abc import Sequence

import numpy as np

from ..chips import Chip
from .cores import CUBE_CORE, VECTOR_CORES, Block, Core
from .errors import FaultError, UnmodelledError
from .functions import Function
from .memory import Memory, Memref
from .parsing import Op, parse_functions
from .trace import Event

_BYTES = np.dtype(np.int8)


def _workspace_bytes(functions: dict[str, Op]) -> int:
    """Of one program."""
    for name, function in functions.items():
        if name.endswith("_infer_workspace_shape_function"):
            return int(function.regions[0][0].ops[0].attribute("value"))
    return 0


class Machine:
    """Raises UnmodelledError if the IR has an op or a routine that has no handler."""

    def __init__(self, generic_ir: str, chip: Chip) -> None:
        functions = parse_functions(generic_ir)
        self._chip, self._workspace_bytes = chip, _workspace_bytes(functions)
        entries = {
            function.find(r"func_core_type<(\w+)>"): Function(function, functions)
            for function in functions.values()
            if "hacc.entry" in function.text
        }
        if not entries or not {*entries} <= {"AIC", "AIV"}:
            raise UnmodelledError("a kernel that is not split by core")
        self.has_cube = "AIC" in entries
        self._cores = [(CUBE_CORE, 0, entries["AIC"])] if self.has_cube else []
        for index, name in enumerate(VECTOR_CORES[: 1 + self.has_cube] * ("AIV" in entries)):
            self._cores.append((name, index, entries["AIV"]))

    def run(
        self,
        arguments: Sequence[Memref | int],
        index: int,
        count: int,
        trace: list[Event] | None = None,
    ) -> float:
        """Program `index` of a launch of `count`, on poisoned buffers. Returns its effort.

        Raises FaultError or UnmodelledError.
        """
        block, size = Block(self._chip, index, trace), self._workspace_bytes
        workspace = (
            Memory.poisoned("its workspace", size)
            if trace is None
            else Memory("its workspace", size, is_global=True)
        )
        lock = Memref.dense(Memory("the lock", 0), 0, (0,), _BYTES)
        # Only this program's part of the workspace is there.
        given = [0, lock, Memref.dense(workspace, -index * size, (count * size,), _BYTES)]
        given += [*arguments, count, 1, 1]
        waiting = [
            (
                function,
                Core(block, name, place),
                dict(zip(function.arguments, given, strict=True)),
                0,
            )
            for name, place, function in self._cores
        ]
        with np.errstate(all="ignore"):
            while waiting:
                effort = block.effort
                stops = [(x, *x[0].run(*x[1:])) for x in waiting]
                waiting = [(*x[:3], place) for x, place, cause in stops if cause]
                if waiting and block.effort == effort:
                    causes = " and ".join(cause for _, _, cause in stops if cause)
                    raise FaultError(
                        f"a wait can never end: {causes}, which nothing is left to set"
                    )
        return block.effort
