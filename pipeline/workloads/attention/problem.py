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

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.D)

    @property
    def diagonal(self) -> int:
        """Query i sees the keys up to i + diagonal."""
        return {False: self.Sk, True: 0, "bottom_right": self.Sk - self.Sq}[self.causal]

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
