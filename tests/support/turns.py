"""Records who takes each turn of the timed module loads."""

from typing import NamedTuple

from ukbench.executors.suspended import ChildExecutor


class Turn(NamedTuple):
    # Of the row's folder, or the name of a baseline.
    name: str
    pid: int


def record_turns(monkeypatch):
    taken, turns = [], ChildExecutor.turns

    def spy(executor, request, host=None):
        program, load = executor._loader.args[0], turns(executor, request, host)
        name = (
            str(program.binary.parent) if hasattr(program, "binary") else program.baseline.variant
        )
        for _ in range(request.turns):
            next(load)
            taken.extend([Turn(name, (host or executor)._child._process.pid)] * request.timed)
            yield
        return (yield from load)

    monkeypatch.setattr(ChildExecutor, "turns", spy)
    return taken
