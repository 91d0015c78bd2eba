"""One decode step through Qwen3's decoder layers, which share one set of weights and KV pools."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, integer
from ...core.sizes import ceil_div
from ...core.tensors import Array, Signature, TensorType
from ..attention.heads import HEAD_PARAMETERS, PAGE_SIZE, require_groups
from ..base import Baseline, Expected, Fill, Workload
from ..paged_attention.shapes import PagedShapes
from .baselines import qwen3_baselines
from .inputs import qwen3_inputs
from .reference import qwen3_reference

MAX_LAYERS = 40
# The bound is estimated from the elements of a result, which takes more than a few.
_MIN_WIDTH = 32
_CAPACITY = 5500
_ALWAYS_NAMED = ("B", "context", "layers")


@dataclass(frozen=True)
class Qwen3Decode(Workload):
    """The defaults are Qwen3-14B's."""

    name = "qwen3_decode"
    family = "graph"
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
    epsilon = 1e-6

    B: int = 16
    # Tokens in each sequence, the new one included.
    context: int = 3500
    layers: int = 1
    hidden: int = 5120
    mlp: int = 17408
    H: int = 40
    Hkv: int = 8
    D: int = 128
    P: int = 128
    capacity: int = _CAPACITY

    @classmethod
    def create(cls, given: Values) -> Self:
        op = cls(**{"capacity": max(_CAPACITY, given.get("context", 0)), **given})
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
        defaults = vars(type(self)(capacity=max(_CAPACITY, self.context)))
        return {k: v for k, v in vars(self).items() if k in _ALWAYS_NAMED or v != defaults[k]}

    @property
    def sizes(self) -> Values:
        return {name: value for name, value in self.params.items() if name != "layers"}

    @property
    def time_allowance(self) -> float:
        return self.layers

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.D)

    @property
    def shapes(self) -> PagedShapes:
        width, pages = (ceil_div(tokens, self.P) for tokens in (self.capacity, self.context))
        sizes = (self.B, self.Hkv, self.H // self.Hkv, self.D, self.P, self.B * width, width)
        return PagedShapes(*sizes, "bf16", self.B, pages)

    @property
    def tensors(self) -> dict[str, TensorType]:
        """The inputs, in order."""
        shapes, queries, keys = self.shapes, self.H * self.D, self.Hkv * self.D
        gains = {"g_in": self.hidden, "g_post": self.hidden, "g_q": self.D, "g_k": self.D}
        weights = {
            "w_q": (self.hidden, queries),
            "w_k": (self.hidden, keys),
            "w_v": (self.hidden, keys),
            "w_o": (queries, self.hidden),
            "w_gate": (self.hidden, self.mlp),
            "w_up": (self.hidden, self.mlp),
            "w_down": (self.mlp, self.hidden),
        }
        return {
            "hidden": TensorType((self.B, self.hidden), "bf16"),
            **dict.fromkeys(("keys", "values"), shapes.pool),
            **{name: TensorType((size,), "f32") for name, size in gains.items()},
            **{name: TensorType(shape, "bf16") for name, shape in weights.items()},
            **dict.fromkeys(("cos", "sin"), TensorType((self.capacity, self.D), "f32")),
            "table": shapes.table,
            **dict.fromkeys(("lengths", "slots"), shapes.lengths),
        }

    @property
    def signature(self) -> Signature:
        inputs = tuple(self.tensors.values())
        return Signature(inputs, inputs[:3], updates={1: 1, 2: 2})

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
        # Weights in f32, for the reference or a baseline; both pools with their bounds.
        return 4 * self._weight_count + 20 * self.shapes.pool.size

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        arrays = qwen3_inputs(self, rng)
        return [arrays[name] for name in self.tensors]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return qwen3_reference(self, dict(zip(self.tensors, inputs, strict=True)))

    def baselines(self) -> list[Baseline]:
        return qwen3_baselines(self)
