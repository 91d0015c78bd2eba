"""One decode step through Qwen3's decoder layers, which share one set of weights and KV pools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, integer
from ...core.tensors import Array
from ..attention.heads import HEAD_PARAMETERS, PAGE_SIZE, require_groups
from ..base import Baseline, Expected, Fill, Workload
from .baselines import qwen3_baselines
from .inputs import qwen3_inputs
from .problem import DEFAULT_CAPACITY, Qwen3DecodeProblem
from .reference import qwen3_reference

MAX_LAYERS = 40
# The error bound is estimated from the elements of a result, so a result needs enough of them.
_MIN_WIDTH = 32
_ALWAYS_NAMED = ("B", "context", "layers")


@dataclass(frozen=True)
class Qwen3Decode(Qwen3DecodeProblem, Workload):
    name = "qwen3_decode"
    family = "graph"
    soak_sizes = ("B", "context")
    soak_defaults = "case=small"
    aliases = ("qwen3_14b_decode", "qwen3")
    parameters = (
        *HEAD_PARAMETERS,
        PAGE_SIZE,
        Parameter("context", integer(), ("context_len", "seq_len")),
        Parameter("layers", integer(1, MAX_LAYERS)),
        Parameter("hidden", integer(_MIN_WIDTH), ("hidden_size",)),
        Parameter("mlp", integer(_MIN_WIDTH), ("intermediate_size",)),
        Parameter("capacity", integer(), ("max_model_len",)),
    )
    named_cases: ClassVar[Mapping[str, Values]] = {
        "StressBatch16Seq3500": {},
        "small": {
            "B": 3,
            "context": 150,
            "hidden": 192,
            "mlp": 416,
            "H": 6,
            "Hkv": 2,
            "D": 32,
            "P": 16,
            "capacity": 200,
        },
    }
    case_aliases: ClassVar[Mapping[str, str]] = {
        "GraphExecutionBatch16Seq3500": "StressBatch16Seq3500"
    }
    # No sum in a layer is exact, whatever the inputs.
    fills = ("real",)

    @classmethod
    def create(cls, given: Values) -> Self:
        op = cls(**{"capacity": max(DEFAULT_CAPACITY, given.get("context", 0)), **given})
        require_groups(op.H, op.Hkv)
        if op.D % 2:
            raise UsageError(f"D={op.D}: must be even, since its elements rotate in pairs")
        if op.Hkv * op.D < _MIN_WIDTH:
            raise UsageError(f"Hkv x D = {op.Hkv * op.D}: must be at least {_MIN_WIDTH}")
        if op.context > op.capacity:
            raise UsageError(f"context={op.context} exceeds capacity={op.capacity}")
        return op

    @property
    def params(self) -> Values:
        defaults = vars(type(self)(capacity=max(DEFAULT_CAPACITY, self.context)))
        return {k: v for k, v in vars(self).items() if k in _ALWAYS_NAMED or v != defaults[k]}

    @property
    def sizes(self) -> Values:
        return {name: value for name, value in self.params.items() if name != "layers"}

    @property
    def time_allowance(self) -> float:
        return self.layers

    @property
    def _weight_count(self) -> int:
        return sum(each.size for name, each in self.tensors.items() if name.startswith("w_"))

    @property
    def flops(self) -> int:
        attention = 4 * self.H * self.D * self.context
        return self.layers * self.B * (2 * self._weight_count + attention)

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/qwen3_decode", op=self)

    def working_bytes(self, baselines: bool) -> int:
        # The reference or a baseline holds the weights in f32, and the check holds both pools with
        # their bounds.
        return 4 * self._weight_count + 20 * self.shapes.pool.size

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        arrays = qwen3_inputs(self, rng)
        return [arrays[name] for name in self.tensors]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return qwen3_reference(self, dict(zip(self.tensors, inputs, strict=True)))

    def baselines(self) -> list[Baseline]:
        return qwen3_baselines(self)
