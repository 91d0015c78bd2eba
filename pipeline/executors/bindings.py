"""A compiled module on pip's IREE runtime, through its Python bindings."""

import contextlib
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..core.buffers import as_bytes
from ..core.errors import RowError
from ..core.tensors import WEIGHTS_SCOPE, Array, Signature, TensorType


@cache
def _runtime(flags: tuple[str, ...]) -> Any:
    import iree.runtime

    iree.runtime.flags.parse_flags(*flags)
    return iree.runtime


@dataclass(frozen=True)
class CompiledModule:
    binary: Path
    driver: str
    flags: tuple[str, ...]
    signature: Signature

    @property
    def environment(self) -> Mapping[str, str]:
        return {}

    @property
    def engine_module(self) -> str:
        return "iree.runtime"

    def start(self) -> str:
        _runtime(self.flags)
        return f"IREE runtime {importlib.metadata.version('iree-base-runtime')}"


class ModuleProgram(CompiledModule):
    """A module for a device that shares the host's memory."""

    def load(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> contextlib.closing["_SharingFunction"]:
        return contextlib.closing(_SharingFunction(self, inputs, outputs))


class LoadedFunction:
    """A module's function, loaded on a newly created device."""

    def __init__(self, program: CompiledModule) -> None:
        self.signature = signature = program.signature
        self.runtime = runtime = _runtime(program.flags)
        # Not the cached driver: a new one starts new worker threads.
        self.device = runtime._binding.create_hal_driver(program.driver).create_default_device()
        instance = runtime.VmInstance()
        module = runtime.VmModule.copy_buffer(instance, program.binary.read_bytes())
        modules = [runtime.create_hal_module(instance, self.device), module]
        if signature.weights:
            index = runtime.ParameterIndex()
            index.load(signature.weights, mmap=False)
            provider = index.create_provider(scope=WEIGHTS_SCOPE)
            modules.insert(0, runtime.create_io_parameters_module(instance, provider))
        self._context = runtime.VmContext(instance, modules)
        self._function = module.lookup_function(signature.function)
        if self._function is None:
            raise RowError("run-error", f"the module exports no function {signature.function}")
        self.unbind()

    def unbind(self) -> None:
        self._arguments = self.runtime.VmVariantList(0)
        self._returned = self.runtime.VmVariantList(len(self.signature.results))

    def bind(self, buffers: Sequence[Any]) -> None:
        """The inputs, then the results' storage."""
        signature = self.signature
        types = [*signature.inputs, *(signature.results[i] for i in signature.stored_results)]
        arguments = signature.with_scalars([*map(self._view, buffers, types)])
        self._arguments = self.runtime.VmVariantList(len(arguments))
        for argument in arguments:
            if isinstance(argument, int):
                self._arguments.push_int(argument)
            elif isinstance(argument, float):
                self._arguments.push_float(argument)
            else:
                self._arguments.push_ref(argument)

    def _view(self, buffer: Any, tensor: TensorType) -> Any:
        element_type = getattr(self.runtime.HalElementType, tensor.element.hal_name)
        return self.runtime.HalBufferView(buffer, tensor.shape, element_type)

    def call(self) -> None:
        self._context.invoke(self._function, self._arguments, self._returned)

    def take_returned(self) -> Callable[[int], Any]:
        """Gives the buffer of each result, and frees them all with itself."""
        returned = self._returned
        self._returned = self.runtime.VmVariantList(len(self.signature.results))

        def buffer_of(index: int) -> Any:
            view, tensor = (
                returned.get_as_object(index, self.runtime.HalBufferView),
                self.signature.results[index],
            )
            if tuple(view.shape) != tensor.shape:
                raise RowError(
                    "wrong", f"result {index} has shape {view.shape}, in place of {tensor}"
                )
            return view.get_buffer()

        return buffer_of

    def read(self, buffer: Any, tensor: TensorType) -> Array:
        """Read a buffer back as raw bytes, since the bindings have no bf16."""
        view = self._view(buffer, TensorType((tensor.nbytes,), "ui8"))
        array: Array = self.runtime.DeviceArray(self.device, view).to_host()
        return array.view(tensor.numpy).reshape(tensor.shape)

    def close(self) -> None:
        # Buffers and executables must go before their device does.
        del self._returned, self._arguments, self._function, self._context, self.device


class _SharingFunction(LoadedFunction):
    def __init__(
        self, module: CompiledModule, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        super().__init__(module)
        self._outputs = outputs
        storage = [output for output in outputs if all(output is not each for each in inputs)]
        self.bind([*map(self._imported, [*inputs, *storage])])

    def _imported(self, array: Array) -> Any:
        memory, usage = self.runtime.MemoryType, self.runtime.BufferUsage
        return self.device.allocator.import_host_allocation(
            as_bytes(array),
            memory.HOST_LOCAL | memory.DEVICE_VISIBLE,
            usage.DEFAULT | usage.MAPPING,
        )

    def take_results(self) -> Sequence[Array]:
        returned, types = self.take_returned(), self.signature.results
        return self._outputs or [self.read(returned(i), each) for i, each in enumerate(types)]
