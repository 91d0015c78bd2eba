"""Turns an ONNX model into linalg, through IREE's importer. Only child processes import it."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from iree.runtime import ParameterIndex

from ..core.errors import RowError, UsageError
from ..core.tensors import TensorType
from ..ir.modules import functions_of, run_passes
from . import onnx_graph
from .exported import WEIGHTS_FILE, Exported

_TO_LINALG = "torch-onnx-to-torch-backend-pipeline,torch-to-iree{emit-async-entry-points=false}"
_LOOKUPS = ("Gather", "GatherND", "GatherElements", "Slice")


def import_model(path: Path, inputs: Sequence[TensorType], folder: Path) -> Exported:
    """Leaves the weights in `folder`."""
    model = onnx_graph.load(path)
    onnx_graph.fix_sizes(model, inputs)
    dtypes = [onnx_graph.dtype_of(each, path) for each in model.graph.outputs]
    weights = onnx_graph.take_weights(model)
    types = {key: onnx_graph.weight_type(tensor) for key, tensor in weights.items()}
    pairs = zip(model.graph.inputs, types.values(), strict=False)
    read = [x for value, x in pairs if any(y.op_type not in _LOOKUPS for y in value.consumers())]
    text, shapes = _to_linalg(model, path)
    _write_weights(weights, folder / WEIGHTS_FILE)
    return Exported(
        modules={None: (text, types)},
        inputs=(*inputs,),
        results=(*map(TensorType, shapes, dtypes),),
        weight_bytes=sum(each.nbytes for each in types.values()),
        read_bytes=sum(each.nbytes for each in read),
        note="",
    )


def _to_linalg(model: Any, path: Path) -> tuple[str, list[tuple[int, ...]]]:
    """Also returns the shape of each result."""
    with ir.Context() as context, ir.Location.unknown():
        try:
            info = onnx_importer.ModelInfo(onnx_graph.to_proto(model))
            module = info.create_module(context=context)
            importer = onnx_importer.NodeImporter.define_function(info.main_graph, module.operation)
            importer.import_all()
            run_passes(module, _TO_LINALG)
        except ir.MLIRError as error:
            cause = error.error_diagnostics[0].message if error.error_diagnostics else error
            if lacking := re.search(r'legalize .*?"onnx\.(\w+)"', str(cause), re.DOTALL):
                cause = f"it lacks the op {lacking[1]}, or this form of it: {cause}"
            raise RowError("compile-error", f"IREE cannot import it: {cause!s:.500}") from None
        except (onnx_importer.OnnxImportError, RuntimeError) as error:
            raise RowError("compile-error", f"IREE cannot import it: {error!s:.500}") from None
        results = functions_of(module)["forward"].attributes["function_type"].value.results
        for value, result in zip(model.graph.outputs, results, strict=True):
            if not result.has_static_shape:
                raise UsageError(
                    f"{path}: the size of {value.name} does not follow from the inputs' sizes. "
                    "Check that those fit each other, and that it does not depend on the data"
                )
        text = module.operation.get_asm(print_generic_op_form=True)
        return text, [tuple(each.shape) for each in results]


def _write_weights(weights: dict[str, Any], path: Path) -> None:
    index = ParameterIndex()
    for key, tensor in weights.items():
        is_packed = tensor.nbytes < math.prod(tensor.shape)
        raw = tensor.tobytes() if is_packed else np.ascontiguousarray(tensor.numpy()).view(np.uint8)
        index.add_buffer(key, np.frombuffer(raw, np.uint8))
    if weights:
        index.create_archive_file(str(path))
