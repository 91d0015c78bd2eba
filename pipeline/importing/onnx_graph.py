"""Reads an ONNX file, and fixes its sizes. Only child processes import it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.tensors import TensorType
from ..ir.entry import DeclaredValue
from .exported import OnnxInput

# IREE's importer has gaps in the older ones.
_OLDEST_OPSET = 17
# An op may need a constant as its operand, such as a shape. Those are far shorter than this.
_SMALLEST_WEIGHT = 128
_MAX_ROUNDS = 8
_DTYPES = {each.numpy_name: name for name, each in ELEMENT_TYPES.items()}


def load(path: Path) -> Any:
    """External weights stay in their files."""
    try:
        model = onnx_ir.load(path, format="protobuf")
    except Exception as error:
        # protobuf and onnx_ir raise many classes.
        raise UsageError(f"{path} is no ONNX model: {str(error).splitlines()[0]:.200}") from None
    if not model.graph.outputs:
        raise UsageError(f"{path} is no ONNX model: it has no graph with outputs")
    for tensor in (each.const_value for each in model.graph.initializers.values()):
        if isinstance(tensor, onnx_ir.ExternalTensor):
            file = Path(tensor.path)
            if not file.resolve().is_file():
                raise UsageError(f"{path} keeps its weights in {file}, which is missing")
            if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
                raise UsageError(f"{file} is too short for the weights of {path}")
    return passes.RemoveInitializersFromInputsPass()(model).model


def dtype_of(value: Any, path: Path) -> str:
    name = isinstance(value.type, onnx_ir.TensorType) and value.dtype.numpy().name
    if name not in _DTYPES:
        raise UsageError(f"{path}: {value.name} is {value.type}, which ukbench cannot hold")
    return _DTYPES[name]


def read_inputs(path: Path) -> list[OnnxInput]:
    found = []
    for value in load(path).graph.inputs:
        dtype = dtype_of(value, path)
        if value.shape is None:
            raise UsageError(f"{path} does not state the rank of its input {value.name}")
        sizes = [x if isinstance(x, int) and x >= 0 else None for x in value.shape]
        axes = [getattr(x, "value", None) for x in value.shape]
        sides = (
            axis or "?" if size is None else str(size)
            for size, axis in zip(sizes, axes, strict=True)
        )
        declared = DeclaredValue(f"[{', '.join(sides)}] of {dtype}", dtype, (*sizes,))
        found.append(OnnxInput(value.name, declared, (*axes,)))
    return found


def fix_sizes(model: Any, inputs: Sequence[TensorType]) -> None:
    """Also works out whatever the model computes from its sizes alone."""
    passes.InlinePass()(model)
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    for value, tensor in zip(model.graph.inputs, inputs, strict=True):
        value.shape = onnx_ir.Shape(tensor.shape)
    for _ in range(_MAX_ROUNDS):
        if not fold_constants(model, onnx_shape_inference=True).modified:
            break
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(size_limit=_SMALLEST_WEIGHT)(model)


def take_weights(model: Any) -> dict[str, Any]:
    """Make the large constants the first inputs. Returns them by names that are valid in MLIR."""
    graph, weights = model.graph, {}
    large = [x for x in graph.initializers.values() if x.const_value.size >= _SMALLEST_WEIGHT]
    for index, value in enumerate(large):
        tensor = value.const_value
        weights[f"w{index}_{re.sub(r'[^0-9A-Za-z]', '_', value.name)}"] = tensor
        del graph.initializers[value.name]
        value.const_value, value.type = None, onnx_ir.TensorType(tensor.dtype)
        value.shape = onnx_ir.Shape(tensor.shape)
        graph.inputs.insert(index, value)
    return weights


def weight_type(tensor: Any) -> TensorType:
    return TensorType(tuple(tensor.shape), _DTYPES[np.dtype(tensor.dtype.numpy()).name])


def to_proto(model: Any) -> Any:
    onnx_ir.external_data.load_to_model(model)
    proto = onnx_ir.to_proto(model)
    proto.graph.name = "forward"
    if model.opset_imports.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
        proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    return onnx.shape_inference.infer_shapes(proto, data_prop=True)
