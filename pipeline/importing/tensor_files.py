"""Reads a tensor's values from a user's file: .npy, a table of numbers as text, or raw bytes."""

import warnings
from pathlib import Path

import numpy as np

from ..core.buffers import widened
from ..core.errors import UsageError
from ..core.tensors import Array, TensorType
from ..verify.datasets import map_tensor

_TABLES = (".csv", ".tsv", ".txt")
_RAW = (".bin", ".raw")
# A file of one of these could have just the size of the tensor's raw bytes.
_OTHER_FORMATS = (
    *(".npz", ".pt", ".pth", ".pkl", ".safetensors", ".gguf", ".irpa", ".pb", ".onnx", ".h5"),
    *(".hdf5", ".mat", ".json", ".parquet", ".xlsx", ".png", ".jpg", ".bmp", ".wav", ".gz", ".zip"),
)
_TEXT = bytes(range(32, 127)) + b"\t\r\n"
_SNIFFED_BYTES = 4096
_ADVICE = "save the tensor as .npy, as .csv, or as raw bytes in a .bin"


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES


def read_array(path: Path, is_integer: bool) -> Array | None:
    """None for a raw file, which does not tell its own shape."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        raise UsageError(f"{path} is an archive of arrays; save the one that is meant as .npy")
    if suffix in _OTHER_FORMATS:
        raise UsageError(f"{path} is a {suffix} file, which is not read; {_ADVICE}")
    try:
        if is_table(path):
            return _read_table(path, is_integer)
        return np.asarray(np.lib.format.open_memmap(path, "r")) if suffix == ".npy" else None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is no {suffix} file of numbers: {error}") from None


def _read_table(path: Path, is_integer: bool) -> Array:
    lines = path.read_text("utf-8-sig").splitlines()
    delimiter = "," if any("," in line for line in lines) else None
    with warnings.catch_warnings(action="ignore"):
        table = np.loadtxt(lines, np.float64, delimiter=delimiter, ndmin=2)
        if is_integer and np.abs(table).max(initial=0) >= 2**53:
            # Floats this large no longer hold every integer.
            return np.loadtxt(lines, np.int64, delimiter=delimiter, ndmin=2)
    return table


def read_raw(path: Path, tensor: TensorType) -> Array:
    try:
        size = path.stat().st_size
        if size != tensor.nbytes:
            raise UsageError(
                f"{path} has {size} bytes, where {tensor.shape_and_dtype} has {tensor.nbytes}"
            )
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            raise UsageError(f"{path} is a .npy file, so give it that suffix")
        if start and not start.translate(None, _TEXT) and path.suffix.lower() not in _RAW:
            raise UsageError(f"{path} is text, not raw bytes; {_ADVICE}")
        return map_tensor(path, tensor)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def converted(array: Array, tensor: TensorType, path: Path) -> Array:
    """NumPy defaults to f64 and i64, and saves the types of ml_dtypes as bytes of no type."""
    element = tensor.element
    may_be_bits = element.from_ml_dtypes and array.itemsize == element.numpy.itemsize
    if may_be_bits and array.dtype.kind == "V":
        return np.array(array, order="C").view(tensor.numpy)
    # Integers for a bf16 tensor may be its values or its bits.
    is_ambiguous = may_be_bits and element.is_float and array.dtype.kind in "iu"
    if array.dtype.kind not in ("biufc" if element.part else "biuf") or is_ambiguous:
        raise UsageError(f"{path} holds {array.dtype}; save it as floats, or as a raw file")
    with np.errstate(all="ignore"):
        values = array.astype(tensor.numpy, order="C")
        if not element.is_integer:
            is_lost = (np.isfinite(values) != np.isfinite(array)).any()
        elif element.is_packed and element.kind == "signed":
            # MLIR's integers have no sign, so 4-bit weights are as often 0 to 15 as -8 to 7.
            codes = widened(values)
            is_lost = not ((codes == array) | (codes % 2**element.bits == array)).all()
        else:
            is_lost = not np.array_equal(widened(values), array)
    if is_lost:
        raise UsageError(f"{path} holds {array.dtype} values that {tensor.dtype} cannot")
    return values
