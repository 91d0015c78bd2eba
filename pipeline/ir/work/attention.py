"""Attention as a kernel sees it: groups of loops, and each operand's stride along each loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Literal, NamedTuple

from ...core.tensors import TensorType
from .interface import LeftToCompilerError


class Loop(NamedTuple):
    """A loop's size, and each operand's stride along it in elements: 0 if it is not indexed."""

    size: int
    q: int = 0
    k: int = 0
    v: int = 0
    out: int = 0
    mask: int = 0
    # With each step of this loop, a row sees this many more keys at the end, and this many fewer at
    # the start.
    keys_gained: int = 0
    keys_lost: int = 0


class Diagonal(NamedTuple):
    """A key is visible where offset + sum(weights[loop] * loop) >= 0."""

    weights: Mapping[int, int]
    offset: int


class SoftCap(NamedTuple):
    """A score s becomes limit * tanh(scale * s), before any mask."""

    limit: float
    scale: float


class Fill(NamedTuple):
    """The number replaces a score wherever an i1 mask has this value."""

    at: bool
    number: float


@dataclass(frozen=True)
class Attention:
    q: TensorType
    k: TensorType
    v: TensorType
    out: TensorType
    mask: TensorType | None
    scale_type: str
    # Each head has its own keys or values, which all its rows share.
    heads: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    keys: Loop
    key_depth: Loop
    value_depth: Loop
    # The first row sees the keys from its start up to its limit.
    first_start: int
    first_limit: int
    cap: SoftCap | None
    # What a row gives that sees no key. With the last, so does a row that has a NaN score.
    empty_rows: Literal["zero", "nan", "nan to zero"] = "zero"
    # Without one, an i1 mask adds -inf to a score where it is false.
    fill: Fill | None = None
    # Whether a score plus its mask is rounded to Q's type, so that a large mask swallows the score.
    rounds_masked: bool = False
    # Whether the program multiplies V by weights in a wider type than V's.
    has_wide_weights: bool = False

    @property
    def may_round_weights(self) -> bool:
        """To V's type. A wider result would show it."""
        return self.out.dtype == self.v.dtype and not self.has_wide_weights

    @property
    def has_window(self) -> bool:
        """Whether any row starts after the first key."""
        return self.first_start + sum((x.size - 1) * max(x.keys_lost, 0) for x in self.rows) > 0

    @property
    def head_count(self) -> int:
        return prod(loop.size for loop in self.heads)

    @property
    def row_count(self) -> int:
        return prod(loop.size for loop in self.rows)


def attention_from_loops(
    operands: Mapping[str, tuple[TensorType, Sequence[int]]],
    scale_type: str,
    diagonals: Sequence[Diagonal] = (),
    cap: SoftCap | None = None,
) -> Attention:
    """`operands` holds q, k, v, out and maybe mask, with the loop that indexes each dimension."""
    sizes = {loop: x.shape[i] for x, indices in operands.values() for i, loop in enumerate(indices)}
    strides = {
        name: {loop: prod(tensor.shape[i + 1 :]) for i, loop in enumerate(indices)}
        for name, (tensor, indices) in operands.items()
    }
    q, k, v, out = (strides[name] for name in ("q", "k", "v", "out"))
    key_loops = [loop for loop in k if loop in v and loop not in out and loop not in q]
    heads, rows, keys, key_depth, value_depth = groups = [
        [loop for loop in group if sizes[loop] > 1]
        for group in (
            [loop for loop in out if loop in k or (loop in q and loop in v)],
            [loop for loop in out if loop in q and loop not in k and loop not in v],
            key_loops,
            [loop for loop in q if loop in k and loop not in out and loop not in v],
            [loop for loop in out if loop in v and loop not in q and loop not in k],
        )
    ]
    if sum(map(len, groups)) != sum(size > 1 for size in sizes.values()):
        raise LeftToCompilerError("a loop runs over none of heads, queries, keys and depths")
    if set(strides.get("mask", ())) & {*key_depth, *value_depth}:
        raise LeftToCompilerError("its mask varies along a depth")
    # By the weight of the key: the rule that hides later keys, and the one that hides earlier ones.
    edges = {-1: Diagonal({}, prod(sizes[loop] for loop in keys) - 1), 1: Diagonal({}, 0)}
    unruled = {(side,) for side in edges}
    for rule in diagonals:
        moving = {loop for loop, weight in rule.weights.items() if weight and sizes[loop] > 1}
        by_key = tuple(rule.weights.get(loop, 0) for loop in keys or key_loops[-1:])
        if by_key not in unruled or not moving <= {*rows, *keys}:
            raise LeftToCompilerError("it hides keys by a rule other than causality or a window")
        unruled.discard(by_key)
        edges[by_key[0]] = rule
    upper, lower = edges.values()

    def describe(loop: int) -> Loop:
        own = {name: each.get(loop, 0) for name, each in strides.items()}
        gained, kept = (x.weights.get(loop, 0) if loop in rows else 0 for x in (upper, lower))
        return Loop(sizes[loop], **own, keys_gained=gained, keys_lost=-kept)

    merged = [_merge([*map(describe, group)]) for group in (keys, key_depth, value_depth)]
    tensors = {"mask": None, **{name: tensor for name, (tensor, _) in operands.items()}}
    return Attention(
        **tensors,  # type: ignore[arg-type]
        scale_type=scale_type,
        heads=tuple(map(describe, heads)),
        rows=tuple(map(describe, rows)),
        keys=merged[0],
        key_depth=merged[1],
        value_depth=merged[2],
        first_start=-lower.offset,
        first_limit=upper.offset + 1,
        cap=cap,
    )


def _merge(loops: Sequence[Loop]) -> Loop:
    for outer, inner in pairwise(loops):
        if outer[1:] != tuple(stride * inner.size for stride in inner[1:]):
            raise LeftToCompilerError("its keys or depths span dimensions that do not merge")
    return loops[-1]._replace(size=prod(loop.size for loop in loops)) if loops else Loop(1)
