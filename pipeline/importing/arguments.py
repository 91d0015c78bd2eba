"""Combines the types that a function declares with the sizes, values and files its user gives."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.parameters import integer, number, shape
from ..core.tensors import Array, Outputs, Signature, TensorType
from ..ir.entry import DeclaredValue, EntryPoint
from ..verify.datasets import map_tensor
from ..workloads.imported import Given

NOTHING = Given("", None)
_COMMENT = re.compile(rb"^[ \t]*// *input +((?:[0-9]+x)+[a-z]+[0-9]+)", re.MULTILINE)


def commented_inputs(content: bytes, entry: EntryPoint) -> list[Given]:
    """The sizes in iree-amd-aie's `// input 8x4xf32` comments, for the dynamic arguments."""
    shapes = _COMMENT.findall(content)
    if len(shapes) != len(entry.arguments):
        return []
    pairs = zip(shapes, entry.arguments, strict=True)
    return [Given(x.decode(), None) if None in (y.shape or ()) else NOTHING for x, y in pairs]


def storage_of(entry: EntryPoint) -> tuple[Sequence[DeclaredValue], dict[int, int]]:
    """Return the true inputs, without output-only storage, and the input each result updates."""
    marked = sorted(value.stores for value in entry.arguments if value.stores is not None)
    count = len(entry.arguments)
    while count and (last := entry.arguments[count - 1]).stores is not None and not last.is_used:
        count -= 1
    inputs, storage = (
        entry.arguments[:count],
        [value.stores or 0 for value in entry.arguments[count:]],
    )
    if marked and (marked != list(range(len(entry.results))) or storage != sorted(storage)):
        raise UsageError(
            f"@{entry.name} marks storage with iree.abi.output, so it must mark it once for every "
            "result, in their order"
        )
    tensors = [value for value in inputs if value.shape is not None]
    return inputs, {x.stores: index for index, x in enumerate(tensors) if x.stores is not None}


def bind_inputs(
    entry: EntryPoint, givens: Sequence[Given], root: Path
) -> tuple[Signature, list[Array | None]]:
    """Return a signature without results, and each tensor's values if a file has them."""
    values, updates = storage_of(entry)
    if len(givens) > len(entry.arguments):
        raise UsageError(f"{len(givens)} inputs are given, but @{entry.name} takes {len(values)}")
    tensors, arrays, scalars = [], [], {}
    for index, value in enumerate(values):
        given = givens[index] if index < len(givens) else NOTHING
        try:
            if value.shape is None:
                scalars[index] = _scalar(value, given)
            else:
                tensor, array = bind_tensor(value, given, root)
                tensors.append(tensor)
                arrays.append(array)
        except UsageError as error:
            raise UsageError(
                f"input {index} of @{entry.name} is {value.mlir_type}: {error}"
            ) from None
    is_owned = any(value.stores is not None for value in entry.arguments)
    outputs: Outputs = "caller-owned" if is_owned else "allocated"
    return Signature(tuple(tensors), (), outputs, updates, entry.name, scalars), arrays


def _scalar(value: DeclaredValue, given: Given) -> int | float:
    if not given.text or given.file:
        raise UsageError("give its value, with an --input for each argument (_ leaves one out)")
    if value.dtype == "f32":
        return number(-3.4e38, 3.4e38)(given.text)
    bits = 32 if value.dtype == "index" else ELEMENT_TYPES[value.dtype].bits
    half = 2 ** (bits - 1)
    return (integer(0, 1) if bits == 1 else integer(-half, half - 1))(given.text)


def bind_tensor(value: DeclaredValue, given: Given, root: Path) -> tuple[TensorType, Array | None]:
    assert value.shape is not None
    sides = _parse_shape(given.text, value) if given.text else value.shape
    path = root / given.file if given.file else None
    if path and path.suffix.lower() == ".npz":
        raise UsageError(f"{path} is an archive of arrays; save the one that is meant as .npy")
    array = _read_npy(path) if path and path.suffix.lower() == ".npy" else None
    if array is not None:
        if not _fits(array.shape, sides):
            raise UsageError(f"{path} has shape {list(array.shape)}")
        sides = array.shape
    if None in sides:
        example = "x".join(str(side or 8) for side in sides)
        raise UsageError(
            f"give its sizes, as in --input {example}, with an --input for each argument "
            "(_ leaves one out)"
        )
    tensor = TensorType(tuple(side or 0 for side in sides), value.dtype)
    if path is None:
        return tensor, None
    return tensor, _read_raw(path, tensor) if array is None else _converted(array, tensor, path)


def _parse_shape(text: str, value: DeclaredValue) -> tuple[int | None, ...]:
    *sides, last = text.split("x")
    if last[0].isalpha() and last != value.dtype:
        raise UsageError(f"it is given as {text}")
    sides += [last] * (not last[0].isalpha())
    try:
        parsed = tuple(shape(sides))
    except UsageError as error:
        raise UsageError(f"{text} is no shape: each side {error}") from None
    if not _fits(parsed, value.shape or ()):
        raise UsageError(f"it is given as {text}")
    return parsed


def _fits(sides: Sequence[int], declared: Sequence[int | None]) -> bool:
    pairs = zip(sides, declared, strict=False)
    return len(sides) == len(declared) and all(x and y in (x, None) for x, y in pairs)


def _read_npy(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is no .npy file of numbers: {error}") from None


def _read_raw(path: Path, tensor: TensorType) -> Array:
    try:
        size = path.stat().st_size
        if size != tensor.nbytes:
            raise UsageError(
                f"{path} has {size} bytes, where {tensor.shape_and_dtype} has {tensor.nbytes}"
            )
        return map_tensor(path, tensor)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _converted(array: Array, tensor: TensorType, path: Path) -> Array:
    """Convert a .npy file's array: NumPy defaults to f64 and i64, and cannot save bf16 as such."""
    element = tensor.element
    may_be_bits = element.from_ml_dtypes and array.itemsize == element.numpy.itemsize
    if may_be_bits and array.dtype.kind == "V":
        return np.array(array, order="C").view(tensor.numpy)
    # Integers for a bf16 tensor may be its values or its bits.
    is_ambiguous = may_be_bits and array.dtype.kind in "iu"
    if array.dtype.kind not in "biuf" or is_ambiguous:
        raise UsageError(f"{path} holds {array.dtype}; save it as floats, or as a raw file")
    with np.errstate(all="ignore"):
        converted = array.astype(tensor.numpy, order="C")
        overflows = not element.is_integer and (np.isinf(converted) != np.isinf(array)).any()
    if overflows or (element.is_integer and not np.array_equal(converted, array)):
        raise UsageError(f"{path} holds {array.dtype} values that {tensor.dtype} cannot")
    return converted
