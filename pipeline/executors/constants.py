"""Hands a signature's constant inputs to a module, as IREE parameters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.buffers import as_bytes
from ..core.tensors import Array, Signature

CONSTANTS_FILE = "constants.irpa"


def parameter_index(signature: Signature, inputs: Sequence[Array]) -> Any:
    from iree.runtime import ParameterIndex

    index = ParameterIndex()
    for place in signature.constants:
        index.add_buffer(f"input{place}", as_bytes(inputs[place]))
    return index


def write_constants(signature: Signature, folder: Path) -> None:
    """For IREE's tools, from the folder's input0.bin and so on."""
    if signature.constants and not (folder / CONSTANTS_FILE).exists():
        files = (folder / f"input{index}.bin" for index in range(len(signature.inputs)))
        inputs: list[Array] = [np.memmap(file, np.uint8, "r") for file in files]
        parameter_index(signature, inputs).create_archive_file(str(folder / CONSTANTS_FILE))
