"""Gives every case of a run its workload, before anything is compiled or written."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ..core.errors import RowError
from ..matrix.jobs import Job
from ..process.locks import hold_host
from ..toolchain.context import Context
from ..workloads.cases import Case
from ..workloads.imported import Imported, MlirFile, Model, OnnxModel
from .mlir_file import open_mlir
from .model import find_builder, open_model
from .onnx_model import bind_onnx_inputs, open_onnx
from .opened import UserProgram


@contextlib.contextmanager
def open_cases(
    jobs: Iterable[Job], context: Context
) -> Iterator[dict[Case, UserProgram | RowError]]:
    """Open the cases that name a file. Bad input raises; any other failure goes to the rows."""
    forms: dict[Case, set[str]] = {}
    for job in jobs:
        forms.setdefault(job.case, set()).update([job.form] if job.form else [])
    opened: dict[Case, UserProgram | RowError] = {}
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        for case in (case for case in forms if isinstance(case.spec, Imported)):
            try:
                opened[case] = open_case(case, forms[case], Path(scratch), context)
            except RowError as error:
                opened[case] = error
        yield opened


def open_case(case: Case, forms: Collection[str], scratch: Path, context: Context) -> UserProgram:
    op, folder = case.spec, Path(tempfile.mkdtemp(dir=scratch))
    context = dataclasses.replace(context, settings=context.settings.allowing(op.time_allowance))
    # As messages will name the file.
    root = Path() if case.root.absolute() == Path.cwd() else case.root
    with hold_host(context.report):
        if isinstance(op, MlirFile):
            return open_mlir(op, root, folder, context)
        if isinstance(op, OnnxModel):
            return open_onnx(op, root, folder, context)
        assert isinstance(op, Model)
        context.report(f"exporting {case}")
        return open_model(op, root, sorted(forms), folder, context)


def require_readable(case: Case, context: Context) -> None:
    """A model is only looked for, since exporting it takes long."""
    if isinstance(op := case.spec, Model):
        find_builder(op, case.root)
        return
    if isinstance(op, OnnxModel):
        with contextlib.suppress(RowError):
            bind_onnx_inputs(op, case.root, context)
        return
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch, contextlib.suppress(RowError):
        open_case(case, (), Path(scratch), context)
