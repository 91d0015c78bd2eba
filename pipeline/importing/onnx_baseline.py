"""A PyTorch model on ONNX Runtime, which fuses its ops and packs its weights ahead of time."""

import tempfile
import warnings
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..core.errors import RowError
from ..core.packages import installed_version
from ..core.tensors import TensorType
from ..workloads.base import Baseline, BaselineCall
from ..workloads.libraries import Library, OnnxRuntime


def onnx_baselines(path: Path, function: str, results: tuple[TensorType, ...]) -> list[Baseline]:
    prepare = partial(_prepare, path, function)
    method = "the model's ONNX export"
    baseline = Baseline("onnxruntime", "onnxruntime", method, results, prepare, allocates=True)
    return [baseline] if installed_version("onnx") else []


@cache
def _session(path: Path, function: str, library: OnnxRuntime) -> Any:
    import torch

    from .building import build

    model = build(path, function)
    names = [f"input{index}" for index in range(len(model.examples))]
    # A file, since the weights of a large model do not fit in one protobuf.
    with tempfile.TemporaryDirectory(prefix="ukbench-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = str(Path(folder, "model.onnx"))
        try:
            torch.onnx.export(model, model.examples, file, input_names=names, dynamo=False)
            return library.open(file)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise RowError("unsupported", f"ONNX cannot run the model: {cause:.300}") from None


def _prepare(path: Path, function: str, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    assert isinstance(library, OnnxRuntime)
    session = _session(path, function, library)
    # The export drops an input that the model does not use.
    feeds = {x.name: inputs[int(x.name.removeprefix("input"))] for x in session.get_inputs()}
    return lambda _outputs: session.run(None, feeds)
