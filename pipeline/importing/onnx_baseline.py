"""A model on ONNX Runtime and OpenVINO, which fuse its ops and pack its weights ahead of time."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import RowError
from ..core.packages import installed_version
from ..core.tensors import Array, TensorType
from ..workloads.base import Baseline, BaselineCall
from ..workloads.libraries import Library, OnnxRuntime, OpenVino

Shapes = tuple[tuple[int, ...], ...]


class OnnxFile(NamedTuple):
    path: Path
    # If set, `path` is a Python file, and this function of it builds a PyTorch model to export.
    function: str = ""


def onnx_baselines(file: OnnxFile, method: str, results: tuple[TensorType, ...]) -> list[Baseline]:
    prepares = {"onnxruntime": _on_onnx_runtime, "openvino": _on_openvino}
    return [
        Baseline(name, name, method, results, partial(prepare, file), allocates=True)
        for name, prepare in prepares.items()
        if installed_version("onnx")
    ]


def unoptimised_results(file: OnnxFile, inputs: Sequence[Array]) -> list[Array]:
    """Each op runs by itself, since ONNX Runtime's fusions may round more than the model does."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with _opened(file, "ONNX Runtime") as (path, _):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = (each.name for each in session.get_inputs())
        return [*session.run(None, dict(zip(names, inputs, strict=True)))]


@contextlib.contextmanager
def _opened(file: OnnxFile, runtime: str) -> Iterator[tuple[str, list[str]]]:
    """An ONNX file, and the names of all the inputs. An export drops those that it does not use."""
    # A file, since the weights of a large model do not fit in one protobuf.
    with tempfile.TemporaryDirectory(prefix="ukbench-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield _export(file, folder) if file.function else (str(file.path), [])
        except Exception as error:
            cause = " ".join(str(error).split())
            raise RowError("unsupported", f"{runtime} cannot run the model: {cause:.300}") from None


def _export(file: OnnxFile, folder: str) -> tuple[str, list[str]]:
    import torch

    from .building import build

    model, path = build(*file), str(Path(folder, "model.onnx"))
    names = [f"input{index}" for index in range(len(model.examples))]
    torch.onnx.export(model, model.examples, path, input_names=names, dynamo=False)
    return path, names


@cache
def _session(file: OnnxFile, shapes: Shapes, library: OnnxRuntime) -> tuple[Any, list[str]]:
    with _opened(file, "ONNX Runtime") as (path, names):
        session = library.open(path)
        ports = session.get_inputs()
        if names:
            return session, names
        # Like our module, it is optimised for these sizes.
        sizes: dict[str, set[int]] = {}
        for port, shape in zip(ports, shapes, strict=True):
            for axis, size in zip(port.shape, shape, strict=True):
                sizes.setdefault(axis, set()).add(size)
        if fixed := {x: min(y) for x, y in sizes.items() if isinstance(x, str) and len(y) == 1}:
            del session
            session = library.open(path, fixed)
        return session, [port.name for port in session.get_inputs()]


def _on_onnx_runtime(file: OnnxFile, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    assert isinstance(library, OnnxRuntime)
    session, names = _session(file, tuple(each.shape for each in inputs), library)
    feeds = {port.name: inputs[names.index(port.name)] for port in session.get_inputs()}
    return lambda _outputs: session.run(None, feeds)


@cache
def _compiled(file: OnnxFile, shapes: Shapes, library: OpenVino) -> tuple[Any, list[int]]:
    """Also returns the place of each of its inputs among ours."""
    with _opened(file, "OpenVINO") as (path, names):
        model = library.core.read_model(path)
        places = [
            names.index(min(port.names & {*names})) if names else index
            for index, port in enumerate(model.inputs)
        ]
        model.reshape({index: [*shapes[place]] for index, place in enumerate(places)})
        return library.compile(model), places


def _on_openvino(file: OnnxFile, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    assert isinstance(library, OpenVino)
    model, places = _compiled(file, tuple(each.shape for each in inputs), library)
    request = model.create_infer_request()
    for index, place in enumerate(places):
        request.set_input_tensor(index, library.shared(inputs[place]))

    def call(_outputs: Sequence[Any]) -> list[Any]:
        return [*request.infer(share_outputs=True).to_tuple()]

    return call
