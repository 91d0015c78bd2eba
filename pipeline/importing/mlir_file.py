"""Opens a case that names an MLIR file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import RowError, UsageError
from ..core.tensors import Array, TensorType
from ..ir.entry import EntryPoint, FunctionAnalysis
from ..ir.reader import call_reader, converted_text, inspect_source
from ..ir.sources import Source, read_source
from ..process.child import ChildModule
from ..toolchain.context import Context
from ..workloads.imported import Given, MlirFile, unescape
from ..workloads.memory import require_memory
from .arguments import NOTHING, bind_inputs, bind_tensor, commented_inputs
from .opened import UserProgram
from .plain_build import PlainBuild
from .reference import Answer, Interpreter, call_of, computed_answer, given_answer, result_shapes

if TYPE_CHECKING:
    from ..ir import counting, entry_points
else:
    counting = ChildModule("ukbench.ir.counting")
    entry_points = ChildModule("ukbench.ir.entry_points")


def open_mlir(op: MlirFile, root: Path, scratch: Path, context: Context) -> UserProgram:
    source = read_source(root / unescape(op.file))
    wanted = op.function and unescape(op.function)
    entry = inspect_source(source, context, entry_points.read_entry, wanted)
    givens = [*map(Given.parse, op.given or ())] or commented_inputs(source.content, entry)
    try:
        signature, arrays = bind_inputs(entry, givens, root)
        results, expected = _bind_results(op, entry, arrays, root)
    except UsageError as error:
        raise UsageError(f"{source.name}: {error}") from None
    if results is None and signature.outputs == "caller-owned":
        raise UsageError(
            f"{source.name}: @{entry.name} takes storage for a dynamic result; give --expected"
        )
    signature = replace(signature, results=results or ())
    storage = [signature.results[index] for index in signature.stored_results]
    shapes = [
        each.shape if isinstance(each, TensorType) else None
        for each in signature.with_scalars([*signature.inputs, *storage])
    ]
    source = _isolated(source, entry, shapes if op.static else [], context)
    analysis = _analyse(source, entry, shapes, context)
    source = replace(source, keeps_f64=source.keeps_f64 or analysis.computes_in_f64)
    plain = PlainBuild(_without_overwriting(source, entry, context), scratch, context)
    interpreter = Interpreter(source, scratch, context)

    def compute(inputs: Sequence[Array]) -> Answer:
        if expected:
            return given_answer(expected, "given", [interpreter], call_of(opened.entry, inputs))
        return computed_answer(interpreter, plain, opened.entry, inputs)

    opened = UserProgram(
        sources={None: source},
        entry=signature,
        analysis=analysis,
        given=arrays,
        compute=compute,
        reference_kind="given" if expected else "numpy",
        find_domains=partial(interpreter.domains, signature),
        has_narrow_sums=any(each is None for each in arrays) and interpreter.has_narrow_sums,
        tolerance=op.tolerance,
    )
    if results is None:
        require_memory(opened)
        inputs = opened.inputs("real", np.random.default_rng(0))
        found = result_shapes(interpreter, plain, signature, inputs)
        pairs = zip(found, entry.results, strict=True)
        opened.entry = replace(signature, results=tuple(TensorType(x, y.dtype) for x, y in pairs))
        if not all(each.size for each in opened.entry.results):
            raise RowError("unsupported", "a result is empty, so there is nothing to check")
    return opened


def _bind_results(
    op: MlirFile, entry: EntryPoint, inputs: Sequence[Array | None], root: Path
) -> tuple[tuple[TensorType, ...] | None, list[Array]]:
    """Their types, unless only a run can tell, and their values if they are given."""
    givens = [*map(Given.parse, op.expected or ())]
    if not givens and any(None in (port.shape or ()) for port in entry.results):
        return None, []
    if givens and (len(givens) != len(entry.results) or not all(each.file for each in givens)):
        raise UsageError(f"give an --expected file for each of {len(entry.results)} results")
    if givens and any(each is None for each in inputs):
        raise UsageError("expected results belong to certain inputs, so give a file for each input")
    bound = []
    for index, port in enumerate(entry.results):
        try:
            bound.append(bind_tensor(port, givens[index] if givens else NOTHING, root))
        except UsageError as error:
            cause = str(error).replace("--input", "--expected")
            raise UsageError(
                f"result {index} of @{entry.name} is {port.mlir_type}: {cause}"
            ) from None
    return tuple(tensor for tensor, _ in bound), [x for _, x in bound if x is not None]


def _isolated(
    source: Source, entry: EntryPoint, shapes: Sequence[tuple[int, ...] | None], context: Context
) -> Source:
    """Another function's kernels would pass for this one's, and its errors would fail it."""
    ports = (*entry.arguments, *entry.results)
    source = replace(source, keeps_f64=any(port.dtype == "f64" for port in ports))
    if shapes and any(port.mlir_type.startswith("!torch") for port in ports):
        raise UsageError(f"{source.name}: --static takes builtin tensors, not those of torch")
    if entry.is_alone and not shapes:
        return source
    arguments = (entry.name, shapes, not context.toolchain.is_bundled)
    return replace(
        source, content=inspect_source(source, context, entry_points.isolate, *arguments)
    )


def _without_overwriting(source: Source, entry: EntryPoint, context: Context) -> Source:
    """IREE's own code may overwrite a result's storage before it has read it."""
    if not any(port.is_used and port.stores is not None for port in entry.arguments):
        return source
    arguments = (entry.name, not context.toolchain.is_bundled)
    content = inspect_source(source, context, entry_points.unmark_storage, *arguments)
    return replace(source, content=content)


def _analyse(
    source: Source, entry: EntryPoint, shapes: Sequence[tuple[int, ...] | None], context: Context
) -> FunctionAnalysis:
    """A module that cannot be converted will fail in its rows, with the compiler's log."""
    try:
        is_plain = context.toolchain.is_bundled and not source.needs_conversion
        content = source.content if is_plain else converted_text(source, context)
        return call_reader(
            context, counting.analyse_function, content, source.name, entry.name, shapes
        )
    except RowError:
        return FunctionAnalysis()
