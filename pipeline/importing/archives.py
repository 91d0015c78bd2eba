"""Writes the archive of the parameters that a module loads. Only child processes import it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from iree.runtime import ParameterIndex

from ..core.buffers import to_buffer
from ..core.errors import UsageError
from ..core.tensors import Array, TensorType
from ..workloads.fills import normal_values, real_values

_FORMATS = (".irpa", ".safetensors", ".gguf")


def write_archive(
    wanted: Mapping[str, TensorType], files: Sequence[Path], seed: Sequence[int], path: Path
) -> None:
    """Copy each parameter from `files`, or with none generate it."""
    rng, index = np.random.default_rng(seed), ParameterIndex()
    given = {key: (entry, file) for file in files for key, entry in _load(file).items()}
    for key, tensor in wanted.items():
        if files and key not in given:
            raise UsageError(f"there is no parameter {key!r} in {', '.join(map(str, files))}")
        raw = _read(*given[key], tensor) if files else to_buffer(_generated(tensor, rng))
        index.add_buffer(key, raw)
    index.create_archive_file(str(path))


def _load(file: Path) -> Any:
    if not file.is_file():
        raise UsageError(f"cannot read {file}: there is no such file")
    if file.suffix.lower() not in _FORMATS:
        raise UsageError(f"{file} is no parameter file; those end in {', '.join(_FORMATS)}")
    index = ParameterIndex()
    try:
        index.load(str(file), format=file.suffix.lower()[1:])
    except Exception as error:
        # The bindings raise a different class for each of IREE's status codes.
        raise UsageError(f"cannot read {file}: {str(error).splitlines()[0]}") from None
    return index


def _read(entry: Any, file: Path, tensor: TensorType) -> Array:
    if entry.length != tensor.nbytes:
        raise UsageError(
            f"the parameter {entry.key!r} in {file} has {entry.length} bytes, where the module's "
            f"{tensor} has {tensor.nbytes}"
        )
    if entry.is_splat:
        pattern = np.frombuffer(entry.splat_pattern, np.uint8)
        return np.tile(pattern, entry.length // pattern.size)
    return np.memmap(file, np.uint8, "r", entry.file_storage[1], (entry.length,))


def _generated(tensor: TensorType, rng: np.random.Generator) -> Array:
    """Weights of the size that keeps a deep model's activations in range."""
    element = tensor.element
    if element.is_integer and element.bits >= 32:
        # They are often indices or divisors.
        return np.ones(tensor.shape, tensor.numpy)
    if not element.is_float or element.bits <= 8:
        return np.asarray(real_values(tensor, rng))
    if len(tensor.shape) < 2:
        # A norm's scale, or a variance, which must be positive.
        return np.asarray(rng.uniform(0.5, 1.5, tensor.shape)).astype(tensor.numpy)
    # The outputs run along the first side or the last, and each sums over the other sides.
    terms = tensor.size // max(tensor.shape[0], tensor.shape[-1], 1)
    return normal_values(tensor, rng, max(terms, 1) ** -0.5)
