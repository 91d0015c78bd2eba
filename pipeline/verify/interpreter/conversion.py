"""Turns the input dialects into linalg, by IREE's input conversion and nothing after it."""

from typing import Any

from iree.compiler import ir

from ...ir.modules import run_passes
from ...ir.values import find_ops
from .program import KEPT_ATTENTION

TORCH_ATTENTION = "torch.aten.scaled_dot_product_attention"
_PIPELINES = {
    "vhlo": "stablehlo-deserialize,iree-stablehlo-input-transformation-pipeline",
    "stablehlo": "iree-stablehlo-input-transformation-pipeline",
    "chlo": "iree-stablehlo-input-transformation-pipeline",
    "tosa": "iree-tosa-input-transformation-pipeline",
    "torch": "torch-to-iree",
    "tm_tensor": "func.func(torch-iree-tm-tensor-to-linalg-ext)",
}


def convert_input(module: Any) -> None:
    if find_ops(module, _is_onnx):
        run_passes(module, "torch-onnx-to-torch-backend-pipeline")
    for op in find_ops(module, lambda op: op.name == TORCH_ATTENTION):
        _keep_attention(op)
    for dialect, pipeline in _PIPELINES.items():
        if dialect in _dialects(module):
            run_passes(module, pipeline)


def _dialects(module: Any) -> set[str]:
    found = {op.name.partition(".")[0] for op in find_ops(module, lambda _: True)}
    functions = find_ops(module, lambda op: op.name == "func.func")
    has_torch = any("!torch." in str(op.attributes["function_type"]) for op in functions)
    return found | {"torch"} if has_torch else found


def _is_onnx(op: Any) -> bool:
    return bool(op.name == "func.func" and "torch.onnx_meta.opset_version" in op.attributes)


def _keep_attention(op: Any) -> None:
    """The conversion makes attention's mask, scale and grouped heads, so it is under test too."""
    query, key, value, mask, dropout, causal, scale, _ = op.operands
    tensors = [query, key, value] + [mask] * (str(mask.type) != "!torch.none")
    options = {"dropout": dropout, "causal": causal, "scale": scale}
    makers = {name: getattr(each.owner, "operation", None) for name, each in options.items()}
    types = [_builtin_type(each.type) for each in (*tensors, op.result)]
    if None in types or not all(x and x.name.startswith("torch.constant") for x in makers.values()):
        return
    attributes = {k: x.attributes["value"] for k, x in makers.items() if x and len(x.attributes)}
    with ir.InsertionPoint(op), op.location:
        operands = [
            ir.Operation.create("torch_c.to_builtin_tensor", [builtin], [each]).result
            for each, builtin in zip(tensors, types, strict=False)
        ]
        kept = ir.Operation.create(KEPT_ATTENTION, types[-1:], operands, attributes)
        back = ir.Operation.create("torch_c.from_builtin_tensor", [op.result.type], [kept.result])
    op.result.replace_all_uses_with(back.result)
    op.erase()


def _builtin_type(torch_type: Any) -> Any:
    """The torch dialect has no bindings here, so its types can only be printed."""
    kind, _, rest = str(torch_type).partition("<[")
    sides, _, element = rest.removesuffix(">").partition("],")
    if kind != "!torch.vtensor" or element in ("", "unk"):
        return None
    return ir.Type.parse(f"tensor<{sides.replace(',', 'x')}x{element}>")
