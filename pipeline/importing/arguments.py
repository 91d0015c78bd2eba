"""Combines the types that a function declares with the sizes, values and files its user gives."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from ..core.dtypes import ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.parameters import integer, number
from ..core.tensors import Array, Outputs, Signature, TensorType
from ..ir.entry import DeclaredValue, EntryPoint
from ..workloads.imported import Given
from .tensor_files import converted, is_table, read_array, read_raw

NOTHING = Given("", None)
_COMMENT = re.compile(rb"^[ \t]*// *input +((?:[0-9]+x)+[a-z]+[0-9]\w*)", re.MULTILINE)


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
    array = read_array(path, ELEMENT_TYPES[value.dtype].is_integer) if path else None
    if array is not None and path and is_table(path):
        array = _folded(array, sides)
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
    return tensor, read_raw(path, tensor) if array is None else converted(array, tensor, path)


def _folded(table: Array, sides: Sequence[int | None]) -> Array:
    """A table has a line for each run of a tensor's last side, or is one line or one column."""
    is_flat = 1 in table.shape
    if len(sides) == 1 and is_flat:
        return table.reshape(-1)
    known = [side for side in sides if side is not None]
    is_whole = len(known) == len(sides) and math.prod(known) == table.size
    return table.reshape(known) if is_whole and (is_flat or known[-1] == table.shape[1]) else table


def _parse_shape(text: str, value: DeclaredValue) -> tuple[int | None, ...]:
    *sides, last = text.split("x")
    if last[0].isalpha() and last.removeprefix("s") != ELEMENT_TYPES[value.dtype].tool_name:
        raise UsageError(f"it is given as {text}")
    sides += [last] * (not last[0].isalpha())
    try:
        parsed = tuple(map(integer(0), sides))
    except UsageError as error:
        raise UsageError(f"{text} is no shape: each side {error}") from None
    if not _fits(parsed, value.shape or ()):
        raise UsageError(f"it is given as {text}")
    return parsed


def _fits(sides: Sequence[int], declared: Sequence[int | None]) -> bool:
    pairs = zip(sides, declared, strict=False)
    return len(sides) == len(declared) and all(y in (x, None) for x, y in pairs)
