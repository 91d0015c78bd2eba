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
    # What a sum is multiplied by, in 64 bits, before the shift.
    multiplier: int
    # Whether a batch of 1 is still a dimension.
    batched: bool
    # The type of B's codes, or `none`. The next four describe quantised weights.
    weights: str
    group: int
    scales: str
    zero_points: bool
    activations: str
    constant_b: bool
    # The letters of the sizes that the module leaves open.
    dynamic: str

    @property
    def is_quantised(self) -> bool:
        return self.weights != "none"

    @property
    def has_batch(self) -> bool:
        return self.B > 1 or self.batched or "B" in self.dynamic

    @property
    def b_parts(self) -> dict[str, TensorType]:
        if not self.is_quantised:
            return {"b": self._tensor(self.indices[2], self.dtype)}
        groups = TensorType((self.N, self.K // self.group), self.scales)
        parts = {"codes": TensorType((*groups.shape, self.group), self.weights), "scales": groups}
        return parts | ({"zeros": groups.of("i8")} if self.zero_points else {})

    @property
    def indices(self) -> tuple[str, str, str, str]:
        """The loops, then the indices of A, B and C: a letter each, in capitals for blocks."""
        if self.layout == "blocked":
            return "MNKmnk", "MKmk", "NKkn", "NMmn"
        batch = "b" * self.has_batch
        a, b = ("km" if self.transpose_a else "mk"), ("nk" if self.transpose_b else "kn")
        return f"{batch}mnk", batch + a, batch + b, f"{batch}mn"

    def _tensor(self, indices: str, dtype: str) -> TensorType:
        m, n, k = self.M0 or self.M, self.N0 or self.N, self.K0 or self.K
        sizes = (self.B, self.M // (m or 1), self.N // (n or 1), self.K // (k or 1), m, n, k)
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
        a, b = self._tensor(self.indices[1], self.dtype), self.b_parts.values()
        bias = {"none": (), "row": (TensorType((self.N,), self.acc),), "full": (self.sums,)}
        constants = tuple(range(1, 1 + len(b))) if self.constant_b else ()
        return Signature((a, *b, *bias[self.bias]), (self.sums.of(self.out),), constants=constants)

    @property
    def flops(self) -> int:
        return 2 * self.B * self.M * self.N * self.K
