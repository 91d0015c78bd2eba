"""Opens a case that names a function which builds a PyTorch model."""

import contextlib
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ..core.errors import RowError, UsageError
from ..core.packages import installed_version
from ..core.tensors import Array, TensorType
from ..process.child import Child, ChildModule
from ..toolchain.context import Context
from ..verify.datasets import map_tensor
from ..workloads.base import Baseline, BaselineCall
from ..workloads.cases import Case, expand_table
from ..workloads.imported import Model, unescape
from ..workloads.libraries import Library
from .bound import bind_model
from .onnx_baseline import OnnxFile, onnx_baselines
from .opened import UserProgram
from .reference import Answer, Interpreter, call_of, given_answer

if TYPE_CHECKING:
    from . import exporting, shapes
else:
    exporting = ChildModule("ukbench.importing.exporting")
    shapes = ChildModule("ukbench.importing.shapes")

_DIAGNOSTIC = re.compile(r"\berror: .*")

P = ParamSpec("P")
R = TypeVar("R")


def open_model(
    op: Model, root: Path, forms: Collection[str], scratch: Path, context: Context
) -> UserProgram:
    path, function = find_builder(op, root)
    _require_installed("torch", "torch-mlir")
    exported = _call_with_torch(context, exporting.export_model, path, function, forms, scratch)
    if exported.note:
        context.report(f"{path}: {exported.note}")
    signature, sources, analysis = bind_model(exported, str(path), scratch, context)

    def stored(kind: str, tensors: Sequence[TensorType]) -> list[Array]:
        return [map_tensor(scratch / f"{kind}{i}.bin", each) for i, each in enumerate(tensors)]

    eager = partial(_eager, path.absolute(), function)
    export = OnnxFile(path.absolute(), function)
    distinct = {source.content: source for source in sources.values()}
    interpreters = [Interpreter(source, scratch, context) for source in distinct.values()]

    @cache
    def answer() -> Answer:
        call = call_of(signature, stored("input", exported.inputs))
        return given_answer(stored("result", exported.results), "torch", interpreters, call)

    return UserProgram(
        sources=sources,
        entry=signature,
        analysis=analysis,
        given=stored("input", exported.inputs),
        compute=lambda _: answer(),
        reference_kind="torch",
        tolerance=op.tolerance,
        library_baselines=[
            Baseline("torch", "torch", "eager", exported.results, eager, allocates=True),
            *onnx_baselines(export, "the model's ONNX export", exported.results),
        ],
        weight_bytes=exported.weight_bytes,
        read_bytes=exported.read_bytes,
    )


def shapes_of(op: Model, root: Path, context: Context) -> list[Case]:
    """The cases that the model's matmuls and attentions amount to."""
    path, function = find_builder(op, root)
    _require_installed("torch")
    cases = []
    tables, notes = _call_with_torch(context, shapes.find_shapes, path, function)
    for note in notes:
        context.report(note)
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


def _call_with_torch(
    context: Context, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs
) -> R:
    child = Child(context.processes, "the model's export", "compile-error", preload=["torch"])
    with contextlib.closing(child):
        try:
            return child.call(context.settings.timeout, function, *args, **kwargs)
        except RowError as error:
            log, message = child.output(), error.message
            # MLIR prints its diagnostics, and leaves them out of the exception.
            if "error: " not in message and (found := _DIAGNOSTIC.search(log)):
                message = f"{message.rstrip(':')}: {found[0]:.500}"
            raise RowError(error.status, message, log) from None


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
