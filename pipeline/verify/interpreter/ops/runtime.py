"""The ops of IREE's flow, util and hal dialects that users' files hold."""

import math
from typing import Any

import numpy as np

from ..bits import packed, unpacked
from ..machine import Run, Use, handles, misfit, mixed, segments
from ..program import Element, Op
from ..tensors import Buffer, Tensor, index_tensor, unknown_where, written
from .tensor import constant, looked_up, reshaped, window

GLOBALS = ("util.global", "ml_program.global")


def initialise(run: Run) -> None:
    """Do what loading the module does."""
    for op in run.program.ops:
        if op.name in GLOBALS:
            run.execute(op)
    for op in run.program.ops:
        if op.name == "util.initializer":
            run.call(op, ())


@handles(*GLOBALS)
def _global(run: Run, op: Op) -> None:
    value = op.attributes.get("initial_value", op.attributes.get("value"))
    declared, found = op.attributes["type"], None
    if declared.element and value is not None:
        found = constant(run, value, declared)
    elif declared.element and None not in declared.shape:
        # IREE starts a global that has no value as zeros.
        found = constant(run, 0, declared).broadcast(declared.shape)
    run.globals[op.attributes["sym_name"]] = found


@handles("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
def _load(run: Run, op: Op) -> Any:
    return run.globals[op.attributes["global"]]


@handles("util.global.store", "ml_program.global_store")
def _store(run: Run, op: Op, value: Any) -> None:
    run.globals[op.attributes["global"]] = value


@handles("util.global.address")
def _address(run: Run, op: Op) -> Any:
    return op.attributes["global"]


@handles("util.global.load.indirect")
def _load_indirect(run: Run, op: Op, name: str) -> Any:
    return run.globals[name]


@handles("util.global.store.indirect")
def _store_indirect(run: Run, op: Op, value: Any, name: str) -> None:
    run.globals[name] = value


@handles("util.optimization_barrier", "util.assume.int", "hal.tensor.barrier")
@handles("flow.tensor.clone", "flow.tensor.transfer", "flow.tensor.barrier", "util.cast")
@handles("flow.tensor.tie_shape", "hal.tensor.transients", "hal.buffer_view.buffer")
@handles("iree_tensor_ext.compute_barrier.start", "iree_tensor_ext.compute_barrier.end")
@handles("iree_encoding.set_encoding", "iree_encoding.unset_encoding", "flow.tensor.encode")
def _unchanged(run: Run, op: Op, *operands: Any) -> list[Any]:
    return list(operands[: len(op.results)])


@handles("util.null", "hal.devices.get", "hal.fence.create", "hal.fence.join", "hal.fence.signal")
@handles("flow.tensor.trace", "util.status.check_ok", "hal.buffer_view.assert")
def _no_value(run: Run, op: Op, *operands: Any) -> None:
    return None


@handles("hal.fence.await")
def _await(run: Run, op: Op, *operands: Any) -> Tensor:
    return Tensor(np.zeros((), np.int32), op.element)


@handles("flow.dispatch.region")
def _dispatch_region(run: Run, op: Op, *operands: Any) -> list[Any]:
    return run.region(op.regions[0])


def _reinterpreted(op: Op, x: Tensor, element: Element, shape: list[int]) -> Tensor:
    if x.element == element:
        return reshaped(op, x, shape)
    count = math.prod(shape)
    if count * element.bits > -(-x.values.size * x.element.bits // 8) * 8:
        raise misfit(op, f"{list(x.shape)} has too few bits for {shape}")
    values = unpacked(packed(x.values, x.element), element, count).reshape(shape)

    def regrouped(flags: Any) -> Any:
        """Each new element gets the largest flag among the old ones that it overlaps."""
        unit = math.gcd(x.element.bits, element.bits)
        pieces = np.repeat(flags.reshape(-1), x.element.bits // unit)
        return np.resize(pieces, (count, element.bits // unit)).max(1).reshape(shape)

    error = None if x.error is None else unknown_where(regrouped(x.error) > 0)
    if x.error is not None and {x.element.kind, element.kind} == {"float", "complex"}:
        error = regrouped(x.error) * (2 if element.kind == "complex" else 1)
    return Tensor(values, element, error, {key: regrouped(m) for key, m in x.undefined.items()})


@handles("flow.tensor.reshape", "flow.tensor.bitcast", "iree_tensor_ext.bitcast")
def _reshape(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), _, sizes = segments(op, operands)
    if source.element != op.element:
        run.note(Use(op, "bits", source))
    return _reinterpreted(op, source, op.element, mixed(op.types[0].shape, sizes))


@handles("hal.tensor.import")
def _import(run: Run, op: Op, *operands: Any) -> Tensor:
    (buffer,), sizes, *_ = segments(op, operands)
    return _reinterpreted(op, buffer.tensor, op.element, mixed(op.types[0].shape, sizes))


@handles("hal.tensor.export")
def _export(run: Run, op: Op, source: Tensor, *_: Any) -> Buffer:
    return Buffer(source)


@handles("hal.tensor.alias")
def _alias(run: Run, op: Op, *operands: Any) -> Tensor:
    (source,), _, (storage,), *_ = segments(op, operands)
    if isinstance(storage, Buffer):
        storage.tensor, storage.is_written = source, True
    result: Tensor = source
    return result


@handles("hal.buffer_view.dim")
def _view_dim(run: Run, op: Op, buffer: Buffer) -> Tensor:
    return index_tensor(buffer.tensor.shape[op.attributes["index"]])


@handles("hal.buffer_view.rank")
def _view_rank(run: Run, op: Op, buffer: Buffer) -> Tensor:
    return index_tensor(len(buffer.tensor.shape))


@handles("flow.tensor.load")
def _load_element(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), _, indices = segments(op, operands)
    return looked_up(run, op, source, indices)


@handles("flow.tensor.store")
def _store_element(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (value,), (target,), _, indices = segments(op, operands)
    ones = [1] * len(indices)
    return written(target, window(run, op, target.shape, indices, ones, ones), value)


@handles("flow.tensor.slice")
def _slice(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), _, starts, lengths, _ = segments(op, operands)
    result: Tensor = source[
        window(run, op, source.shape, starts, [*map(int, lengths)], [1] * len(starts))
    ]
    return result


@handles("flow.tensor.update")
def _update(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (target,), _, starts, (update,), _ = segments(op, operands)
    place = window(run, op, target.shape, starts, update.shape, [1] * len(starts))
    return written(target, place, update)
