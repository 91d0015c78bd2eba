"""A case as kernels and their launches: the one description that is both compiled and run."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...core.assets import render_mlir
from ...core.sizes import Tile
from ...core.tensors import Signature, TensorType


@dataclass(frozen=True)
class Buffer:
    """A tensor in global memory. A temporary has a `start`: the literal that it is filled with."""

    name: str
    tensor: TensorType
    start: str | None = None

    @classmethod
    def temporary(cls, name: str, size: int, dtype: str, number: int = 0) -> "Buffer":
        """A buffer filled with NaN, so that reading it before it is written spoils the result.

        Each `number` gives a different NaN, since IREE 3.14 gives two equal splats one buffer.
        """
        tensor = TensorType((size,), dtype)
        return cls(name, tensor, f"0x{tensor.element.bit_pattern(math.nan) + number:X}")

    @property
    def memref(self) -> str:
        return f"memref<?x{self.tensor.element.storage_name}>"


@dataclass(frozen=True, eq=False)
class Kernel:
    # The kernel's name, which is also its template's.
    name: str
    tile: Tile
    # The buffers, by their names in the template.
    buffers: Mapping[str, Buffer]
    writes: tuple[str, ...]
    # What else the template needs.
    values: Mapping[str, object] = field(default_factory=dict)
    scalars: tuple[str, ...] = ()
    has_matmul: bool = True

    @property
    def mix_mode(self) -> str:
        return "mix" if self.has_matmul else "aiv"

    def mlir(self) -> str:
        """The kernel's MLIR. Lines that begin with //host are bounds checks for the host only."""
        return render_mlir(f"ascend/{self.name}", kernel=self, **self.values)


def without_guards(text: str) -> str:
    return re.sub(r"^ *//host .*\n", "", text, flags=re.MULTILINE)


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel, as `programs` independent instances (a grid, in CUDA's terms)."""

    kernel: Kernel
    programs: int
    scalars: tuple[int, ...] = ()


@dataclass(frozen=True)
class Graph:
    signature: Signature
    launches: Sequence[Launch]

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(launch.kernel for launch in self.launches))

    @property
    def arguments(self) -> dict[str, TensorType]:
        inputs, results = buffers_of(self.signature)
        return {buffer.name: buffer.tensor for buffer in (*inputs, *results)}

    @property
    def results(self) -> list[str]:
        return [buffer.name for buffer in buffers_of(self.signature)[1]]

    @property
    def temporaries(self) -> list[Buffer]:
        buffers = (buffer for kernel in self.kernels for buffer in kernel.buffers.values())
        return list(dict.fromkeys(buffer for buffer in buffers if buffer.start))

    @property
    def scalar_values(self) -> list[int]:
        return sorted({value for launch in self.launches for value in launch.scalars})


def buffers_of(signature: Signature) -> tuple[list[Buffer], list[Buffer]]:
    """The inputs and the results. A result that updates an input is that input."""
    inputs = [Buffer(f"input{index}", tensor) for index, tensor in enumerate(signature.inputs)]
    results = [
        inputs[signature.updates[i]] if i in signature.updates else Buffer(f"result{i}", tensor)
        for i, tensor in enumerate(signature.results)
    ]
    return inputs, results
