"""A quantised matmul case that has ggml's repacked Q4_0 among its baselines.

ggml comes from `pip install --no-binary ggml-python ggml-python`, which builds it for this CPU.
"""

import ctypes
import importlib.util
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ukbench.core.tensors import Array
from ukbench.workloads.base import Baseline, BaselineCall, Fill
from ukbench.workloads.libraries import Library
from ukbench.workloads.matmul import Matmul
from ukbench.workloads.matmul.quantised_baselines import stored_weights

F32, Q4_0 = 0, 2


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def library_folder() -> Path | None:
    found = importlib.util.find_spec("ggml")
    return Path(found.origin).with_name("lib") if found and found.origin else None


class WithGgml(Matmul):
    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        """ggml keeps the activations' scales in f16, so each is made a power of two."""
        a, *others = super().inputs(fill, rng)
        if fill == "real" and self.activations == "i8":
            np.clip(a, -3.9, 3.9, out=a)
            a[np.abs(a * 32 % 1 - 0.5) < 1e-3] = 0
            a[:, :: self.group] = 127 / 32
        return [a, *others]

    def baselines(self) -> list[Baseline]:
        own = [each for each in super().baselines() if each.library == "onnxruntime"]
        # As one of PyTorch's, it gets OpenMP's threads pinned.
        ggml = Baseline(
            "ggml", "torch", "Q4_0", self.signature.results, partial(mul_mat, self), True
        )
        return own + [ggml] * (self.activations == "i8")


def q4_0_blocks(codes: Array, scales: Array) -> Array:
    """Each block is its f16 scale, and then codes i and i + 16 in byte i."""
    unsigned = (codes.view(np.uint8) & 15) ^ 8
    nibbles = unsigned[..., :16] | unsigned[..., 16:] << 4
    return np.concatenate([scales[..., None].view(np.uint8), nibbles], axis=-1)


def mul_mat(op: Matmul, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    ggml = ctypes.CDLL(f"{library_folder()}/libggml.so")

    def call(name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
        function = getattr(ggml, f"ggml_{name}")
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    backend = call("backend_cpu_init")
    call("backend_cpu_set_n_threads", backend, c_int(int(os.environ["OMP_NUM_THREADS"])))
    device = call("backend_get_device", backend)
    registry = call("backend_dev_backend_reg", device)
    address = call("backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts")
    kinds: Callable[[c_void_p], Any] = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address.value)
    # The first is the one that llama.cpp would try first: AMX's, or else the repacking one.
    repacking = c_void_p(kinds(device)[0])
    assert call("backend_buft_name", repacking, returns=c_char_p) in (b"CPU_REPACK", b"AMX")
    contexts = [call("init", InitParams(1 << 22, None, True)) for _ in range(2)]
    weights = call("new_tensor_2d", contexts[0], Q4_0, c_int64(op.K), c_int64(op.N))
    a = call("new_tensor_2d", contexts[1], F32, c_int64(op.K), c_int64(op.M))
    c = call("mul_mat", contexts[1], weights, a)
    buffers = [call("backend_alloc_ctx_tensors_from_buft", contexts[0], repacking)]
    buffers.append(call("backend_alloc_ctx_tensors", contexts[1], backend))
    for tensor, array in (
        (weights, q4_0_blocks(*stored_weights(op, library, inputs))),
        (a, library.unwrap(inputs[0])),
    ):
        call(
            "backend_tensor_set",
            tensor,
            c_void_p(array.ctypes.data),
            c_size_t(0),
            c_size_t(array.nbytes),
        )
    graph = call("new_graph", contexts[1])
    call("build_forward_expand", graph, c)
    data = ctypes.cast(call("get_data", c), POINTER(ctypes.c_float))
    result = library.wrap(np.ctypeslib.as_array(data, (op.M, op.N)))

    def compute(_outputs: Sequence[Any]) -> list[Any]:
        ggml.ggml_backend_graph_compute(backend, graph)
        return [result]

    for buffer in buffers:
        weakref.finalize(compute, call, "backend_buffer_free", buffer)
    return compute
