"""Runs a program in a Python process, which is suspended between its turns."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

from ..process.child import Child
from ..toolchain.context import Context
from .base import Executor, LoadRequest, LoadResult, Turns

# Starts a module load in the worker, given the time limit of a call.
Loader = Callable[[LoadRequest, float], Turns]

_load_numbers = itertools.count()
# In the worker: the loads that are between two turns.
_paused: dict[int, Turns] = {}


class Engine(Protocol):
    """Pickled into the worker."""

    @property
    def environment(self) -> Mapping[str, str]: ...

    @property
    def engine_module(self) -> str: ...

    def start(self) -> str:
        """Set the engine up, once for a process, and describe it."""


class ChildExecutor(Executor):
    """Has a process of its own, so that a faulty kernel is checked where it harms no other."""

    def __init__(self, engine: Engine, loader: Loader, context: Context) -> None:
        self._loader, self._timeout_s = loader, context.settings.timeout
        self._start_child = partial(
            Child,
            context.processes,
            "the kernel",
            "run-error",
            context.cpus,
            engine.environment,
            (type(self).__module__, engine.engine_module),
        )
        self._child = self._start_child()
        self._output: list[str] = []

    def turns(self, request: LoadRequest, host: Executor | None = None) -> Turns:
        child = (host if isinstance(host, ChildExecutor) else self)._living_child()
        number = next(_load_numbers)
        try:
            child.call(self._timeout_s, _start, number, self._loader, request, self._timeout_s)
            while (result := self._resume(child, number)) is None:
                if host is None:
                    self._note_footprint(child)
                yield
        except BaseException:
            # Other rows must not go on in a process that this one may have damaged.
            child.kill()
            raise
        return result

    def _living_child(self) -> Child:
        if not self._child.is_alive:
            self._child.close()
            self._child = self._start_child()
        return self._child

    def _resume(self, child: Child, number: int) -> LoadResult | None:
        try:
            return child.call(self._timeout_s, _take_turn, number)
        finally:
            self._output += filter(None, [child.take_output()])

    def _note_footprint(self, child: Child) -> None:
        self.footprint_bytes = child.resident_bytes

    def close(self) -> str:
        output = "".join([*self._output, self._child.take_output()])
        self._child.close()
        return output


def _start(number: int, loader: Loader, request: LoadRequest, timeout_s: float) -> None:
    _paused[number] = loader(request, timeout_s)


def _take_turn(number: int) -> LoadResult | None:
    try:
        return next(_paused[number])
    except StopIteration as end:
        del _paused[number]
        result: LoadResult = end.value
        return result
