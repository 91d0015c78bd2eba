"""softmax(Q K^T / sqrt(D)) V, with PyTorch's conventions for grouped heads and masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.tensors import Array, TensorType
from ...core.variants import Role
from ..base import Baseline, Expected, Fill, Workload
from ..fills import real_values, small_integers
from .baselines import attention_baselines, gpu_attention_baselines
from .heads import HEAD_PARAMETERS, SCORE_PARAMETERS, float_dtype, require_groups
from .problem import AttentionProblem
from .reference import (
    SCORES_AT_ONCE,
    BlockFloatHead,
    Head,
    queries_aimed_at,
    sign_keys,
    target_keys,
)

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


def _defaults(given: Values) -> Values:
    """The values that an id leaves out. That of a case with a window always holds `causal`."""
    causal = {} if given.get("window") else {"causal": False}
    return {**causal, "mask": "none", "window": 0, "softcap": 0}


class Slice(NamedTuple):
    """The queries that one call of the decomposed form attends for, and the keys that it reads."""

    first: int
    first_key: int
    sizes: tuple[int, int]


@dataclass(frozen=True)
class Attention(AttentionProblem, Workload):
    name = "attention"
    family = "attention"
    soak_sizes = ("B", "Sq", "Sk", "D")
    soak_defaults = "B=2 H=4 Hkv=1,2,4 Sq=300 Sk=300 D=128 dtype=f32,bf16 causal=false,true"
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
        *SCORE_PARAMETERS,
    )

    @classmethod
    def create(cls, given: Values) -> Self:
        values = {"B": 1, "H": 1, "dtype": "f32", **_defaults(given), **given}
        # As in Mistral, a window looks back unless the user says otherwise.
        values.setdefault("causal", "bottom_right")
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
        defaults = {"Hkv": self.H, **_defaults(vars(self))}
        return {name: value for name, value in vars(self).items() if value != defaults.get(name)}

    @property
    def flops(self) -> int:
        """Counts the two matmuls, for the keys that neither causality nor the window hides."""

        def triangle(side: int) -> int:
            return max(side, 0) * (side + 1) // 2

        def pairs_up_to(key: int) -> int:
            return triangle(key) - triangle(key - self.Sk)

        def pairs_under(diagonal: int) -> int:
            return pairs_up_to(self.Sq + diagonal) - pairs_up_to(diagonal)

        pairs = pairs_under(self.diagonal) - pairs_under(self.lower_diagonal - 1)
        return 4 * self.B * self.H * pairs * self.D

    @property
    def traffic_bytes(self) -> int:
        """Leaves out the queries, keys and parts of the mask that their positions hide."""
        q, k, _, *masks = self.signature.inputs
        keys = len(self.keys_seen(0, self.Sq))
        queries = min(self.Sq, self.Sk - self.lower_diagonal) - max(-self.diagonal, 0)
        pairs = self.flops // (4 * self.H * self.D)
        read = q.nbytes // self.Sq * queries + 2 * k.nbytes // self.Sk * keys
        return read + sum(mask.element.nbytes(pairs) for mask in masks) + q.nbytes

    @property
    def _slice_rows(self) -> int:
        rows = _SCORES_IN_A_SLICE // (self.B * self.H * self.Sk)
        return min(self.Sq, max(_MIN_SLICE, 0 if self.window else rows))

    def _slice(self, first: int) -> Slice:
        """Slices of equal sizes share their code, so those at the edges read some hidden keys."""
        count = min(self._slice_rows, self.Sq - first)
        band = count + self.diagonal - self.lower_diagonal
        keys = min(band, self.Sk) if self.window else self.Sk
        return Slice(first, min(self.keys_seen(first, count).start, self.Sk - keys), (count, keys))

    def mlir(self, form: str | None = None) -> str:
        slices = [*map(self._slice, range(0, self.Sq, self._slice_rows))]
        return render_mlir(f"workloads/attention_{form or 'fused'}", op=self, slices=slices)

    def working_bytes(self, baselines: bool) -> int:
        q, k, _, *mask = self.signature.inputs
        scores = 16 * self.B * self.H * self._slice_rows * self._slice(0).sizes[1]
        # A baseline turns a mask, or a diagonal that PyTorch has no flag for, into f32.
        is_dense = mask or self.causal == "bottom_right" or self.window
        dense_mask = self.Sq * self.Sk * self.B if is_dense else 0
        head = 64 * self.Sk * self.D
        return 40 * q.size + 16 * k.size + scores + head + (12 if baselines else 4) * dense_mask

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        q, k, v, *mask = self.signature.inputs
        masks = [self._random_mask(tensor, fill, rng) for tensor in mask]
        if fill == "real":
            return [*(real_values(tensor, rng) for tensor in (q, k, v)), *masks]
        keys = sign_keys(k, rng)
        rows = np.arange(self.Sq)
        first = rows + self.lower_diagonal if self.window else None
        targets = target_keys(first, rows + self.diagonal, self.Sk, q.shape[:3], rng)
        batch, head, _ = np.indices((self.B, self.H, 1), sparse=True)
        chosen = [keys[batch, head // (self.H // self.Hkv), each] for each in targets]
        queries = queries_aimed_at(chosen, self.scale, self.softcap)
        return [queries, keys, small_integers(v, rng, 3), *masks]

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
            head = kind(k[b, kv], v[b, kv], self.scale, self.dtype, self.softcap)
            for first in range(0, self.Sq, step):
                rows = slice(first, min(first + step, self.Sq))
                seen = self.keys_seen(first, rows.stop - first)
                bias = self._bias(rows, seen, mask[0][b, rows] if mask else None)
                for h in range(kv * group, (kv + 1) * group):
                    expected = head.attend(q[b, h, rows], bias, seen.start)
                    values[b, h, rows], bound[b, h, rows] = expected.values, expected.bound
        return [Expected(values, bound)]

    def _bias(self, rows: slice, seen: range, mask: Array | None) -> Array | None:
        if mask is None and not self.is_banded:
            return None
        ahead = np.arange(seen.start, seen.stop) - np.arange(rows.start, rows.stop)[:, None]
        bias = np.where((self.lower_diagonal <= ahead) & (ahead <= self.diagonal), 0, -np.inf)
        if mask is not None:
            mask = mask[:, seen.start : seen.stop]
            bias += np.where(mask, 0, -np.inf) if self.mask == "bool" else mask.astype(np.float32)
        return bias

    def known_cause(self, form: str | None, role: Role) -> str:
        is_outside = self.diagonal < 0 or self.Sq + self.lower_diagonal > self.Sk
        has_fully_masked_rows = is_outside or (self.mask != "none" and self.B * self.Sq > 1)
        if form != "fused" or role == "custom":
            return ""
        if has_fully_masked_rows:
            return "IREE's code for the fused op gives NaN for a row that sees no key (iree#24175)"
        return "IREE 3.14 miscompiles the fused op at some D over 128" if self.D > 128 else ""

    def gpu_baselines(self) -> list[Baseline]:
        return gpu_attention_baselines(self)

    def baselines(self) -> list[Baseline]:
        return attention_baselines(self)
