"""Exports a PyTorch model through torch-mlir. Only child processes import it."""

import math
import re
import traceback
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core.buffers import as_bytes
from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import RowError, UsageError
from ..core.tensors import TensorType
from ..verify.datasets import write_tensor
from ..workloads.libraries import Torch
from . import experts
from .building import build, describe_error
from .exported import WEIGHTS_FILE, Exported
from .flattening import Flat

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_TYPES = {
    getattr(torch, each.numpy_name): name
    for name, each in ELEMENT_TYPES.items()
    if hasattr(torch, each.numpy_name) and not each.is_packed
}


def export_model(path: Path, function: str, forms: Collection[str], folder: Path) -> Exported:
    """Leaves the example inputs, eager PyTorch's results and the weights in `folder`."""
    model = build(path, function)
    results = _run_eagerly(model, path)
    for kind, tensors in (("input", model.examples), ("result", results)):
        for index, tensor in enumerate(tensors):
            _require_plain(tensor, f"{path}: {kind} {index}")
            write_tensor(folder / f"{kind}{index}.bin", _array(tensor))
    program = capture(model, path)
    has_attention = any(node.target == ATTENTION for node in program.graph.nodes)
    # Without attention, both forms are the same module.
    needed = {form: has_attention and form == "fused" for form in forms}
    lower = cache(partial(_lower, program))
    lowered, note = {}, ""
    for fused in set(needed.values()):
        try:
            lowered[fused] = lower(keeps_attention=fused)
        except RowError as error:
            if not fused:
                raise
            lowered[fused] = lower(keeps_attention=False)
            note = f"its attention is decomposed in every variant, since whole, {error}"
    weights = {key: x for each, _ in lowered.values() for key, x in _weights(each).items()}
    _write_weights(weights, folder / WEIGHTS_FILE)
    modules = {
        fused: (text, {key: tensor_type(x) for key, x in _weights(each).items()})
        for fused, (each, text) in lowered.items()
    }
    return Exported(
        modules={form: modules[fused] for form, fused in needed.items()},
        inputs=tuple(map(tensor_type, model.examples)),
        results=tuple(map(tensor_type, results)),
        weight_bytes=sum(each.nbytes for each in weights.values()),
        read_bytes=_read_bytes(program),
        note="; ".join(filter(None, [note, experts.NOTE * bool(experts.grouped_matmuls(program))])),
    )


def tensor_type(tensor: Any) -> TensorType:
    if tensor.dtype not in _TYPES:
        raise RowError("unsupported", f"the model has a tensor of {tensor.dtype}")
    return TensorType(tuple(tensor.shape), _TYPES[tensor.dtype])


def _require_plain(tensor: Any, place: str) -> None:
    if tensor.dtype not in _TYPES or tensor.device.type != "cpu":
        names = ", ".join(ELEMENT_TYPES[each].numpy_name for each in _TYPES.values())
        raise UsageError(
            f"{place} is {list(tensor.shape)} of {tensor.dtype} on {tensor.device}; it must be on "
            f"the CPU, and of {names}"
        )


def _array(tensor: Any) -> Any:
    return Torch().unwrap(tensor.detach().contiguous())


def _run_eagerly(model: Flat, path: Path) -> tuple[Any, ...]:
    try:
        with torch.no_grad():
            results: tuple[Any, ...] = model(*(each.clone() for each in model.examples))
    except Exception as error:
        raise UsageError(
            f"the model fails on its example inputs: {describe_error(error, path)}"
        ) from None
    if not results:
        raise UsageError(f"{path}: the model returns no tensor")
    return results


def capture(model: Flat, path: Path) -> Any:
    try:
        with torch.no_grad():
            return torch.export.export(model, model.examples)
    except Exception as error:
        traceback.print_exc()
        raise RowError(
            "compile-error", f"torch.export failed: {describe_error(error, path)}"
        ) from None


def _lower(program: Any, keeps_attention: bool) -> tuple[Any, str]:
    """The decomposed program, and its MLIR with the weights as its first arguments."""
    from torch_mlir import fx
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    table = {**get_decomposition_table(), **experts.expert_decompositions(program)}
    norm = torch.ops.aten.native_layer_norm.default
    in_f64 = table[norm]
    # torch-mlir would compute this decomposition's variance in f64, which PyTorch does not.
    table[norm] = lambda x, *rest: NotImplemented if x.dtype == torch.float32 else in_f64(x, *rest)
    if keeps_attention:
        table = {op: rule for op, rule in table.items() if "scaled_dot" not in str(op)}
    try:
        program = program.run_decompositions(table)
        if any(each.kind.name != "USER_OUTPUT" for each in program.graph_signature.output_specs):
            raise RowError("unsupported", "the model changes its parameters as it runs")
        _normalise_attention(program.graph_module)
        module = fx.stateless_fx_import(
            program.graph_module,
            output_type="linalg-on-tensors",
            model_name="forward",
            backend_legal_ops=["aten.scaled_dot_product_attention"] if keeps_attention else None,
        )
    except RowError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RowError(
            "compile-error", f"torch-mlir cannot lower the model: {_cause(error):.500}"
        ) from None
    return program, module.operation.get_asm(print_generic_op_form=True)


def _cause(error: Exception) -> str:
    """The error's own line, and the op at which it was raised."""
    lines = str(error).strip().splitlines() or [""]
    if diagnostic := next((line for line in lines if "error:" in line), None):
        return diagnostic
    cause = f"{type(error).__name__}: {lines[0]}"
    nodes = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    node = next((x for x in reversed(nodes) if isinstance(x, torch.fx.Node)), None)
    if node is None:
        return cause
    # A subgraph, such as flex attention's score function, stands for the op that takes it.
    op = node if node.op == "call_function" else next(iter(node.users), node)
    return f"it fails at the op {op.target}, with {cause}"


def _normalise_attention(module: Any) -> None:
    """torch-mlir takes only the default scale, and only a mask of the queries' rank."""

    def prepare(node: Any, index: int, op: Any, argument: object) -> None:
        operand = node.args[index]
        with module.graph.inserting_before(node):
            prepared = module.graph.call_function(op, (operand, argument))
        prepared.meta = {"val": op(operand.meta["val"], argument)}
        node.update_arg(index, prepared)

    for node in [node for node in module.graph.nodes if node.target == ATTENTION]:
        query, scale = node.args[0].meta["val"], node.kwargs.get("scale")
        factor = 1 if scale is None else scale * math.sqrt(query.shape[-1])
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != "scale"}
        if not math.isclose(factor, 1):
            prepare(node, 0, torch.ops.aten.mul.Scalar, factor)
        if len(node.args) > 3 and node.args[3] is not None:
            for _ in range(query.ndim - node.args[3].meta["val"].ndim):
                prepare(node, 3, torch.ops.aten.unsqueeze.default, 0)
    module.recompile()


def _weights(program: Any) -> dict[str, Any]:
    """The weights in the order of their arguments, under names that are valid in MLIR."""
    tensors = {**program.state_dict, **program.constants}
    specs = [each for each in program.graph_signature.input_specs if each.target]
    return {re.sub(r"\W", "_", x.arg.name, flags=re.ASCII): tensors[x.target] for x in specs}


def _read_bytes(program: Any) -> int:
    """The bytes of the weights that every call reads in full, which leaves out lookup tables."""
    names = {each.arg.name for each in program.graph_signature.input_specs if each.target}
    lookups = re.compile(r"embedding|index|gather|slice|select")
    read = (
        node.meta["val"]
        for node in program.graph.nodes
        if node.name in names and any(not lookups.search(str(x.target)) for x in node.users)
    )
    return sum(each.numel() * each.element_size() for each in read)


def _write_weights(weights: dict[str, Any], path: Path) -> None:
    from iree.runtime import ParameterIndex

    index = ParameterIndex()
    for key, tensor in weights.items():
        index.add_buffer(key, as_bytes(np.ascontiguousarray(_array(tensor))))
    if weights:
        index.create_archive_file(str(path))
