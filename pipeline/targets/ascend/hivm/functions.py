"""Turns a function into a list of steps with jumps, which a core can leave and come back to."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import cube, memrefs, registers, scalars, syncs, transfers, vectors  # noqa: F401
from .cores import Core
from .errors import FaultError, UnmodelledError
from .memory import Memref
from .parsing import Block, Op
from .registry import Action, action_of
from .trace import VECTOR

Values = dict[str, Any]
# It returns the label to go on at, or None for the next step.
Step = Callable[[Core, Values], object]

_END = "end"
# Masks are made beside the vector unit's work.
_FREE_INSTRUCTIONS = ("pge", "plt", "init.")


def _assigning(op: Op, action: Action) -> Step:
    names, results = op.operands, op.results

    def step(core: Core, values: Values) -> None:
        values[result] = action(core, *[values[name] for name in names])

    def step_of_several(core: Core, values: Values) -> None:
        found = action(core, *[values[name] for name in names])
        if results:
            values.update(zip(results, found, strict=True))

    result = results[0] if results else ""
    return step if len(results) == 1 else step_of_several


def _jump(label: object, names: Sequence[str] = (), sources: Sequence[str] = ()) -> Step:
    def step(_: Core, values: Values) -> object:
        values.update(zip(names, [values[each] for each in sources], strict=True))
        return label

    return step


class Function:
    """Raises UnmodelledError for the first op that has no handler."""

    def __init__(self, op: Op, functions: Mapping[str, Op]) -> None:
        self._functions = functions
        self._steps: list[tuple[Step, Op, bool]] = []
        self._labels: dict[object, int] = {}
        (blocks,) = op.regions
        self.arguments = blocks[0].arguments
        self._blocks = {block.label: block for block in blocks}
        for block in blocks:
            self._mark(block.label)
            for each in block.ops:
                self._add(each)
        self._mark(_END)

    def _mark(self, label: object) -> None:
        self._labels[label] = len(self._steps)

    def _emit(self, step: Step, op: Op) -> None:
        name = op.name.partition(".intr.hivm.")[2]
        self._steps.append((step, op, bool(name) and not name.startswith(_FREE_INSTRUCTIONS)))

    def _add(self, op: Op) -> None:
        if op.name == "func.return":
            self._emit(_jump(_END), op)
        elif op.name in ("cf.br", "cf.cond_br"):
            self._add_branch(op)
        elif op.name == "scf.for":
            self._add_loop(op)
        elif op.name == "scf.if":
            self._add_choice(op)
        elif op.name == "func.call" and op.callee in self._functions:
            callee = Function(self._functions[op.callee], self._functions)
            self._emit(_assigning(op, _VectorCall(op, callee)), op)
        else:
            self._emit(_assigning(op, action_of(op)), op)

    def _add_branch(self, op: Op) -> None:
        sources, jumps = op.operands[op.name == "cf.cond_br" :], []
        for label in op.successors:
            names = self._blocks[label].arguments
            jumps.append(_jump(label, names, sources[: len(names)]))
            sources = sources[len(names) :]

        def choose(core: Core, values: Values) -> object:
            return jumps[not values[op.operands[0]]](core, values)

        self._emit(choose if jumps[1:] else jumps[0], op)

    def _add_body(self, block: Block, results: Sequence[str]) -> None:
        *ops, last = block.ops
        for each in ops:
            self._add(each)
        self._emit(_jump(None, results, last.operands), last)

    def _add_loop(self, op: Op) -> None:
        if "autoblockify.subloop" in op.text:
            raise UnmodelledError("the loop over programs that --enable-auto-blockify-loop makes")
        (first, end, stride, *initial), ((body,),) = op.operands, op.regions
        counter, *carried = body.arguments

        def advance(_: Core, values: Values) -> object:
            values[counter] += values[stride]
            return op, "test"

        self._emit(_jump(None, body.arguments, [first, *initial]), op)
        self._mark((op, "test"))
        self._emit(lambda _, x: None if x[counter] < x[end] else (op, "done"), op)
        self._add_body(body, carried)
        self._emit(advance, op)
        self._mark((op, "done"))
        self._emit(_jump(None, op.results, carried), op)

    def _add_choice(self, op: Op) -> None:
        holds = operator.itemgetter(op.operands[0])
        self._emit(lambda _, values: None if holds(values) else (op, "else"), op)
        self._add_body(op.regions[0][0], op.results)
        self._emit(_jump((op, "done")), op)
        self._mark((op, "else"))
        for block in op.regions[1]:
            self._add_body(block, op.results)
        self._mark((op, "done"))

    def run(self, core: Core, values: Values, place: int = 0) -> tuple[int, str]:
        """Returns where it stopped, and what it waits for. That is empty if it has ended."""
        steps, labels, count, instructions = self._steps, self._labels, 0, 0
        try:
            while place < len(steps):
                step, op, is_instruction = steps[place]
                label = step(core, values)
                place = place + 1 if label is None else labels[label]
                count, instructions = count + 1, instructions + is_instruction
        except syncs.BlockedError as blocked:
            return place, str(blocked)
        except FaultError as fault:
            raise FaultError(f"in {op}, {fault}") from None
        except (TypeError, ValueError) as error:
            raise UnmodelledError(f"this form of {op} ({error})") from None
        finally:
            core.block.effort += count + 3 * instructions
            core.instructions += instructions
        return place, ""


class _VectorCall:
    """A vector function is one piece of work for the vector pipe, on the buffers it is given."""

    def __init__(self, op: Op, function: Function) -> None:
        self._op, self._function = op, function
        # By its arguments: what it reads and writes of them, its instructions, and its effort.
        self._known: dict[object, tuple[list[list[int]], int, float]] = {}

    def __call__(self, core: Core, *arguments: Any) -> None:
        values = dict(zip(self._function.arguments, arguments, strict=True))
        if core.block.trace is None:
            self._function.run(core, values)
            return
        buffers = [each for each in arguments if isinstance(each, Memref)]
        key = tuple(x[1:] if isinstance(x, Memref) else None for x in arguments)
        effort, trace = core.block.effort, core.block.trace
        if key not in self._known:
            core.instructions, core.touched, core.block.trace = 0, (set(), set()), None
            self._function.run(core, values)
            used = [
                [i for i, x in enumerate(buffers) if (x.memory, x.base) in touched]
                for touched in core.touched
            ]
            self._known[key] = used, core.instructions, core.block.effort - effort
        used, instructions, own_effort = self._known[key]
        core.block.trace, core.block.effort = trace, effort + own_effort
        reads, writes = ([buffers[i] for i in each] for each in used)
        core.work(VECTOR, self._op, reads, writes, instructions)
