"""Opens a case that names a function which builds a PyTorch model."""

import contextlib
from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..core.errors import RowError, UsageError
from ..core.packages import installed_version
from ..core.tensors import Array, Signature, TensorType
from ..ir.entry import FunctionAnalysis
from ..ir.sources import Source, ask_mlir
from ..process.child import Child
from ..toolchain.context import Context
from ..verify.datasets import map_tensor
from ..workloads.base import Baseline, BaselineCall
from ..workloads.cases import Case, expand_table
from ..workloads.imported import Model, unescape
from ..workloads.libraries import Library
from .exported import WEIGHTS_FILE, Exported
from .opened import UserProgram


def open_model(
    op: Model, root: Path, forms: Collection[str], scratch: Path, context: Context
) -> UserProgram:
    path, function = find_builder(op, root)
    _require_installed("torch", "torch-mlir")
    exported: Exported = _ask_torch(
        context, "exporting:export_model", path, function, forms, scratch
    )
    if exported.note:
        context.report(f"{path}: {exported.note}")
    weights = str(scratch / WEIGHTS_FILE) if (scratch / WEIGHTS_FILE).exists() else None
    signature = Signature(exported.inputs, exported.results, weights=weights)
    generic_form = not context.toolchain.is_bundled
    texts = {
        form: ask_mlir(context, "ir.weights:bind_weights", *module, signature, generic_form)
        for form, module in exported.modules.items()
    }
    shapes = [each.shape for each in (*exported.inputs, *exported.results)]
    counted = texts.get("fused") or texts["decomposed"]
    analysis: FunctionAnalysis = ask_mlir(
        context, "ir.counting:analyse_function", counted, str(path), "main", shapes
    )

    def stored(kind: str, tensors: Sequence[TensorType]) -> list[Array]:
        return [map_tensor(scratch / f"{kind}{i}.bin", each) for i, each in enumerate(tensors)]

    eager = partial(_eager, path.absolute(), function)
    keeps_f64 = signature.has_f64 or analysis.computes_in_f64
    return UserProgram(
        sources={form: Source(text, keeps_f64=keeps_f64) for form, text in texts.items()},
        entry=signature,
        analysis=analysis,
        given=stored("input", exported.inputs),
        compute=lambda _: stored("result", exported.results),
        reference_kind="torch",
        tolerance=op.tolerance,
        library_baselines=[
            Baseline("torch", "torch", "eager", exported.results, eager, allocates=True)
        ],
        weight_bytes=exported.weight_bytes,
        read_bytes=exported.read_bytes,
    )


def shapes_of(op: Model, root: Path, context: Context) -> list[Case]:
    """The cases that the model's matmuls and attentions amount to."""
    path, function = find_builder(op, root)
    _require_installed("torch")
    cases = []
    tables = _ask_torch(context, "shapes:find_shapes", path, function)
    for table in {str(table): table for table in tables}.values():
        try:
            cases += expand_table(table)
        except UsageError as error:
            context.report(f"one {table['op']} is left out: {error}")
    if not cases:
        raise UsageError(f"{path}:{function} has no matmul or attention to track")
    return cases


def find_builder(op: Model, root: Path) -> tuple[Path, str]:
    path = root / unescape(op.file)
    if not path.is_file():
        raise UsageError(f"cannot read {path}: there is no such file")
    return path, unescape(op.params["function"])


def _require_installed(*names: str) -> None:
    if missing := [name for name in names if not installed_version(name)]:
        needs = " and ".join(missing)
        raise RowError("unavailable", f"a model needs {needs}: install ukbench[torch]")


def _ask_torch(context: Context, function: str, *arguments: object) -> Any:
    child = Child(context.processes, "the model's export", "compile-error", preload=["torch"])
    with contextlib.closing(child):
        return child.call(f"importing.{function}", *arguments, timeout_s=context.settings.timeout)


@cache
def _built(path: Path, function: str) -> Any:
    from .building import build

    return build(path, function)


def _eager(path: Path, function: str, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    model = _built(path, function)

    def call(_outputs: Sequence[Any]) -> list[Any]:
        with library.module.inference_mode():
            return [each.contiguous() for each in model(*inputs)]

    return call
