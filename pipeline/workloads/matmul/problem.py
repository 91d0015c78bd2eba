"""A matmul's parameters and tensors, which the op, its reference and its baselines share."""

from dataclasses import dataclass, replace
from typing import Self

from ...core.tensors import Signature, TensorType


@dataclass(frozen=True)
class MatmulProblem:
    B: int
    M: int
    N: int
    K: int
    dtype: str
    transpose_a: bool
    transpose_b: bool
    layout: str
    M0: int | None
    N0: int | None
    K0: int | None
    bias: str
    acc: str
    out: str
    shift: int

    @property
    def indices(self) -> tuple[str, str, str, str]:
        """The loops, then the indices of A, B and C: a letter each, in capitals for blocks."""
        if self.layout == "blocked":
            return "MNKmnk", "MKmk", "NKkn", "NMmn"
        batch = "b" if self.B > 1 else ""
        a, b = ("km" if self.transpose_a else "mk"), ("nk" if self.transpose_b else "kn")
        return f"{batch}mnk", batch + a, batch + b, f"{batch}mn"

    def _tensor(self, indices: str, dtype: str) -> TensorType:
        m, n, k = self.M0 or self.M, self.N0 or self.N, self.K0 or self.K
        sizes = (self.B, self.M // m, self.N // n, self.K // k, m, n, k)
        return TensorType(tuple(sizes["bMNKmnk".index(each)] for each in indices), dtype)

    @property
    def sums(self) -> TensorType:
        return self._tensor(self.indices[3], self.acc)

    @property
    def has_epilogue(self) -> bool:
        return self.bias != "none" or self.out != self.acc

    @property
    def unblocked(self) -> Self:
        return replace(self, layout="plain", M0=None, N0=None, K0=None)

    @property
    def signature(self) -> Signature:
        a, b = (self._tensor(each, self.dtype) for each in self.indices[1:3])
        bias = {"none": (), "row": (TensorType((self.N,), self.acc),), "full": (self.sums,)}
        return Signature((a, b, *bias[self.bias]), (self.sums.of(self.out),))

    @property
    def flops(self) -> int:
        return 2 * self.B * self.M * self.N * self.K
