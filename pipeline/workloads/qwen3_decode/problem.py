"""A Qwen3 decode step's parameters and tensors, for the op, its data, reference and baselines."""

import math
from dataclasses import dataclass

from ...core.sizes import ceil_div
from ...core.tensors import Signature, TensorType
from ..paged_attention.shapes import PagedShapes

DEFAULT_CAPACITY = 5500


@dataclass(frozen=True)
class Qwen3DecodeProblem:
    """The defaults are Qwen3-14B's."""

    # RMS norm adds this to the mean square.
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
    capacity: int = DEFAULT_CAPACITY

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
