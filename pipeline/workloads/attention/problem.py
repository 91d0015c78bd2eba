"""Attention's parameters and tensors, which the op and its baselines share."""

import math
from dataclasses import dataclass

from ...core.dtypes import BOOL
from ...core.tensors import Signature, TensorType


@dataclass(frozen=True)
class AttentionProblem:
    B: int
    H: int
    Hkv: int
    Sq: int
    Sk: int
    D: int
    dtype: str
    causal: bool | str
    mask: str
    # A query sees only the keys that are fewer than this many positions from its own. 0 for all.
    window: int
    # A scaled score s becomes softcap * tanh(s / softcap), before any mask. 0 for no cap.
    softcap: float

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.D)

    @property
    def is_banded(self) -> bool:
        """Whether keys are hidden by their position."""
        return bool(self.causal or self.window)

    @property
    def _position(self) -> int:
        """The first query's position among the keys."""
        return 0 if self.causal is True else self.Sk - self.Sq

    @property
    def diagonal(self) -> int:
        """Query i sees the keys up to i + diagonal."""
        if self.causal:
            return self._position
        return min(self._position + self.window - 1, self.Sk) if self.window else self.Sk

    @property
    def lower_diagonal(self) -> int:
        """Query i sees the keys from i + lower_diagonal on."""
        return max(self._position - self.window + 1, -self.Sq) if self.window else -self.Sq

    def keys_seen(self, first: int, count: int) -> range:
        """The keys that some of `count` queries see, or one hidden key if they see none."""
        start = min(max(first + self.lower_diagonal, 0), self.Sk - 1)
        return range(start, min(max(first + count + self.diagonal, start + 1), self.Sk))

    @property
    def pitfall(self) -> str:
        if self.causal is True and self.Sq == 1 < self.Sk:
            return (
                f"causal=true lets the one query see only the first of {self.Sk} keys; for a "
                "decode step, write causal=bottom_right"
            )
        return ""

    @property
    def signature(self) -> Signature:
        q = TensorType((self.B, self.H, self.Sq, self.D), self.dtype)
        kv = TensorType((self.B, self.Hkv, self.Sk, self.D), self.dtype)
        mask = TensorType((self.B, self.Sq, self.Sk), BOOL if self.mask == "bool" else self.dtype)
        return Signature((q, kv, kv) if self.mask == "none" else (q, kv, kv, mask), (q,))
