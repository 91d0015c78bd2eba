"""Opens a case that names an MLIR file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import RowError, UsageError
from ..core.tensors import Array, Signature, TensorType
from ..ir.entry import BUFFER, AddedResult, DeclaredValue, EntryPoint, FunctionAnalysis
from ..ir.reader import call_reader, converted_text, inspect_source
from ..ir.sources import Source, read_source
from ..process.child import ChildModule
from ..toolchain.context import Context
from ..workloads.imported import Archive, Given, MlirFile, unescape
from ..workloads.memory import require_memory
from .answers import Answers, arranged, stated_values
from .arguments import bind_inputs, bind_tensor, commented_inputs
from .opened import UserProgram
from .parameters import files_by_scope, store_parameters
from .plain_build import PlainBuild
from .reference import Interpreter, result_shapes
from .resized import at_sizes

if TYPE_CHECKING:
    from ..ir import counting, entry_points, exposing
else:
    counting = ChildModule("ukbench.ir.counting")
    entry_points = ChildModule("ukbench.ir.entry_points")
    exposing = ChildModule("ukbench.ir.exposing")

Shapes = Sequence[tuple[int, ...] | None]


def open_mlir(op: MlirFile, root: Path, scratch: Path, context: Context) -> UserProgram:
    source = read_source(root / unescape(op.file))
    wanted = op.function and unescape(op.function)
    entry = inspect_source(source, context, entry_points.read_entry, wanted)
    givens = [*map(Given.parse, op.given or ())] or commented_inputs(source.content, entry)
    try:
        signature, arrays = bind_inputs(entry, givens, root)
        files = files_by_scope(entry.parameters, [*map(Archive.parse, op.archives or ())], root)
        is_all_given = all(each is not None for each in arrays) and all(files.values())
        expected = _bind_expected(op, entry, is_all_given, root)
        signature = replace(signature, results=_result_types(entry, signature, expected))
        signature = store_parameters(entry.parameters, files, signature, scratch, context)
    except UsageError as error:
        raise UsageError(f"{source.name}: {error}") from None
    if generated := [repr(scope) for scope, paths in files.items() if not paths]:
        context.report(f"{source.name}: the parameters of {', '.join(generated)} are generated")
    storage = [signature.results[index] for index in signature.stored_results]
    shapes = [
        each.shape if isinstance(each, TensorType) else None
        for each in signature.arguments([*signature.inputs, *storage])
    ]
    source = _isolated(source, entry, [], context)
    analysis = _analyse(source, entry, shapes, context)
    static = shapes if op.static else []
    compiled, added, has_positions = _adapted(source, entry, static, analysis.positions, context)
    signature = replace(signature, overwritable=analysis.overwritable, has_positions=has_positions)
    signature = _with_added(signature, entry, added)
    compiled = replace(compiled, keeps_f64=signature.has_f64 or analysis.computes_in_f64)
    checks = stated_values(added)
    interpreter = Interpreter(source, scratch, context, partial(arranged, entry, checks))
    plain = PlainBuild(_without_overwriting(compiled, entry, context), scratch, context)
    answers = Answers(entry, checks, expected, interpreter, plain)
    opened = UserProgram(
        sources={None: compiled},
        entry=signature,
        analysis=analysis,
        given=arrays,
        compute=lambda inputs: answers.compute(opened.entry, inputs),
        reference_kind=answers.kind,
        find_domains=partial(interpreter.domains, signature),
        has_narrow_sums=any(each is None for each in arrays) and interpreter.has_narrow_sums,
        tolerance=op.tolerance,
        weight_bytes=sum(each.tensor.nbytes for each in entry.parameters),
    )
    declared = [*entry.results, *(each.declared for each in added)]
    dynamic = [i for i, each in enumerate(declared) if _is_dynamic(each) and i >= len(expected)]
    if dynamic:
        require_memory(opened)
        inputs = opened.inputs("real", np.random.default_rng(0))
        found, results = result_shapes(interpreter, plain, signature, inputs), [*signature.results]
        for index in dynamic:
            results[index] = replace(results[index], shape=found[index])
        opened.entry = replace(signature, results=tuple(results))
    if not op.static and not expected and not added:
        opened.resized = partial(at_sizes, opened, entry, answers)
    return opened


def _is_dynamic(value: DeclaredValue) -> bool:
    return None in (value.shape or ())


def _known_type(value: DeclaredValue) -> TensorType:
    """A dynamic size is 0 until a run has shown it."""
    return TensorType(tuple(side or 0 for side in value.shape or ()), value.dtype)


def _bind_expected(op: MlirFile, entry: EntryPoint, is_all_given: bool, root: Path) -> list[Array]:
    givens = [*map(Given.parse, op.expected or ())]
    if givens and (len(givens) != len(entry.results) or not all(each.file for each in givens)):
        raise UsageError(f"give an --expected file for each of {len(entry.results)} results")
    if givens and not is_all_given:
        raise UsageError(
            "expected results belong to certain inputs, so give a file for each input"
            + ", and --parameters for each scope" * bool(entry.parameters)
        )
    arrays = []
    for index, (port, given) in enumerate(zip(entry.results, givens, strict=False)):
        try:
            arrays.append(bind_tensor(port, given, root)[1])
        except UsageError as error:
            cause = str(error).replace("--input", "--expected")
            raise UsageError(
                f"result {index} of @{entry.name} is {port.mlir_type}: {cause}"
            ) from None
    return [each for each in arrays if each is not None]


def _result_types(
    entry: EntryPoint, signature: Signature, expected: Sequence[Array]
) -> tuple[TensorType, ...]:
    if expected:
        pairs = zip(expected, entry.results, strict=True)
        return tuple(TensorType(array.shape, port.dtype) for array, port in pairs)
    if signature.outputs == "caller-owned" and any(map(_is_dynamic, entry.results)):
        raise UsageError(f"@{entry.name} takes storage for a dynamic result; give --expected")
    return tuple(map(_known_type, entry.results))


def _with_added(signature: Signature, entry: EntryPoint, added: Sequence[AddedResult]) -> Signature:
    labels = [*(f"argument {place}" for place in entry.updated), *(each.label for each in added)]
    return replace(
        signature,
        results=(*signature.results, *(_known_type(each.declared) for each in added)),
        added=len(added),
        state=len(entry.state),
        labels=dict(enumerate(labels, len(entry.results) - len(entry.updated))),
    )


def _adapted(
    source: Source, entry: EntryPoint, shapes: Shapes, positions: Sequence[int], context: Context
) -> tuple[Source, list[AddedResult], bool]:
    """The module to compile: for these shapes if any are given, and showing all its effects."""
    has_effects = entry.updated or entry.state or entry.has_checks or positions
    is_torch = any(port.mlir_type.startswith("!torch") for port in entry.arguments)
    if source.needs_conversion and (has_effects or (shapes and is_torch)):
        # Only then are its arguments, its globals and its checks those of IREE's own dialects.
        source = replace(source, content=converted_text(source, context))
    source = _isolated(source, entry, shapes, context) if shapes else source
    if not has_effects:
        return source, [], False
    arguments = (entry, positions, not context.toolchain.is_bundled)
    content, added, has_positions = inspect_source(source, context, exposing.expose, *arguments)
    return replace(source, content=content), added, has_positions


def _isolated(source: Source, entry: EntryPoint, shapes: Shapes, context: Context) -> Source:
    """Another function's kernels would pass for this one's, and its errors would fail it."""
    if entry.is_alone and not shapes and all(x.mlir_type != BUFFER for x in entry.arguments):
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
    source: Source, entry: EntryPoint, shapes: Shapes, context: Context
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
