"""Executors hold buffers, in which narrow types are packed. The checker holds values."""

from collections.abc import Sequence

import numpy as np

from ..core.buffers import from_buffer, to_buffer
from ..core.tensors import Array, TensorType
from ..verify.checking import Checker, Verdict


def poison_buffer(checker: Checker, index: int, tensor: TensorType, buffer: Array) -> None:
    values = np.empty(tensor.shape, tensor.numpy) if tensor.element.is_packed else buffer
    checker.poison(index, values)
    if values is not buffer:
        buffer[...] = to_buffer(values)


def check_buffers(
    checker: Checker, buffers: Sequence[Array], tensors: Sequence[TensorType]
) -> Verdict:
    pairs = zip(buffers, tensors, strict=True)
    return checker.check([from_buffer(x, y) if y.element.is_packed else x for x, y in pairs])
