"""A grouped matmul's tensors, which the op, its baselines and its ukernel share."""

from dataclasses import dataclass

from ...core.dtypes import ELEMENT_TYPES
from ...core.tensors import Signature, TensorType
from ..matmul import Matmul

GROUPED_DTYPES = ("f32", "bf16", "f16", "i8")


@dataclass(frozen=True)
class GroupedProblem:
    """All that a kernel knows before a call. The sizes of the groups are one of its inputs."""

    E: int
    M: int
    N: int
    K: int
    dtype: str
    transpose_b: bool

    @property
    def signature(self) -> Signature:
        weights = (self.N, self.K) if self.transpose_b else (self.K, self.N)
        a, b = TensorType((self.M, self.K), self.dtype), TensorType((self.E, *weights), self.dtype)
        c = TensorType((self.M, self.N), ELEMENT_TYPES[self.dtype].accumulators[0])
        return Signature((a, b, TensorType((self.E,), "i32")), (c,))

    def expert(self, rows: int) -> Matmul:
        """The product of one expert that has this many rows."""
        sizes = {"M": rows, "N": self.N, "K": self.K}
        return Matmul.create({**sizes, "dtype": self.dtype, "transpose_b": self.transpose_b})
