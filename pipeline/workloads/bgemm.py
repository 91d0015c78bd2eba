"""C[g, l] += the sum over k of A[g, k, l] B[g, k, l], in a matmul and an add task for each k."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ..core.assets import render_mlir
from ..core.errors import UsageError
from ..core.parameters import Parameter, Values, integer
from ..core.tensors import Array, Signature, TensorType
from .base import Baseline, BaselineCall, Expected, Fill
from .libraries import Library
from .task_graph import TaskGraph
from .tile_graphs import BASELINE_CHUNK_BYTES, random_tiles, summed_products


@dataclass(frozen=True)
class Bgemm(TaskGraph):
    name = "bgemm"
    family = "graph"
    soak_sizes = ("tasks", "T", "L")
    soak_defaults = "tasks=16 T=128 L=4"
    aliases = ("benchmark_bgemm",)
    parameters = (
        Parameter("tasks", integer(), ("matmul_add_task_num",)),
        Parameter("T", integer(), ("tile", "incore_data_size")),
        Parameter("L", integer(), ("incore_loop",)),
        Parameter("Gk", integer(), ("grid_k",)),
    )
    named_cases: ClassVar[Mapping[str, Values]] = {
        "Case0": {"tasks": 500},
        "Case1": {"tasks": 64},
        "Case2": {"tasks": 256},
        "Case3": {"tasks": 64, "L": 16},
        "Case4": {"tasks": 64, "Gk": 4},
        "Bgemm64": {"tasks": 32, "T": 64, "L": 1, "Gk": 4},
    }

    tasks: int
    T: int
    L: int
    Gk: int

    @classmethod
    def create(cls, given: Values) -> Self:
        cls.require(given, "tasks")
        op = cls(**{"T": 128, "L": 4, "Gk": 2, **given})
        if op.tasks % op.Gk:
            raise UsageError(f"tasks={op.tasks} is not a multiple of Gk={op.Gk}")
        op.require_task_limit()
        return op

    @property
    def task_count(self) -> int:
        return 2 * self.tasks

    @property
    def params(self) -> Values:
        return dict(vars(self))

    @property
    def signature(self) -> Signature:
        groups = self.tasks // self.Gk
        operand = TensorType((groups, self.Gk, self.L, self.T, self.T), "f32")
        c = TensorType((groups * self.L, self.T, self.T), "f32")
        return Signature((operand, operand, c), (c,), updates={0: 2})

    @property
    def flops(self) -> int:
        return self.tasks * self.L * self.T**2 * (2 * self.T + 1)

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/bgemm", op=self)

    def working_bytes(self, baselines: bool) -> int:
        return 40 * self.signature.results[0].size + 64 * self.Gk * self.L * self.T**2

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        # A C of zeros would not show whether it is read.
        return random_tiles(self.signature.inputs, fill, rng)

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return [summed_products(inputs[0], inputs[1], inputs[2], fill)]

    def baselines(self) -> list[Baseline]:
        results, prepare = self.signature.results, partial(_multiply_then_add, self)
        return [
            Baseline("numpy", "numpy", "matmul, then add", results, prepare),
            Baseline("torch", "torch", "bmm, then add", results, prepare),
        ]


def _multiply_then_add(op: Bgemm, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    a, b, _ = inputs
    step = min(max(BASELINE_CHUNK_BYTES // (4 * op.Gk * op.L * op.T**2), 1), len(a))
    products = library.empty((step, *a.shape[1:]), np.float32)
    tiles = (-1, op.T, op.T)

    def call(outputs: Sequence[Any]) -> None:
        c = outputs[0].reshape(len(a), op.L, op.T, op.T)
        for first in range(0, len(a), step):
            left, right, sums = (each[first : first + step] for each in (a, b, c))
            part = products[: len(left)]
            library.module.matmul(
                left.reshape(tiles), right.reshape(tiles), out=part.reshape(tiles)
            )
            for k in range(op.Gk):
                sums += part[:, k]

    return call
