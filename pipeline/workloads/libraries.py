"""Wraps the few calls in which the libraries differ, so that a baseline is written once."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import threadpoolctl
from numpy.typing import DTypeLike

from ..core.buffers import fresh_buffer
from ..core.dtypes import ELEMENT_TYPES, element_of
from ..core.tensors import Array

_BF16 = ELEMENT_TYPES["bf16"]
_FROM_ML_DTYPES = {x.numpy_name: x for x in ELEMENT_TYPES.values() if x.from_ml_dtypes}


def _is_bf16(array: Array) -> bool:
    """Compares names, so that other types need not import ml_dtypes."""
    return bool(array.dtype.type.__name__ == _BF16.numpy_name)


class Library(ABC):
    module: Any

    @abstractmethod
    def wrap(self, array: Array) -> Any:
        """The library's own tensor over the same memory."""

    @abstractmethod
    def unwrap(self, tensor: Any) -> Array: ...

    @abstractmethod
    def copy(self, target: Any, source: Any) -> None:
        """Copy and convert, into a contiguous target. Integers wrap."""

    @abstractmethod
    def describe(self) -> str: ...

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self.wrap(fresh_buffer(shape, dtype))


class NumPy(Library):
    module = np

    def wrap(self, array: Array) -> Array:
        return array

    def unwrap(self, tensor: Array) -> Array:
        return tensor

    def copy(self, target: Array, source: Array) -> None:
        if not _is_bf16(source) or target.dtype != np.float32:
            np.copyto(target, source, casting="unsafe")
            return
        # Four times as fast as ml_dtypes' cast: a bf16 is the high half of its f32, so each is
        # written, zero-extended, two bytes into its place.
        halves, values = (each.reshape(-1).view(np.uint16) for each in (target, source))
        np.copyto(halves[1:-1].view(np.uint32), values[:-1])
        halves[0], halves[-1] = 0, values[-1]

    def describe(self) -> str:
        pools = [
            f"{pool['internal_api']} {pool.get('architecture', '')}".strip()
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        ]
        forced = ["forced by OPENBLAS_CORETYPE, so maybe slow"] * (
            "OPENBLAS_CORETYPE" in os.environ
        )
        return ", ".join([f"NumPy {np.__version__}", *pools, *forced])


class OnnxRuntime(NumPy):
    """ONNX Runtime reads and writes NumPy's arrays."""

    def __init__(self) -> None:
        import onnxruntime

        self._runtime = onnxruntime
        self._cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, self._cpus[:1])

    def session(self, graph: str, constants: Mapping[str, Array] | None = None) -> Any:
        """Open a graph that is written in ONNX's text syntax."""
        import onnx.numpy_helper
        import onnx.parser

        opsets = '["": 18, "com.microsoft": 1]'
        model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: {opsets}> {graph}")
        for name, array in (constants or {}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return self.open(model.SerializeToString())

    def open(self, model: bytes | str, axes: Mapping[str, int] | None = None) -> Any:
        """Open a serialised model or its file, with a thread on each of the process's CPUs."""
        options = self._runtime.SessionOptions()
        for name, size in (axes or {}).items():
            options.add_free_dimension_override_by_name(name, size)
        options.intra_op_num_threads = len(self._cpus)
        if others := ";".join(str(cpu + 1) for cpu in self._cpus[1:]):
            options.add_session_config_entry("session.intra_op_thread_affinities", others)
        return self._runtime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def describe(self) -> str:
        return f"ONNX Runtime {self._runtime.__version__}"


class OpenVino(NumPy):
    def __init__(self) -> None:
        # Importing this part, its converter of models, would send usage statistics.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        self._openvino, self.core = openvino, openvino.Core()

    def compile(self, model: Any) -> Any:
        """By default it would compute an f32 model in bf16 where the CPU has that."""
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": True,
        }
        return self.core.compile_model(model, "CPU", options)

    def shared(self, array: Array) -> Any:
        return self._openvino.Tensor(array, shared_memory=bool(array.size))

    def describe(self) -> str:
        return f"OpenVINO {self._openvino.__version__.partition('-')[0]}"


class Torch(Library):
    def __init__(self) -> None:
        import torch

        self.module = torch

    def wrap(self, array: Array) -> Any:
        if element_of(array.dtype).from_ml_dtypes:
            bits = self.module.from_numpy(array.view(f"i{array.itemsize}"))
            return bits.view(getattr(self.module, array.dtype.name))
        return self.module.from_numpy(array)

    def unwrap(self, tensor: Any) -> Array:
        element = _FROM_ML_DTYPES.get(str(tensor.dtype).removeprefix("torch."))
        bits = tensor.view(getattr(self.module, f"int{element.bits}")) if element else tensor
        array: Array = bits.resolve_conj().numpy()
        return array.view(element.numpy) if element else array

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source)

    def describe(self) -> str:
        return f"PyTorch {self.module.__version__}"


class TorchOnDevice(Torch):
    """Allocates tensors on a device. `wrap` still gives a host tensor, to be copied from."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        element = getattr(self.module, np.dtype(dtype).name)
        return self.module.empty(shape, dtype=element, device=self._device)

    def unwrap(self, tensor: Any) -> Array:
        return super().unwrap(tensor.cpu())


LIBRARIES: dict[str, type[Library]] = {
    "numpy": NumPy,
    "torch": Torch,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}
