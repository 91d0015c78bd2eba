"""Compares outputs with the reference, and says how many are wrong, where and by how much."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xxhash

from ..core.buffers import as_bytes, widened
from ..core.dtypes import element_of
from ..core.tensors import Array
from ..workloads.base import Expected
from .datasets import Dataset

# This many elements are compared at once, which bounds the temporaries.
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Verdict:
    """The result of checking one call's outputs. `mismatch` is empty if they are right."""

    mismatch: str = ""
    max_error: float = 0.0
    # The largest error as a share of what its element was allowed.
    max_share_of_bound: float = 0.0
    # The norm of the errors divided by the norm of the reference.
    relative_error: float = 0.0
    # A hash of each output.
    digests: tuple[int, ...] = field(default=(), compare=False)


def poison(output: Array, expected: Expected) -> None:
    """Fill with values that are wrong everywhere, so that an element left unwritten shows."""
    if element_of(output.dtype).is_packed:
        output[...] = np.invert(expected.values.astype(np.int8))
    elif _is_integral(output):
        np.invert(expected.values, out=output, casting="unsafe")
    else:
        output[...] = np.nan
        np.copyto(output, output.dtype.type(1), where=np.isnan(expected.values))


def _is_integral(array: Array) -> bool:
    return array.dtype.kind in "iub"


def allowed_range(expected: Expected, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    """The lowest and highest right value of each element, once it is rounded to `dtype`.

    Rounding is monotonic, so a sum within the bound rounds to between the bound's rounded ends.
    """
    values, bound = expected.values, expected.bound
    ends = (values, values) if bound is None else (values - bound, values + bound)
    rounding = np.dtype(np.float64) if dtype.kind in "iub" else dtype
    with np.errstate(over="ignore"):
        low, high = (_rounded(end, rounding) for end in ends)
    if expected.rounds_down and dtype.name == "bfloat16":
        with np.errstate(over="ignore", invalid="ignore"):
            below = np.nextafter(low.astype(dtype), dtype.type(-np.inf)).astype(np.float64)
        low = np.where(low > ends[0], below, low)
    return low, high


def _rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    rounded = values.astype(dtype).astype(np.float64)
    if dtype.itemsize > 1:
        return rounded
    # Most fp8 types have no infinity, and overflow to NaN.
    return np.where(np.isnan(rounded), np.sign(values) * np.inf, rounded)


def as_parts(array: Array) -> Array:
    """Complex numbers as a last axis of their real and imaginary parts."""
    return np.stack([array.real, array.imag], axis=-1)


def real_expected(expected: Expected) -> Expected:
    """For a complex result. A real bound holds for both parts, and a complex one has each's own."""
    bound = expected.bound
    if bound is not None:
        bound = as_parts(bound if bound.dtype.kind == "c" else bound * (1 + 1j))
    return Expected(as_parts(expected.values), bound)


def _chunks(expected: Expected) -> Iterator[tuple[slice, Expected]]:
    values = expected.values.reshape(-1)
    bounds = None if expected.bound is None else expected.bound.reshape(-1)
    for start in range(0, values.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        yield (
            part,
            Expected(values[part], None if bounds is None else bounds[part], expected.rounds_down),
        )


def widest_range(expected: Expected, dtype: np.dtype[np.generic]) -> float:
    widest = 0.0
    for _, chunk in _chunks(expected):
        if chunk.rounds_down or (chunk.bound is not None and chunk.bound.any()):
            low, high = allowed_range(chunk, dtype)
            with np.errstate(invalid="ignore"):
                widest = max(widest, np.max(high - low, where=np.isfinite(high - low), initial=0))
    return widest


def _is_identical(got: Array, expected: Expected, signed_zeros: bool) -> bool:
    """A fast path: most of a buffer that is updated in place is unchanged, and STREAM is exact."""
    if _is_integral(got) or signed_zeros:
        return got.dtype == expected.values.dtype and got.tobytes() == expected.values.tobytes()
    return np.array_equal(got, expected.values)


def _wrong(got: Array, expected: Expected, low: Array, high: Array, signed_zeros: bool) -> Array:
    if _is_integral(got) and expected.bound is None:
        # Integers are compared as bits: f64 cannot hold every i64, and a bool may be a byte that
        # was never written.
        bits = f"u{got.itemsize}"
        return np.asarray(got.view(bits) != expected.values.astype(got.dtype).view(bits))
    lacks_infinity = got.itemsize == 1 and not _is_integral(got)
    lacks_infinity = lacks_infinity and not np.isinf(np.array(np.inf).astype(got.dtype))
    got = got.astype(np.float64)
    # NaN fails both comparisons.
    wrong: Array = ~((low <= got) & (got <= high) | np.isnan(got) & np.isnan(expected.values))
    if lacks_infinity:
        wrong &= ~(np.isnan(got) & (np.isinf(low) | np.isinf(high)))
    if expected.bound is not None:
        wrong &= ~np.isinf(expected.bound)
    if signed_zeros:
        wrong |= (got == 0) & (np.signbit(got) != np.signbit(expected.values))
    return wrong


def compare(output: Array, expected: Expected, signed_zeros: bool = False) -> Verdict:
    """NaN is right only where the reference has it too."""
    if output.dtype.kind == "c":
        output, expected = as_parts(output), real_expected(expected)
    elif element_of(output.dtype).is_packed:
        output = widened(output)
    flat = output.reshape(-1)
    wrong = np.zeros(flat.size, bool)
    max_error = max_share = squared_errors = squared_values = 0.0
    for part, chunk in _chunks(expected):
        with np.errstate(all="ignore"):
            squares = np.square(chunk.values, dtype=np.float64)
            total = squares.sum()
            squared_values += total if np.isfinite(total) else squares[np.isfinite(squares)].sum()
            if _is_identical(flat[part], chunk, signed_zeros):
                continue
            low, high = allowed_range(chunk, output.dtype)
            wrong[part] = _wrong(flat[part], chunk, low, high, signed_zeros)
            error = np.abs(flat[part].astype(np.float64) - chunk.values)
            share = error / np.maximum(high - chunk.values, chunk.values - low)
            squared_errors += np.square(error).sum(where=np.isfinite(error))
        max_error = max(max_error, np.max(error, where=np.isfinite(error), initial=0))
        if chunk.bound is not None:
            max_share = max(max_share, np.max(share, where=np.isfinite(share), initial=0))
    mismatch = _describe(output, expected, wrong.reshape(output.shape), max_error)
    relative_error = math.sqrt(squared_errors / squared_values) if squared_values else 0.0
    return Verdict(mismatch, float(max_error), float(max_share), relative_error)


def _format_value(value: Array) -> str:
    return str(int(value)) if _is_integral(value) else f"{float(value):.10g}"


def _describe(output: Array, expected: Expected, wrong: Array, max_error: float) -> str:
    count = int(np.count_nonzero(wrong))
    if not count:
        return ""
    spans = []
    for axis in range(wrong.ndim):
        hit = np.flatnonzero(wrong.any(axis=tuple(i for i in range(wrong.ndim) if i != axis)))
        spans.append(f"{hit[0]}:{hit[-1] + 1}")
    first = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
    within = "exactly" if expected.bound is None else f"within {expected.bound[first]:.3g}"
    text = (
        f"{count} of {wrong.size} elements are wrong, in [{', '.join(spans)}]; "
        f"at {list(first)} got {_format_value(output[first])}, "
        f"expected {_format_value(expected.values[first])} {within}"
    )
    not_finite = 0 if _is_integral(output) else np.count_nonzero(wrong & ~np.isfinite(output))
    if not_finite < count:
        text += f"; the largest error is {max_error:.3g}"
    if not output[wrong].any():
        text += "; all are 0"
    if not_finite:
        text += f"; {not_finite} are NaN or infinite (an element never written stays NaN)"
    return text


class Checker:
    """Checks calls on one dataset. Bytes seen before cost only a hash, so every call is checked."""

    def __init__(self, dataset: Dataset, result_count: int) -> None:
        self._expected = [dataset.expected(index) for index in range(result_count)]
        self._signed_zeros = dataset.signed_zeros
        self._labels = {i: f"result {i}" for i in range(result_count) if result_count > 1}
        self._labels.update(dataset.labels)
        self._seen: dict[tuple[int, ...], Verdict] = {}

    def poison(self, index: int, output: Array) -> None:
        poison(output, self._expected[index])

    def remember(self, verdicts: Iterable[Verdict]) -> None:
        """Take over what another checker has found on the same data."""
        self._seen |= {verdict.digests: verdict for verdict in verdicts}

    def check(self, outputs: Sequence[Array]) -> Verdict:
        key = tuple(xxhash.xxh3_128_intdigest(as_bytes(output).data) for output in outputs)
        if key not in self._seen:
            pairs = zip(outputs, self._expected, strict=True)
            verdicts = [compare(*pair, self._signed_zeros) for pair in pairs]
            mismatches = [
                ": ".join(filter(None, [self._labels.get(index), each.mismatch]))
                for index, each in enumerate(verdicts)
                if each.mismatch
            ]
            self._seen[key] = Verdict(
                "; ".join(mismatches),
                max(each.max_error for each in verdicts),
                max(each.max_share_of_bound for each in verdicts),
                max(each.relative_error for each in verdicts),
                key,
            )
        return self._seen[key]


# Rows that take turns in one process have different data only if their bounds or files differ.
@lru_cache(maxsize=8)
def checker_for(dataset: Dataset, result_count: int) -> Checker:
    return Checker(dataset, result_count)
