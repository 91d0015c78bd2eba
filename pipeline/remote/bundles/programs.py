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
from ...importing.reference import Answer
from ...ir.entry import FunctionAnalysis
from ...ir.sources import Source
from ...verify.datasets import map_tensor, write_tensor
from ...verify.interpreter.calls import Bounded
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
    # The first release stored results without bounds.
    has_bounds: bool = False
    note: str = ""


def save_program(opened: UserProgram, folder: Path, seed: int) -> None:
    """With one set of inputs and their results. Raises RowError if the reference fails."""
    require_memory(opened)
    inputs = opened.inputs(opened.fills[-1], np.random.default_rng(seed))
    answer = opened.compute(inputs)
    opened.expected_from(answer, opened.fills[-1])
    folder.mkdir(parents=True)
    pairs = zip(answer.results, opened.entry.results, strict=True)
    results = [each.values.astype(tensor.numpy) for each, tensor in pairs]
    for index, each in enumerate(answer.results):
        if each.bound is not None:
            # The values are stored in the result's type, which may move them.
            with np.errstate(invalid="ignore"):
                moved = np.abs(results[index].astype(each.values.dtype) - each.values * 1.0)
            np.save(folder / f"bound{index}.npy", each.bound + np.nan_to_num(moved, posinf=0))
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
        reference=answer.kind,
        has_bounds=answer.has_bounds,
        note=answer.note,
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
    files = (folder / f"bound{index}.npy" for index in range(len(results)))
    bounds = [np.load(file, mmap_mode="r") if file.exists() else None for file in files]
    bounded = [*map(Bounded, results, bounds)]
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
        compute=lambda _: Answer(bounded, program.reference, program.has_bounds, program.note),
        reference_kind=program.reference,
        tolerance=program.tolerance,
        weight_bytes=program.weight_bytes,
        read_bytes=program.read_bytes,
    )
