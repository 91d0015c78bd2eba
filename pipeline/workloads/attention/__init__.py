"""softmax(Q K^T / sqrt(D)) V, with PyTorch's conventions for grouped heads and masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...core.assets import render_mlir
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.tensors import Array, TensorType
from ...core.variants import Role
from ..base import Baseline, Expected, Fill, Workload
from ..fills import real_values, small_integers
from .baselines import attention_baselines
from .heads import HEAD_PARAMETERS, float_dtype, require_groups
from .problem import AttentionProblem
from .reference import SCORES_AT_ONCE, BlockFloatHead, Head, queries_aimed_at, sign_keys

# The decomposed form takes its queries in slices with about this many scores.
_SCORES_IN_A_SLICE = 1 << 25
# Thinner slices would spend their time packing K and V again.
_MIN_SLICE = 256
# This allows at most 8192 slices, each of which is a call in the module.
MAX_QUERIES = 1 << 21
_MASKED_SHARE = 0.25

_MASK_ALIASES = {"false": "none", "true": "bool", "boolean": "bool", "i1": "bool"}
_MASK_ALIASES |= {"float": "additive", "add": "additive"}


def _causal(given: object) -> bool | str:
    try:
        return boolean(given)
    except UsageError:
        names = ("false", "true", "bottom_right")
        name = choice("value", names, {"top_left": "true", "lower_right": "bottom_right"})(given)
        return name == "true" or name


@dataclass(frozen=True)
class Attention(AttentionProblem, Workload):
    name = "attention"
    family = "attention"
    aliases = ("sdpa", "flash_attention", "scaled_dot_product_attention")
    has_forms = True
    parameters = (
        *HEAD_PARAMETERS,
        Parameter("S", integer(1, MAX_QUERIES), ("seq_len",)),
        Parameter("Sq", integer(1, MAX_QUERIES)),
        Parameter("Sk", integer(), ("Skv",)),
        Parameter("dtype", float_dtype, ("type",)),
        Parameter("causal", _causal, ("is_causal",)),
        Parameter("mask", choice("mask", ("none", "bool", "additive"), _MASK_ALIASES)),
    )

    @classmethod
    def create(cls, given: Values) -> Self:
        values = {"B": 1, "H": 1, "dtype": "f32", "causal": False, "mask": "none", **given}
        if "S" in values:
            if "Sq" in values or "Sk" in values:
                raise UsageError("S sets both Sq and Sk, so give either it or them")
            values["Sq"] = values["Sk"] = values.pop("S")
        cls.require(values, "Sq", "Sk", "D")
        require_groups(values["H"], values.setdefault("Hkv", values["H"]))
        if values["causal"] and values["Sq"] == values["Sk"]:
            values["causal"] = True
        return cls(**values)

    @property
    def params(self) -> Values:
        defaults = {"Hkv": self.H, "causal": False, "mask": "none"}
        return {name: value for name, value in vars(self).items() if value != defaults.get(name)}

    @property
    def flops(self) -> int:
        """Counts the two matmuls, on the visible side of the causal diagonal."""

        def triangle(side: int) -> int:
            return max(side, 0) * (side + 1) // 2

        def pairs_up_to(key: int) -> int:
            return triangle(key) - triangle(key - self.Sk)

        pairs = pairs_up_to(self.Sq + self.diagonal) - pairs_up_to(self.diagonal)
        return 4 * self.B * self.H * pairs * self.D

    @property
    def traffic_bytes(self) -> int:
        """Leaves out the queries, keys and parts of the mask that the causal diagonal hides."""
        q, k, _, *masks = self.signature.inputs
        keys, queries = min(self.Sk, self.Sq + self.diagonal), min(self.Sq, self.Sq + self.diagonal)
        pairs = self.flops // (4 * self.H * self.D)
        read = q.nbytes // self.Sq * queries + 2 * k.nbytes // self.Sk * keys
        return read + sum(mask.element.nbytes(pairs) for mask in masks) + q.nbytes

    @property
    def _slice_rows(self) -> int:
        return min(self.Sq, max(_SCORES_IN_A_SLICE // (self.B * self.H * self.Sk), _MIN_SLICE))

    def mlir(self, form: str | None = None) -> str:
        rows = self._slice_rows
        slices = [(first, min(rows, self.Sq - first)) for first in range(0, self.Sq, rows)]
        return render_mlir(f"workloads/attention_{form or 'fused'}", op=self, slices=slices)

    def working_bytes(self, baselines: bool) -> int:
        q, k, _, *mask = self.signature.inputs
        scores = 16 * self.B * self.H * self._slice_rows * self.Sk
        # A baseline turns a mask, or a diagonal that PyTorch has no flag for, into f32.
        dense_mask = self.Sq * self.Sk * self.B if mask or self.causal == "bottom_right" else 0
        head = 64 * self.Sk * self.D
        return 40 * q.size + 16 * k.size + scores + head + (12 if baselines else 4) * dense_mask

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        q, k, v, *mask = self.signature.inputs
        masks = [self._random_mask(tensor, fill, rng) for tensor in mask]
        if fill == "real":
            return [*(real_values(tensor, rng) for tensor in (q, k, v)), *masks]
        keys = sign_keys(k, rng)
        last = np.clip(np.arange(self.Sq) + self.diagonal, 0, self.Sk - 1)
        targets = (last, np.minimum(last + 1, self.Sk - 1), rng.integers(0, last + 1, q.shape[:3]))
        batch, head, _ = np.indices((self.B, self.H, 1), sparse=True)
        chosen = [keys[batch, head // (self.H // self.Hkv), each] for each in targets]
        return [queries_aimed_at(chosen, self.scale), keys, small_integers(v, rng, 3), *masks]

    def _random_mask(self, tensor: TensorType, fill: Fill, rng: np.random.Generator) -> Array:
        visible = rng.random(tensor.shape, np.float32) >= _MASKED_SHARE
        # As under left padding, some rows see nothing in their first blocks of keys.
        visible[:, 2::5, : self.Sk // 2] = False
        if self.B * self.Sq > 1:
            visible[0, 0] = False
        if self.mask == "bool":
            return visible
        bias = real_values(tensor, rng) if fill == "real" else small_integers(tensor, rng, 3)
        bias[~visible] = -np.inf
        return bias

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return self._reference(inputs, Head)

    def block_float_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        return self._reference(inputs, BlockFloatHead)

    def _reference(self, inputs: Sequence[Array], kind: type[Head]) -> list[Expected]:
        q, k, v, *mask = inputs
        values, bound = np.empty(q.shape), np.empty(q.shape)
        group, step = self.H // self.Hkv, max(SCORES_AT_ONCE // self.Sk, 16)
        for b, kv in np.ndindex(self.B, self.Hkv):
            head = kind(k[b, kv], v[b, kv], self.scale, self.dtype)
            for first in range(0, self.Sq, step):
                rows = slice(first, min(first + step, self.Sq))
                bias = self._bias(rows, mask[0][b, rows] if mask else None)
                for h in range(kv * group, (kv + 1) * group):
                    expected = head.attend(q[b, h, rows], bias)
                    values[b, h, rows], bound[b, h, rows] = expected.values, expected.bound
        return [Expected(values, bound)]

    def _bias(self, rows: slice, mask: Array | None) -> Array | None:
        if mask is None and not self.causal:
            return None
        last = np.arange(rows.start, rows.stop)[:, None] + self.diagonal
        count = min(max(rows.stop + self.diagonal, 1), self.Sk)
        bias = np.where(np.arange(count) <= last, 0, -np.inf)
        if mask is not None:
            mask = mask[:, :count]
            bias += np.where(mask, 0, -np.inf) if self.mask == "bool" else mask.astype(np.float32)
        return bias

    def known_cause(self, form: str | None, role: Role) -> str:
        has_fully_masked_rows = self.diagonal < 0 or (self.mask != "none" and self.B * self.Sq > 1)
        if form != "fused" or role == "custom":
            return ""
        if has_fully_masked_rows:
            return "IREE's code for the fused op gives NaN for a row that sees no key (iree#24175)"
        return "IREE 3.14 miscompiles the fused op at some D over 128" if self.D > 128 else ""

    def gpu_baselines(self) -> list[Baseline]:
        return [replace(attention_baselines(self)[-1], variant="torch")]

    def baselines(self) -> list[Baseline]:
        return attention_baselines(self)
