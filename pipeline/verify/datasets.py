"""Seeded inputs with their reference results, in files that every executor can read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.buffers import from_buffer, to_buffer, widened
from ..core.tensors import Array, TensorType
from ..workloads.base import FILLS, Arithmetic, Expected, Fill, Workload

# An empty file, for results that may be rounded down.
_ROUNDS_DOWN = "rounds-down"


@dataclass(frozen=True)
class Dataset:
    folder: Path
    fill: Fill
    seed: int
    types: tuple[TensorType, ...]
    # Whether -0 and +0 are different results.
    signed_zeros: bool = False
    # What messages call a result, if not by its number.
    labels: tuple[tuple[int, str], ...] = ()

    def input_file(self, index: int) -> Path:
        # The file holds raw bytes, since .npy cannot store bf16.
        return self.folder / f"input{index}.bin"

    def inputs(self) -> list[Array]:
        return [map_tensor(self.input_file(i), tensor) for i, tensor in enumerate(self.types)]

    def buffers(self) -> list[Array]:
        """The inputs as a device holds them."""
        return [map_tensor(self.input_file(i), x.stored) for i, x in enumerate(self.types)]

    def expected(self, index: int) -> Expected:
        values, bound = (self.folder / f"{name}{index}.npy" for name in ("values", "bound"))
        return Expected(
            np.load(values, mmap_mode="r"),
            np.load(bound, mmap_mode="r") if bound.exists() else None,
            (self.folder / _ROUNDS_DOWN).exists(),
        )


def map_tensor(path: Path, tensor: TensorType) -> Array:
    # An empty file cannot be mapped.
    raw = np.memmap(path, np.uint8, "r") if tensor.size else np.empty(0, np.uint8)
    return from_buffer(np.asarray(raw), tensor)


def write_tensor(path: Path, array: Array) -> None:
    path.write_bytes(to_buffer(array).data)


def create_inputs(workload: Workload, dataset: Dataset) -> list[Array]:
    dataset.folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([dataset.seed, FILLS.index(dataset.fill)])
    inputs = workload.inputs(dataset.fill, rng)
    for index, array in enumerate(inputs):
        write_tensor(dataset.input_file(index), array)
    return inputs


def create_dataset(
    workload: Workload, fill: Fill, seed: int, folder: Path, arithmetic: Arithmetic = "ieee"
) -> Dataset:
    """Write the inputs and the reference results. `arithmetic` affects only the error bounds."""
    signature = workload.signature
    labels = (*signature.labels.items(),)
    dataset = Dataset(folder, fill, seed, signature.inputs, workload.signed_zeros, labels)
    inputs = create_inputs(workload, dataset)
    references = {
        "tensor-core": workload.tensor_core_reference,
        "truncating": workload.truncating_reference,
        "bfp16": workload.block_float_reference,
    }
    reference = references.get(arithmetic, workload.reference)
    if arithmetic in ("truncating", "bfp16"):
        (folder / _ROUNDS_DOWN).touch()
    for index, expected in enumerate(reference(inputs, fill)):
        np.save(folder / f"values{index}.npy", widened(np.asarray(expected.values)))
        if expected.bound is not None:
            np.save(folder / f"bound{index}.npy", expected.bound)
    return dataset
