"""A compiled module on pip's IREE runtime, through its Python bindings."""

import contextlib
import importlib.metadata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..buffers import as_bytes
from ..errors import RowError
from ..tensors import Array, TensorType

_ELEMENT_TYPES = {
    "float32": "FLOAT_32",
    "bfloat16": "BFLOAT_16",
    "float16": "FLOAT_16",
    "int8": "INT_8",
    "int32": "INT_32",
    "bool": "BOOL_8",
}


@cache
def _runtime(flags: tuple[str, ...]) -> Any:
    import iree.runtime

    iree.runtime.flags.parse_flags(*flags)
    return iree.runtime


@dataclass(frozen=True)
class ModuleProgram:
    binary: Path
    driver: str
    flags: tuple[str, ...]
    results: tuple[TensorType, ...]

    @property
    def environment(self) -> Mapping[str, str]:
        return {"OPENBLAS_NUM_THREADS": "1"}

    @property
    def engine_module(self) -> str:
        return "iree.runtime"

    def start(self) -> str:
        _runtime(self.flags)
        return f"IREE runtime {importlib.metadata.version('iree-base-runtime')}"

    @contextlib.contextmanager
    def load(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Iterator["_LoadedModule"]:
        runtime = _runtime(self.flags)
        # Not the cached driver: a new one starts new worker threads.
        device = runtime._binding.create_hal_driver(self.driver).create_default_device()
        loaded = _LoadedModule(runtime, device, self, inputs, outputs)
        try:
            yield loaded
        finally:
            loaded.unload()


class _LoadedModule:
    def __init__(
        self,
        runtime: Any,
        device: Any,
        program: ModuleProgram,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        self._runtime, self._outputs, self._types = runtime, outputs, program.results
        instance = runtime.VmInstance()
        module = runtime.VmModule.copy_buffer(instance, program.binary.read_bytes())
        modules = [runtime.create_hal_module(instance, device), module]
        self._context = runtime.VmContext(instance, modules)
        self._function = module.lookup_function("main")
        if self._function is None:
            raise RowError("run-error", "the module exports no function main")
        storage = [output for output in outputs if all(output is not each for each in inputs)]
        self._arguments = runtime.VmVariantList(len(inputs) + len(storage))
        for array in (*inputs, *storage):
            buffer = device.allocator.import_host_allocation(
                as_bytes(array),
                runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE,
                runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
            )
            element_type = getattr(runtime.HalElementType, _ELEMENT_TYPES[array.dtype.name])
            self._arguments.push_ref(runtime.HalBufferView(buffer, array.shape, element_type))
        self._device = device
        self._returned = runtime.VmVariantList(len(self._types))

    def call(self) -> None:
        self._context.invoke(self._function, self._arguments, self._returned)

    def take_results(self) -> Sequence[Array]:
        returned, self._returned = self._returned, self._runtime.VmVariantList(len(self._types))
        if self._outputs:
            return self._outputs
        return [self._read(returned, index, tensor) for index, tensor in enumerate(self._types)]

    def _read(self, returned: Any, index: int, tensor: TensorType) -> Array:
        view = returned.get_as_object(index, self._runtime.HalBufferView)
        array: Array = self._runtime.DeviceArray(self._device, view).to_host()
        return array.view(tensor.numpy)

    def unload(self) -> None:
        # Buffers and executables must go before their device does.
        del self._returned, self._arguments, self._function, self._context, self._device
