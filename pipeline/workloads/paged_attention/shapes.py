"""The tensors of attention through a block table, which its MLIR and its ukernels both follow."""

from dataclasses import dataclass

from ...core.tensors import TensorType


@dataclass(frozen=True)
class PagedShapes:
    """One task covers `pages` pages of each of `sequences` of the B sequences."""

    B: int
    Hkv: int
    # Query heads for each KV head.
    group: int
    D: int
    P: int
    pool_pages: int
    table_width: int
    dtype: str
    sequences: int
    pages: int

    @property
    def tokens(self) -> int:
        return self.pages * self.P

    @property
    def q(self) -> TensorType:
        return TensorType((self.B, self.Hkv, self.group, self.D), self.dtype)

    @property
    def out(self) -> TensorType:
        return self.q.of("f32")

    @property
    def pool(self) -> TensorType:
        return TensorType((self.pool_pages, self.P, self.Hkv, self.D), self.dtype)

    @property
    def table(self) -> TensorType:
        return TensorType((self.B, self.table_width), "i32")

    @property
    def lengths(self) -> TensorType:
        return TensorType((self.B,), "i32")

    @property
    def scores(self) -> TensorType:
        return TensorType((self.sequences, self.Hkv, self.tokens, self.group), "f32")

    @property
    def rows(self) -> TensorType:
        return TensorType((self.sequences, self.Hkv, self.group), "f32")

    @property
    def totals(self) -> TensorType:
        return TensorType((*self.rows.shape, self.D), "f32")

    def flat(self, rows: int, columns: int) -> TensorType:
        """A matrix for each of the task's sequences and KV heads."""
        return TensorType((self.sequences * self.Hkv, rows, columns), "f32")
