"""The fastest way found to do paged attention in PyTorch, which has no such kernel for a CPU.

A sequence's pages are gathered into buffers that are allocated once, and go through the fused
attention kernel with the heads of a group as its query rows. That kernel gives a KV head to one
thread, so the tokens are split among the threads and the parts merged by their log-sum-exp.
It has no soft cap, so a case with one is done by matmuls around a softmax.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from ...core.dtypes import ELEMENT_TYPES
from ...core.sizes import ceil_div
from ..attention.sliced import capped_scores
from ..base import Baseline, BaselineCall
from ..libraries import Library
from .problem import PagedAttentionProblem
from .shapes import PagedShapes

# Gathering about this many tokens at a time (long sequences in pieces, short ones together) is a
# baseline of its own, since whether it is faster depends on the cache and on the number of heads.
_CHUNK_TOKENS = 2048


def paged_baselines(op: PagedAttentionProblem) -> list[Baseline]:
    whole, chunk = op.shapes.pages, max(_CHUNK_TOKENS // op.P, 1)
    # Scores of 16 bits would fail the check.
    has_native = op.dtype != "f32" and not op.softcap
    types = {"torch": "f32"} | ({"torch-native": op.dtype} if has_native else {})
    method = "matmuls around a softmax" if op.softcap else "fused attention"
    is_chunking_different = chunk < whole or (
        op.B > 1 and chunk >= 2 * min(map(op.shapes.pages_seen, op.lengths))
    )
    ways = [(name, dtype, whole) for name, dtype in types.items()]
    ways += [(f"{name}-chunked", x, chunk) for name, x in types.items() if is_chunking_different]
    return [
        Baseline(
            variant,
            "torch",
            f"index_select of {pages} pages at a time, then {method} in {dtype}",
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
        # A model builds a mask once for all its layers.
        self._mask = cache(self._build_mask)

    def __call__(self, out: Any, q: Any, keys: Any, values: Any, table: Any, lengths: Any) -> None:
        shape = self._shapes.q.shape
        q, out = q.reshape(shape).to(self._buffers[0].dtype), out.view(shape)
        by_length: dict[int, list[int]] = {}
        for sequence, length in enumerate(lengths.tolist()):
            by_length.setdefault(length, []).append(sequence)
        for length, sequences in by_length.items():
            together = max(self._pages // self._shapes.pages_seen(length), 1)
            for first in range(0, len(sequences), together):
                batch = sequences[first : first + together]
                if len(batch) > 1:
                    out[batch] = self._several(q[batch], (keys, values), table[batch], length)
                else:
                    self._one(out[batch[0]], q[batch[0]], (keys, values), table[batch[0]], length)

    def _one(self, out: Any, q: Any, pools: Sequence[Any], entries: Any, length: int) -> None:
        torch = self._torch
        parts = [
            self._attend(q.expand(len(k), -1, -1, -1), k, v, mask)
            for k, v, mask in self._pieces(pools, entries, length)
        ]
        means, log_sums = map(torch.cat, zip(*parts, strict=True))
        torch.sum(means * log_sums.softmax(0)[..., None], 0, out=out)

    def _several(self, q: Any, pools: Sequence[Any], table: Any, length: int) -> Any:
        """Sequences of one length share a mask, and so one call."""
        page, first = self._shapes.P, self._shapes.first_seen(length)
        entries = table[:, first // page : ceil_div(length, page)].flatten()
        seen = slice(first % page, first % page + length - first)
        k, v = (
            self._gather(*pair, entries).unflatten(0, (len(q), -1))[:, seen].transpose(1, 2)
            for pair in zip(pools, self._buffers, strict=True)
        )
        return self._attend(q, k, v, self._mask(length, first, length, 1))[0].float()

    def _attend(self, q: Any, k: Any, v: Any, mask: Any) -> Any:
        """The means of the values, and the log-sum-exp of the scores."""
        if not self._shapes.softcap:
            fused = self._torch._scaled_dot_product_flash_attention_for_cpu
            return fused(q, k, v, attn_mask=mask, scale=self._scale)
        scores = capped_scores(q, k, mask, self._scale, self._shapes.softcap)
        weights = scores.softmax(-1)
        return weights @ v, scores.amax(-1) - weights.amax(-1).log()

    def _build_mask(self, length: int, start: int, stop: int, parts: int) -> Any:
        """It is finite, so that a part of which a row sees nothing gets no weight, and no NaN."""
        if (bias := self._shapes.bias(length, start, stop)) is None:
            return None
        dtype = self._buffers[0].dtype
        mask = self._torch.from_numpy(bias).clamp(min=self._torch.finfo(dtype).min / 2).to(dtype)
        return mask.unflatten(1, (parts, 1, -1)).movedim(0, 2).contiguous()

    def _pieces(self, pools: Sequence[Any], entries: Any, length: int) -> Iterator[list[Any]]:
        """Yield keys and values as [part, KV head, token, depth] in reused buffers, and a mask."""
        page, seen = self._shapes.P, self._shapes.first_seen(length)
        for base in range(seen - seen % page, length, self._pages * page):
            first, last = max(base, seen), min(base + self._pages * page, length)
            own = entries[base // page : ceil_div(last, page)]
            tokens = [self._gather(*pair, own) for pair in zip(pools, self._buffers, strict=True)]
            even = last - (last - first) % self._parts
            for start, stop, parts in ((first, even, self._parts), (even, last, 1)):
                if start < stop:
                    split = (
                        x[start - base : stop - base].unflatten(0, (parts, -1)) for x in tokens
                    )
                    yield [
                        *(x.transpose(1, 2) for x in split),
                        self._mask(length, start, stop, parts),
                    ]

    def _gather(self, pool: Any, buffer: Any, entries: Any) -> Any:
        target = buffer[: len(entries)]
        if self._narrow is None:
            self._torch.index_select(pool, 0, entries, out=target)
        else:
            narrow = self._narrow[: len(entries)]
            target.copy_(self._torch.index_select(pool, 0, entries, out=narrow))
        return target.flatten(0, 1)
