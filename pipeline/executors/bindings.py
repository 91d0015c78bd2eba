"""A compiled module on pip's IREE runtime, through its Python bindings."""

import contextlib
import importlib.metadata
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..core.buffers import as_bytes
from ..core.errors import RowError
from ..core.tensors import READ_STATE, WEIGHTS_SCOPE, WRITE_STATE, Array, Signature, TensorType
from .constants import parameter_index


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


# In a worker: the functions that are loaded, which are all on one device.
_loaded: list["SharingFunction"] = []


class ModuleProgram(CompiledModule):
    """A module for a device that shares the host's memory."""

    @property
    def shared_runtime(self) -> Hashable:
        # The runtime's flags can be set only once in a process.
        return self.driver, self.flags

    @contextlib.contextmanager
    def load(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> Iterator["SharingFunction"]:
        device = _loaded[0].device if _loaded else None
        with contextlib.closing(SharingFunction(self, device, inputs, outputs)) as function:
            del device
            _loaded.append(function)
            try:
                yield function
            finally:
                _loaded.remove(function)


class LoadedFunction:
    """A module's function, loaded on `device` or else on a newly created one."""

    def __init__(
        self, program: CompiledModule, device: Any = None, inputs: Sequence[Array] = ()
    ) -> None:
        self.signature = signature = program.signature
        self.runtime = runtime = _runtime(program.flags)
        # Not the cached driver: a new one starts new worker threads.
        self.device: Any = (
            device or runtime._binding.create_hal_driver(program.driver).create_default_device()
        )
        instance = runtime.VmInstance()
        module = runtime.VmModule.copy_buffer(instance, program.binary.read_bytes())
        modules = [runtime.create_hal_module(instance, self.device), module]
        providers = [self._provider(*each) for each in signature.archives.items()]
        if signature.constants:
            providers.append(
                parameter_index(signature, inputs).create_provider(scope=WEIGHTS_SCOPE)
            )
        if providers:
            modules.insert(0, runtime.create_io_parameters_module(instance, *providers))
        self._context = runtime.VmContext(instance, modules)
        self._function = module.lookup_function(signature.function)
        if self._function is None:
            raise RowError("run-error", f"the module exports no function {signature.function}")
        self._module = module
        self._first_state = [*map(self._saved, self._read_state())]
        self.unbind()

    def _provider(self, scope: str, archive: Path) -> Any:
        index = self.runtime.ParameterIndex()
        # Each load gets weights of its own, and the file is not held in memory beside them.
        index.load(str(archive), mode="file_async")
        return index.create_provider(scope=scope)

    def _invoke(self, name: str, views: Sequence[Any]) -> list[Any]:
        arguments, returned = (self.runtime.VmVariantList(len(views)) for _ in range(2))
        for view in views:
            arguments.push_ref(view)
        self._context.invoke(self._module.lookup_function(name), arguments, returned)
        return self._views(returned)

    def _views(self, returned: Any) -> list[Any]:
        return [returned.get_as_object(i, self.runtime.HalBufferView) for i in range(len(returned))]

    def _read_state(self) -> list[Any]:
        return self._invoke(READ_STATE, []) if self.signature.state else []

    def _saved(self, view: Any) -> tuple[Array, list[int], int]:
        """A copy, since the view may be of the global's own memory."""
        raw = self.read(view.get_buffer(), TensorType((view.byte_length,), "ui8"))
        return raw.copy(), view.shape, view.element_type

    def reset(self) -> None:
        views = [
            self.runtime.HalBufferView(self.upload(raw), shape, element_type)
            for raw, shape, element_type in self._first_state
        ]
        if views:
            self._invoke(WRITE_STATE, views)
            # Its results are ready only once the writes have finished.
            self._read_state()

    def upload(self, array: Array) -> Any:
        memory, usage = self.runtime.MemoryType.DEVICE_LOCAL, self.runtime.BufferUsage.DEFAULT
        raw = as_bytes(array) if array.size else np.zeros(1, np.uint8)
        return self.device.allocator.allocate_buffer_copy(memory, usage, self.device, raw)

    def unbind(self) -> None:
        self._arguments = self.runtime.VmVariantList(0)
        self._returned = self.runtime.VmVariantList(len(self.signature.results))

    def bind(self, buffers: Sequence[Any]) -> None:
        """The inputs, then the results' storage."""
        signature = self.signature
        types = [*signature.inputs, *(signature.results[i] for i in signature.stored_results)]
        arguments = signature.arguments([*map(self._view, buffers, types)])
        self._arguments = self.runtime.VmVariantList(len(arguments))
        for argument in arguments:
            if isinstance(argument, int):
                self._arguments.push_int(argument)
            elif isinstance(argument, float):
                self._arguments.push_float(argument)
            else:
                self._arguments.push_ref(argument)

    def _view(self, buffer: Any, tensor: TensorType) -> Any:
        # The low byte of an element type is its width.
        kind = int(getattr(self.runtime.HalElementType, tensor.element.hal_name)) & ~0xFF
        element_type = kind | tensor.element.storage_bits
        return self.runtime.HalBufferView(buffer, tensor.shape, element_type)

    def call(self) -> None:
        self._context.invoke(self._function, self._arguments, self._returned)

    def take_returned(self) -> Callable[[int], Any]:
        """Gives the buffer of each result, and frees them all with itself."""
        returned = [*self._views(self._returned), *self._read_state()]
        self._returned = self.runtime.VmVariantList(len(self.signature.results))

        def buffer_of(index: int) -> Any:
            view, tensor = returned[index], self.signature.results[index]
            if tuple(view.shape) != tensor.shape:
                label = self.signature.labels.get(index, f"result {index}")
                raise RowError("wrong", f"{label} has shape {view.shape}, in place of {tensor}")
            return view.get_buffer()

        return buffer_of

    def read(self, buffer: Any, tensor: TensorType) -> Array:
        """Read a buffer back as raw bytes, since the bindings have no bf16."""
        tensor = tensor.stored
        if not tensor.size:
            return np.empty(tensor.shape, tensor.numpy)
        view = self._view(buffer, TensorType((tensor.nbytes,), "ui8"))
        array: Array = self.runtime.DeviceArray(self.device, view).to_host()
        return array.view(tensor.numpy).reshape(tensor.shape)

    def close(self) -> None:
        # Buffers and executables must go before their device does.
        del self._returned, self._arguments, self._function, self._module, self._context
        del self.device


class SharingFunction(LoadedFunction):
    def __init__(
        self, module: CompiledModule, device: Any, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        super().__init__(module, device, inputs)
        self._outputs = outputs
        storage = [output for output in outputs if all(output is not each for each in inputs)]
        self.bind([*map(self._imported, [*inputs, *storage])])

    def _imported(self, array: Array) -> Any:
        if not array.size:
            return self.upload(array)
        memory, usage = self.runtime.MemoryType, self.runtime.BufferUsage
        return self.device.allocator.import_host_allocation(
            as_bytes(array),
            memory.HOST_LOCAL | memory.DEVICE_VISIBLE,
            usage.DEFAULT | usage.MAPPING,
        )

    def call_on(
        self, name: str, tensors: Sequence[tuple[Array, TensorType]], scalars: Sequence[int]
    ) -> None:
        """Calls another of the module's functions, which works in place."""
        arguments, returned = (self.runtime.VmVariantList(len(tensors)) for _ in range(2))
        for array, tensor in tensors:
            arguments.push_ref(self._view(self._imported(array), tensor))
        for scalar in scalars:
            arguments.push_int(scalar)
        self._context.invoke(self._module.lookup_function(name), arguments, returned)

    def take_results(self) -> Sequence[Array]:
        returned, types = self.take_returned(), self.signature.results
        allocated = range(len(self._outputs), len(types))
        return [*self._outputs, *(self.read(returned(i), types[i]) for i in allocated)]
