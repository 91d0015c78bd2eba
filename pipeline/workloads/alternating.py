"""C = A B and Z = X + Y on tiles, as independent matmul and add tasks, submitted in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..core.assets import render_mlir
from ..core.errors import UsageError
from ..core.parameters import Parameter, Values, integer
from ..core.tensors import Array, Signature, TensorType
from .base import Baseline, BaselineCall, Expected, Fill
from .libraries import Library
from .task_graph import TaskGraph
from .tile_graphs import random_tiles, summed_products

TILE = 128
_NAMES = ("batch", "M", "N", "matmul_batch", "add_batch")


@dataclass(frozen=True)
class AlternatingMatmulAdd(TaskGraph):
    name = "alternating_matmul_add"
    family = "graph"
    soak_sizes = ("batch", "M", "N")
    soak_defaults = "batch=4 M=4 N=4"
    aliases = ("alternating",)
    parameters = (
        Parameter("batch", integer(), ("B",)),
        *(Parameter(name, integer()) for name in _NAMES[1:]),
    )
    named_cases: ClassVar[Mapping[str, Values]] = {
        "default": {},
        "Case1": dict(zip(_NAMES, (500, 4, 4, 4, 4), strict=True)),
        "Case2": dict(zip(_NAMES, (512, 2, 5, 4, 5), strict=True)),
    }

    batch: int = 1
    # For each entry of the batch, M tiles are multiplied and N tiles are added.
    M: int = 1
    N: int = 1
    # How many tiles one task multiplies or adds.
    matmul_batch: int = 1
    add_batch: int = 1

    @classmethod
    def create(cls, given: Values) -> Self:
        op = cls(**given)
        for count, size in (("M", "matmul_batch"), ("N", "add_batch")):
            tiles, in_a_task = op.batch * getattr(op, count), getattr(op, size)
            if tiles % in_a_task:
                raise UsageError(
                    f"{size}={in_a_task} does not divide batch x {count} = {tiles} tiles"
                )
        op.require_task_limit()
        return op

    @property
    def task_count(self) -> int:
        return self.batch * self.M // self.matmul_batch + self.batch * self.N // self.add_batch

    @property
    def params(self) -> Values:
        return dict(vars(self))

    @property
    def signature(self) -> Signature:
        c, z = (TensorType((self.batch, count, TILE, TILE), "f32") for count in (self.M, self.N))
        return Signature((c, c, z, z), (c, z))

    @property
    def flops(self) -> int:
        return self.batch * TILE**2 * (2 * TILE * self.M + self.N)

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/alternating_matmul_add", op=self)

    def working_bytes(self, baselines: bool) -> int:
        return 24 * sum(each.size for each in self.signature.results)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        return random_tiles(self.signature.inputs, fill, rng)

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        a, b, x, y = inputs
        each_tile = (-1, 1, 1, TILE, TILE)
        c = summed_products(a.reshape(each_tile), b.reshape(each_tile), None, fill)
        bound = None if c.bound is None else c.bound.reshape(a.shape)
        # A single addition is correctly rounded, so its result must match exactly.
        return [Expected(c.values.reshape(a.shape), bound), Expected(x + y)]

    def baselines(self) -> list[Baseline]:
        return [
            Baseline(library, library, "matmul and add", self.signature.results, _multiply_and_add)
            for library in ("numpy", "torch")
        ]


def _multiply_and_add(library: Library, inputs: Sequence[Any]) -> BaselineCall:
    a, b, x, y = inputs

    def call(outputs: Sequence[Any]) -> None:
        library.module.matmul(a, b, out=outputs[0])
        library.module.add(x, y, out=outputs[1])

    return call
