"""Calls, branches and loops: the func, cf and scf dialects."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.errors import RowError
from ....core.tensors import Array
from ..machine import Jump, Run, handles, mixed, segments
from ..program import BOOL, LackingError, Op
from ..tensors import Tensor, chosen, index_tensor, selected


@handles("func.call", "util.call")
def _call(run: Run, op: Op, *operands: Any) -> list[Any]:
    return run.call(run.symbol(op.attributes["callee"]), operands)


@handles("cf.br")
def _branch(run: Run, op: Op, *operands: Any) -> Jump:
    return Jump(op.successors[0], operands)


@handles("cf.cond_br")
def _branch_if(run: Run, op: Op, *operands: Any) -> Jump:
    (condition,), *arguments = segments(op, operands)
    taken = 0 if int(condition) else 1
    return Jump(op.successors[taken], arguments[taken])


@handles("cf.assert")
def _assert(run: Run, op: Op, condition: Tensor) -> None:
    if run.uses is None and not (condition.values | (condition.slack > 0)).all():
        raise RowError("unsupported", f"{op.place} fails on these inputs: {op.attributes['msg']}")


@handles("scf.execute_region")
def _execute(run: Run, op: Op) -> list[Any]:
    return run.region(op.regions[0])


@handles("scf.if")
def _if(run: Run, op: Op, condition: Tensor) -> list[Any]:
    is_settled = not condition.slack.any() or not op.results
    if is_settled and (condition.values.all() or not condition.values.any()):
        region = op.regions[0 if condition.values.all() else 1]
        results = run.region(region) if region else []
        return [x.marked(condition.undefined) if isinstance(x, Tensor) else x for x in results]
    # Within a loop's body, each element takes its own way.
    yes, no = (run.region(region) for region in op.regions)
    return [selected(condition, *pair) for pair in zip(yes, no, strict=True)]


@handles("scf.index_switch")
def _switch(run: Run, op: Op, index: Tensor) -> list[Any]:
    cases = op.attributes["cases"]
    return run.region(op.regions[cases.index(int(index)) + 1 if int(index) in cases else 0])


@handles("scf.for")
def _for(run: Run, op: Op, low: Tensor, high: Tensor, step: Tensor, *starts: Any) -> list[Any]:
    current = list(starts)
    first, stride = _settled(low), _settled(step)
    # Within a loop's body, each element has its own count.
    turns = -((first - _settled(high)) // stride)
    for turn in range(turns.max(initial=0)):
        counter = Tensor(first + turn * stride, low.element)
        found = run.region(op.regions[0], [counter, *current])
        current = _where(turn < turns, found, current)
    return current


def _settled(value: Tensor) -> Array:
    if value.slack.any():
        raise LackingError("a count that varies with rounding")
    return value.wide


def _where(condition: Array, yes: list[Any], no: list[Any]) -> list[Any]:
    if condition.all() or not condition.any():
        return yes if condition.all() else no
    return [chosen(condition, *pair) for pair in zip(yes, no, strict=True)]


@handles("scf.while")
def _while(run: Run, op: Op, *starts: Any) -> list[Any]:
    current: Sequence[Any] = starts
    results: list[Any] = []
    is_running = np.ones((), bool)
    while True:
        condition, *passed = run.region(op.regions[0], current)
        # Within a loop's body, each element keeps what it had when its own condition failed.
        results = _where(is_running, passed, results)
        (condition,) = _where(is_running, [condition], [Tensor(np.zeros((), bool), BOOL)])
        is_running = _settled(condition) != 0
        if not is_running.any():
            return results
        current = run.region(op.regions[1], passed)


@handles("scf.forall")
def _forall(run: Run, op: Op, *operands: Tensor) -> list[Tensor]:
    *dynamic, outputs = segments(op, operands)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [mixed(op.attributes[name], each) for name, each in zip(names, dynamic, strict=True)]
    *body, last = op.body.ops
    current = dict(zip(op.body.arguments[len(bounds[0]) :], outputs, strict=True))
    for indices in itertools.product(*map(range, *bounds)):
        arguments = [*map(index_tensor, indices), *outputs]
        run.values.update(zip(op.body.arguments, arguments, strict=True))
        for each in body:
            run.execute(each)
        for insert in last.body.ops:
            source, _, *rest = (run.values[each] for each in insert.operands)
            target = insert.operands[1]
            current[target] = run.apply(insert, source, current[target], *rest)
    return list(current.values())
