"""Converts between values and the bits that store them."""

import numpy as np

from ...core.tensors import Array
from .program import Element


def wrapped(values: Array, element: Element) -> Array:
    """Integers cut to the type's width, and read as signed. One bit is read as a boolean."""
    if element.bits == 1:
        return np.asarray(values.astype(np.int8) & 1, bool)
    narrow = values.astype(element.numpy, copy=False)
    spare = 8 * narrow.itemsize - element.bits
    return np.asarray((narrow << spare) >> spare) if spare else narrow


def from_codes(codes: Array, element: Element) -> Array:
    """`codes` has each element's bits in an integer of its own."""
    if element.kind == "integer":
        return wrapped(codes, element)
    return codes.astype(f"u{element.numpy.itemsize}").view(element.numpy)


def to_codes(values: Array, element: Element) -> Array:
    codes = values.astype(element.numpy).view(f"u{element.numpy.itemsize}")
    return np.asarray(codes & codes.dtype.type(2**element.bits - 1))


def unpacked(raw: Array, element: Element, count: int) -> Array:
    """Read densely packed elements from bytes. The first one is in the lowest bits."""
    size = element.numpy.itemsize
    if element.bits == 8 * size:
        return raw[: count * size].view(element.numpy)
    if element.bits == 1 and raw.size >= count > 1:
        return np.asarray(raw[:count] != 0)
    bits = np.unpackbits(raw, count=count * element.bits, bitorder="little")
    codes = np.zeros((count, size), np.uint8)
    found = np.packbits(bits.reshape(count, element.bits), axis=1, bitorder="little")
    codes[:, : found.shape[1]] = found
    return from_codes(codes.view(f"u{size}")[:, 0], element)


def packed(values: Array, element: Element) -> Array:
    size = element.numpy.itemsize
    if element.bits == 8 * size:
        return np.ascontiguousarray(values, element.numpy).reshape(-1).view(np.uint8)
    codes = to_codes(values.reshape(-1), element).view(np.uint8).reshape(-1, size)
    bits = np.unpackbits(codes, axis=1, count=element.bits, bitorder="little")
    return np.packbits(bits, bitorder="little")
