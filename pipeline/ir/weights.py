"""Turns torch-mlir's function, which takes its weights as arguments, into a module of its own."""

from collections.abc import Mapping
from dataclasses import replace

from iree.compiler import ir

from ..core.assets import render_mlir
from ..core.errors import RowError
from ..core.tensors import WEIGHTS_SCOPE, Signature, TensorType
from .modules import functions_of, run_passes

# The inliner leaves a function that holds an op of tm_tensor.
_PASSES = "func.func(torch-iree-tm-tensor-to-linalg-ext),inline,canonicalize,cse,symbol-dce"


def _signless(tensor: TensorType) -> TensorType:
    """In torch-mlir's linalg, only the ops know that an integer is unsigned."""
    return tensor.of(f"i{tensor.element.bits}") if tensor.element.kind == "unsigned" else tensor


def bind_weights(
    text: str, weights: Mapping[str, TensorType], signature: Signature, generic_form: bool
) -> bytes:
    weights = {key: _signless(tensor) for key, tensor in weights.items()}
    inputs, results = (tuple(map(_signless, x)) for x in (signature.inputs, signature.results))
    signature = replace(signature, inputs=inputs, results=results)
    with ir.Context(), ir.Location.unknown():
        try:
            exported = ir.Module.parse(text)
            forward = functions_of(exported)["forward"]
            forward.attributes["sym_visibility"] = ir.StringAttr.get("private")
            function = forward.get_asm(print_generic_op_form=True, use_local_scope=True)
            values: dict[str, object] = {
                "forward": function,
                "weights": weights,
                "signature": signature,
            }
            values["call"] = forward.name.replace(".func", ".call")
            # The data of its constants follows the module, and is not printed with the function.
            _, mark, resources = text.partition("{-#")
            wrapper = render_mlir("workloads/model", scope=WEIGHTS_SCOPE, **values)
            module = ir.Module.parse(wrapper + mark + resources)
            run_passes(module, _PASSES)
        except ir.MLIRError as error:
            cause = error.error_diagnostics[0].message
            raise RowError(
                "compile-error", f"IREE cannot read torch-mlir's module: {cause}"
            ) from None
        return str(module.operation.get_asm(print_generic_op_form=generic_form)).encode()
