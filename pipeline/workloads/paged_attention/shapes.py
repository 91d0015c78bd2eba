"""The tensors of attention through a block table, which its MLIR and its ukernels both follow."""

from dataclasses import dataclass

import numpy as np

from ...core.sizes import ceil_div
from ...core.tensors import Array, TensorType

SCORING = ("queries", "window", "softcap")


@dataclass(frozen=True)
class PagedShapes:
    """One task covers `pages` pages of each of `sequences` of the B sequences.

    With a window, a sequence's pages are counted from the first one that a query sees.
    """

    B: int
    Hkv: int
    # The rows of Q for each KV head: every query of its first query head, then of the next.
    group: int
    D: int
    P: int
    pool_pages: int
    table_width: int
    dtype: str
    sequences: int
    pages: int
    # The queries are a sequence's last tokens, and each sees the tokens up to itself.
    queries: int = 1
    window: int = 0
    softcap: float = 0

    @property
    def scoring(self) -> dict[str, float]:
        """Those of the last three fields that are not at their default."""
        return {x: getattr(self, x) for x in SCORING if getattr(self, x) != getattr(PagedShapes, x)}

    @property
    def reach(self) -> int:
        """With a window, how many of a sequence's last tokens its queries see between them."""
        return self.window + self.queries - 1

    def first_seen(self, length: int) -> int:
        """The first token that any query of a sequence sees."""
        return max(length - self.reach, 0) if self.window else 0

    def pages_seen(self, length: int) -> int:
        return ceil_div(length, self.P) - self.first_seen(length) // self.P

    def bias(self, length: int, start: int, stop: int) -> Array | None:
        """For each of a KV head's rows: -inf for the tokens in this range that it does not see."""
        behind = np.arange(length - self.queries, length)[:, None] - np.arange(start, stop)
        visible = (behind >= 0) & (behind < (self.window or length))
        bias = np.where(visible, 0, -np.inf)
        return None if visible.all() else np.tile(bias, (self.group // self.queries, 1))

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
