"""A user's file or model as a folder, for a machine that has neither it nor its reference."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from ...core.tensors import Signature
from ...importing.exported import WEIGHTS_FILE
from ...importing.opened import UserProgram
from ...ir.entry import FunctionAnalysis
from ...ir.sources import Source
from ...verify.datasets import map_tensor, write_tensor
from ...workloads.base import Reference
from ...workloads.memory import require_memory

_FILE_NAME = "program.json"


class _Module(Struct, frozen=True):
    form: str | None
    content: bytes
    path: str | None
    objects: dict[str, bytes]
    keeps_f64: bool


class _Program(Struct, frozen=True, kw_only=True):
    modules: list[_Module]
    entry: Signature
    census: FunctionAnalysis
    reference: Reference
    tolerance: float | None
    weight_bytes: int
    read_bytes: int


def save_program(opened: UserProgram, folder: Path, seed: int) -> None:
    """With one set of inputs and their results. Raises RowError if the reference fails."""
    require_memory(opened)
    inputs = opened.inputs(opened.fills[-1], np.random.default_rng(seed))
    results = opened.compute(inputs)
    folder.mkdir(parents=True)
    for kind, arrays in (("input", inputs), ("result", results)):
        for index, array in enumerate(arrays):
            write_tensor(folder / f"{kind}{index}.bin", array)
    for archive in opened.entry.archives.values():
        shutil.copy(archive, folder)
    modules = [
        _Module(form, x.content, str(x.path) if x.path else None, dict(x.objects), x.keeps_f64)
        for form, x in opened.sources.items()
    ]
    program = _Program(
        modules=modules,
        entry=replace(opened.entry, weights=None),
        census=opened.analysis,
        reference=opened.reference_kind,
        tolerance=opened.tolerance,
        weight_bytes=opened.weight_bytes,
        read_bytes=opened.read_bytes,
    )
    (folder / _FILE_NAME).write_bytes(msgspec.json.encode(program))


def load_program(folder: Path) -> UserProgram:
    program = msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=_Program)
    weights = folder / WEIGHTS_FILE
    entry = replace(program.entry, weights=str(weights) if weights.exists() else None)
    inputs, results = (
        [map_tensor(folder / f"{kind}{index}.bin", tensor) for index, tensor in enumerate(tensors)]
        for kind, tensors in (("input", entry.inputs), ("result", entry.results))
    )
    return UserProgram(
        sources={
            x.form: Source(
                x.content, Path(x.path) if x.path else None, x.objects, None, x.keeps_f64
            )
            for x in program.modules
        },
        entry=entry,
        analysis=program.census,
        given=inputs,
        compute=lambda _: results,
        reference_kind=program.reference,
        tolerance=program.tolerance,
        weight_bytes=program.weight_bytes,
        read_bytes=program.read_bytes,
    )
