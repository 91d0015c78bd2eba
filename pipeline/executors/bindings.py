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
from ..tensors import WEIGHTS_SCOPE, Array, Signature, TensorType

_ELEMENT_TYPES = {
    "bool": "BOOL_8",
    "bfloat16": "BFLOAT_16",
    **{f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)},
    **{
        f"{kind}{bits}": f"{kind.upper()}_{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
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
    signature: Signature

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
        signature = program.signature
        self._runtime, self._outputs, self._types = runtime, outputs, signature.results
        instance = runtime.VmInstance()
        module = runtime.VmModule.copy_buffer(instance, program.binary.read_bytes())
        modules = [runtime.create_hal_module(instance, device), module]
        if signature.weights:
            index = runtime.ParameterIndex()
            index.load(signature.weights, mmap=False)
            provider = index.create_provider(scope=WEIGHTS_SCOPE)
            modules.insert(0, runtime.create_io_parameters_module(instance, provider))
        self._context = runtime.VmContext(instance, modules)
        self._function = module.lookup_function(signature.function)
        if self._function is None:
            raise RowError("run-error", f"the module exports no function {signature.function}")
        storage = [output for output in outputs if all(output is not each for each in inputs)]
        arguments = signature.with_scalars([*inputs, *storage])
        self._arguments = runtime.VmVariantList(len(arguments))
        for argument in arguments:
            if isinstance(argument, int):
                self._arguments.push_int(argument)
            elif isinstance(argument, float):
                self._arguments.push_float(argument)
            else:
                self._arguments.push_ref(self._view(argument, device))
        self._device = device
        self._returned = runtime.VmVariantList(len(self._types))

    def _view(self, array: Array, device: Any) -> Any:
        runtime = self._runtime
        buffer = device.allocator.import_host_allocation(
            as_bytes(array),
            runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE,
            runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
        )
        element_type = getattr(runtime.HalElementType, _ELEMENT_TYPES[array.dtype.name])
        return runtime.HalBufferView(buffer, array.shape, element_type)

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
