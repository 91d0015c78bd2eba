"""Paged attention's parameters and tensors, which the op and its baselines share."""

from dataclasses import dataclass, replace

from ...core.sizes import ceil_div
from ...core.tensors import Signature, TensorType
from .shapes import PagedShapes


@dataclass(frozen=True)
class PagedAttentionProblem:
    scale = 1.0

    B: int
    H: int
    Hkv: int
    # The queries of each sequence.
    Sq: int
    D: int
    P: int
    # The sequences' lengths in tokens. The list is repeated to fill the batch.
    lengths: tuple[int, ...]
    max_model_len: int
    dtype: str
    window: int
    softcap: float
    cut: str

    def page_count(self, tokens: int) -> int:
        return ceil_div(tokens, self.P)

    @property
    def all_lengths(self) -> list[int]:
        return list(self.lengths) * (self.B // len(self.lengths))

    @property
    def shapes(self) -> PagedShapes:
        """The shapes of a single task that covers all sequences and pages."""
        pages, width = self.page_count(max(self.lengths)), self.page_count(self.max_model_len)
        rows = self.H // self.Hkv * self.Sq
        sizes = (self.B, self.Hkv, rows, self.D, self.P, self.B * pages, width)
        shapes = PagedShapes(*sizes, self.dtype, self.B, pages, self.Sq, self.window, self.softcap)
        return replace(shapes, pages=max(map(shapes.pages_seen, self.lengths)))

    @property
    def signature(self) -> Signature:
        queries = (self.Sq,) if self.Sq > 1 else ()
        q, shapes = TensorType((self.B, self.H, *queries, self.D), self.dtype), self.shapes
        inputs = (q, shapes.pool, shapes.pool, shapes.table, shapes.lengths)
        return Signature(inputs, (q.of("f32"),))
