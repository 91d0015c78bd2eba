"""The fastest way found to do paged attention in PyTorch, which has no such kernel for a CPU.

A sequence's pages are gathered into buffers that are allocated once, and go through the fused
attention kernel with the heads of a group as its query rows. That kernel gives a KV head to one
thread, so the tokens are split among the threads and the parts merged by their log-sum-exp.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ...core.dtypes import ELEMENT_TYPES
from ...core.sizes import ceil_div
from ..base import Baseline, BaselineCall
from ..libraries import Library
from .problem import PagedAttentionProblem
from .shapes import PagedShapes

# Gathering this few tokens at a time is a baseline of its own, since whether it is faster depends
# on the cache and on the number of heads.
_CHUNK_TOKENS = 2048


def paged_baselines(op: PagedAttentionProblem) -> list[Baseline]:
    whole, chunk = op.shapes.pages, max(_CHUNK_TOKENS // op.P, 1)
    ways = [("torch", "f32", whole)]
    ways += [("torch-chunked", "f32", chunk)] * (chunk < whole)
    ways += [("torch-native", op.dtype, whole)] * (op.dtype != "f32")
    return [
        Baseline(
            variant,
            "torch",
            f"index_select of {pages} pages at a time, then fused attention in {dtype}",
            op.signature.results,
            partial(_prepare, op, dtype, pages),
        )
        for variant, dtype, pages in ways
    ]


def _prepare(
    op: PagedAttentionProblem, dtype: str, pages: int, library: Library, inputs: Sequence[Any]
) -> BaselineCall:
    attend = TorchPaging(library, op.shapes, op.scale, dtype, pages)
    return lambda outputs: attend(outputs[0], *inputs)


class TorchPaging:
    """Computes in `dtype`, on `pages` pages at a time."""

    def __init__(
        self, library: Library, shapes: PagedShapes, scale: float, dtype: str, pages: int
    ) -> None:
        self._torch, self._shapes, self._scale, self._pages = library.module, shapes, scale, pages
        shape = (pages, *shapes.pool.shape[1:])
        self._buffers = [library.empty(shape, ELEMENT_TYPES[dtype].numpy) for _ in range(2)]
        self._narrow = None if dtype == shapes.dtype else library.empty(shape, shapes.pool.numpy)
        self._parts = ceil_div(self._torch.get_num_threads(), shapes.Hkv)

    def __call__(self, out: Any, q: Any, keys: Any, values: Any, table: Any, lengths: Any) -> None:
        torch, shape = self._torch, self._shapes.q.shape
        q, out = q.reshape(shape).to(self._buffers[0].dtype), out.view(shape)
        for b, length in enumerate(lengths.tolist()):
            parts = [
                torch._scaled_dot_product_flash_attention_for_cpu(
                    q[b].expand(len(k), -1, -1, -1), k, v, scale=self._scale
                )
                for k, v in self._pieces((keys, values), table[b], length)
            ]
            means, log_sums = map(torch.cat, zip(*parts, strict=True))
            torch.sum(means * log_sums.softmax(0)[..., None], 0, out=out[b])

    def _pieces(self, pools: Sequence[Any], entries: Any, length: int) -> Iterator[list[Any]]:
        """Yield keys and values as [part, KV head, token, depth], in buffers that are reused."""
        page = self._shapes.P
        for first in range(0, length, self._pages * page):
            count = min(length - first, self._pages * page)
            own = entries[first // page : ceil_div(first + count, page)]
            tokens = [self._gather(*pair, own) for pair in zip(pools, self._buffers, strict=True)]
            even = count - count % self._parts
            for start, stop, parts in ((0, even, self._parts), (even, count, 1)):
                if start < stop:
                    yield [x[start:stop].unflatten(0, (parts, -1)).transpose(1, 2) for x in tokens]

    def _gather(self, pool: Any, buffer: Any, entries: Any) -> Any:
        target = buffer[: len(entries)]
        if self._narrow is None:
            self._torch.index_select(pool, 0, entries, out=target)
        else:
            narrow = self._narrow[: len(entries)]
            target.copy_(self._torch.index_select(pool, 0, entries, out=narrow))
        return target.flatten(0, 1)
