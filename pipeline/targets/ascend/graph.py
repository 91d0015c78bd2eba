"""A case as kernels and their launches: the one description that is both compiled and run."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.assets import render_mlir
from ...core.sizes import Tile
from ...core.tensors import Signature, TensorType

# A block's index has 16 bits.
MAX_PROGRAMS = 65_535


@dataclass(frozen=True)
class Buffer:
    """A tensor in global memory. A temporary has a `start`: the literal that it is filled with."""

    name: str
    tensor: TensorType
    start: str | None = None
    # Of integers that steer a kernel: those that every input of the case has.
    steering: tuple[int, ...] = ()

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
    name: str
    tile: Tile
    # The buffers, by their names in the template.
    buffers: Mapping[str, Buffer]
    writes: tuple[str, ...]
    # What else the template needs.
    values: Mapping[str, object] = field(default_factory=dict)
    scalars: tuple[str, ...] = ()
    has_matmul: bool = True
    # By default, that of its name.
    template: str = ""

    @property
    def mix_mode(self) -> str:
        return "mix" if self.has_matmul else "aiv"

    def mlir(self) -> str:
        """The kernel's MLIR. Lines that begin with //host are bounds checks for the host only."""
        return render_mlir(f"ascend/{self.template or self.name}", kernel=self, **self.values)


def without_guards(text: str) -> str:
    return re.sub(r"^ *//host .*\n", "", text, flags=re.MULTILINE)


@dataclass(frozen=True)
class Launch:
    """Independent instances of a kernel, one for each point of a grid, the last axis fastest."""

    kernel: Kernel
    grid: tuple[int, ...]
    scalars: tuple[int, ...] = ()
    # Programs that are unlike the others, beside those at the grid's corners.
    odd_programs: tuple[int, ...] = ()
    # Launches of one kernel that differ in this take other paths through it.
    kind: frozenset[int] = frozenset()

    @property
    def programs(self) -> int:
        return math.prod(self.grid)

    @property
    def parts(self) -> list[range]:
        """Its programs, as the device can launch them."""
        firsts = range(0, self.programs, MAX_PROGRAMS)
        return [range(x, min(x + MAX_PROGRAMS, self.programs)) for x in firsts]

    @property
    def edges(self) -> list[int]:
        corners = itertools.product(*({0, side - 1} for side in self.grid))
        return sorted(
            {*(int(np.ravel_multi_index(x, self.grid)) for x in corners), *self.odd_programs}
        )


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
        firsts = {part.start for launch in self.launches for part in launch.parts}
        return sorted(firsts.union(*(launch.scalars for launch in self.launches)))

    @property
    def part_sizes(self) -> list[int]:
        return sorted({len(part) for launch in self.launches for part in launch.parts})


def buffers_of(signature: Signature) -> tuple[list[Buffer], list[Buffer]]:
    """The inputs and the results. A result that updates an input is that input."""
    inputs = [Buffer(f"input{index}", tensor) for index, tensor in enumerate(signature.inputs)]
    results = [
        inputs[signature.updates[i]] if i in signature.updates else Buffer(f"result{i}", tensor)
        for i, tensor in enumerate(signature.results)
    ]
    return inputs, results
