"""Opens a case that names an ONNX model."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import numpy as np

from ..core.errors import RowError, UsageError
from ..core.packages import installed_version
from ..core.tensors import Array, TensorType
from ..process.child import Child, ChildModule
from ..toolchain.context import Context
from ..workloads.imported import Given, OnnxModel, unescape
from .arguments import NOTHING, bind_tensor
from .bound import bind_model
from .exported import OnnxInput
from .onnx_baseline import OnnxFile, onnx_baselines, unoptimised_results
from .opened import UserProgram
from .plain_build import PlainBuild
from .reference import Answer, Interpreter, call_of, computed_answer, given_answer

if TYPE_CHECKING:
    from . import onnx_graph, onnx_import
else:
    onnx_graph = ChildModule("ukbench.importing.onnx_graph")
    onnx_import = ChildModule("ukbench.importing.onnx_import")

P = ParamSpec("P")
R = TypeVar("R")


def open_onnx(op: OnnxModel, root: Path, scratch: Path, context: Context) -> UserProgram:
    path = root / unescape(op.file)
    inputs, arrays = bind_onnx_inputs(op, root, context)
    context.report(f"importing {path}")
    exported = _in_child(context, onnx_import.import_model, path, inputs, scratch)
    signature, sources, analysis = bind_model(exported, str(path), scratch, context)
    interpreter, file = Interpreter(sources[None], scratch, context), OnnxFile(path.absolute())

    def answer(data: Sequence[Array]) -> Answer:
        try:
            given = _in_child(context, unoptimised_results, file, [*map(np.asarray, data)])
        except RowError as error:
            plain = PlainBuild(sources[None], scratch, context)
            found = computed_answer(interpreter, plain, signature, data)
            return replace(found, note="; ".join(filter(None, [error.message, found.note])))
        return given_answer(given, "onnxruntime", [interpreter], call_of(signature, data))

    return UserProgram(
        sources=sources,
        entry=signature,
        analysis=analysis,
        given=arrays,
        compute=answer,
        reference_kind="onnxruntime",
        find_domains=partial(interpreter.domains, signature),
        tolerance=op.tolerance,
        library_baselines=onnx_baselines(file, "the model", exported.results),
        weight_bytes=exported.weight_bytes,
        read_bytes=exported.read_bytes,
    )


def bind_onnx_inputs(
    op: OnnxModel, root: Path, context: Context
) -> tuple[list[TensorType], list[Array | None]]:
    """The type of each input, and its values unless they are to be generated."""
    path = root / unescape(op.file)
    if not path.is_file():
        raise UsageError(f"cannot read {path}: there is no such file")
    if missing := [x for x in ("onnx", "onnxruntime", "onnxscript") if not installed_version(x)]:
        raise RowError("unavailable", f"an ONNX model needs {missing[0]}: install ukbench[onnx]")
    ports = _in_child(context, onnx_graph.read_inputs, path)
    givens = [*map(Given.parse, op.given or ())]
    if len(givens) > len(ports):
        names = ", ".join(port.name for port in ports)
        raise UsageError(f"{len(givens)} inputs are given, but {path} takes {len(ports)}: {names}")
    givens += [NOTHING] * (len(ports) - len(givens))
    sizes: dict[str | None, int] = {}
    bound = {}
    # Those that the user sized come first, since they size the axes of the others.
    for index in sorted(range(len(ports)), key=lambda index: givens[index] == NOTHING):
        port = ports[index]
        try:
            bound[index] = _bind(port, givens[index], sizes, root)
        except UsageError as error:
            raise UsageError(
                f"{path}: input {index}, {port.name}, is {port.declared.mlir_type}: {error}"
            ) from None
    return [bound[i][0] for i in sorted(bound)], [bound[i][1] for i in sorted(bound)]


def _bind(
    port: OnnxInput, given: Given, sizes: dict[str | None, int], root: Path
) -> tuple[TensorType, Array | None]:
    declared = port.declared
    if declared.shape == () and given.text and not given.file:
        tensor = TensorType((), declared.dtype)
        with contextlib.suppress(ValueError, OverflowError):
            return tensor, np.array(float(given.text)).astype(tensor.numpy)
    if given == NOTHING:
        pairs = zip(declared.shape or (), port.axes, strict=True)
        declared = replace(declared, shape=tuple(sizes.get(axis, size) for size, axis in pairs))
    tensor, array = bind_tensor(declared, given, root)
    for axis, size in zip(port.axes, tensor.shape, strict=True):
        if axis:
            sizes.setdefault(axis, size)
    # Models compute 1 - mask, and scale that by the lowest float. Padding masks are the reverse.
    if array is None and "mask" in (name := port.name.lower()):
        array = np.full(tensor.shape, "pad" not in name, tensor.numpy)
    return tensor, array


def _in_child(context: Context, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    child = Child(context.processes, "the model's import", "compile-error", preload=["onnx"])
    with contextlib.closing(child):
        return child.call(context.settings.timeout, function, *args, **kwargs)
