"""Shrinks a file or a model: to fewer ops, each fed the reference's values, and smaller sizes."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from ...core.errors import RowError, UsageError
from ...core.tensors import WEIGHTS_SCOPE, Array
from ...executors.constants import CONSTANTS_FILE, write_constants
from ...importing.exported import WEIGHTS_FILE
from ...importing.opened import UserProgram
from ...importing.opening import open_case
from ...ir.reader import call_reader
from ...matrix.jobs import ROWS
from ...process.child import ChildModule
from ...runner.planning import plan_rows
from ...verify.datasets import Dataset, create_inputs
from ...workloads.base import Fill
from ...workloads.cases import Case
from ...workloads.imported import Archive, Given, MlirFile
from .cases import job_like
from .sizes import smallest
from .trials import Candidate, Files, Trials, write_all

if TYPE_CHECKING:
    from ...ir import resizing, slicing
else:
    resizing = ChildModule("ukbench.ir.resizing")
    slicing = ChildModule("ukbench.ir.slicing")

FOLDER = "shrunk"
# A tensor's values, a scalar, or None to have it generated.
Argument = Array | int | float | None
# Arguments by their number, each with an axis.
_Places = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class _Program:
    text: bytes
    function: str
    arguments: Sequence[Argument]
    archives: Mapping[str, Path]
    objects: Mapping[str, bytes]

    def as_case(self) -> tuple[Case, Files]:
        files: dict[str, bytes | Array | Path] = {"module.mlir": self.text, **self.objects}
        givens = []
        for index, each in enumerate(self.arguments):
            if isinstance(each, np.ndarray):
                files[name := f"input{index}.bin"] = each
                givens.append(Given("x".join(map(str, each.shape)), f"{FOLDER}/{name}"))
            else:
                givens.append(Given("" if each is None else repr(each), None))
        files |= {path.name: path for path in self.archives.values()}
        archives = [Archive(x, f"{FOLDER}/{path.name}") for x, path in self.archives.items()]
        op = MlirFile(
            file=f"{FOLDER}/module.mlir",
            function=None if self.function == "main" else self.function,
            given=[*map(str, givens)] or None,
            archives=[*map(str, archives)] or None,
        )
        return Case.of(op), {f"{FOLDER}/{name}": content for name, content in files.items()}


def windows(count: int) -> Iterator[list[int]]:
    """The ops to keep. The earliest come first, so the first op that is wrong is the one found."""
    places, half = range(count), (count + 1) // 2
    if count > 1:
        yield from ([*places[x : x + half]] for x in sorted({0, half // 2, count - half}))
    gap = half
    while count > 2 and gap > 1:
        gap = (gap + 1) // 2
        yield from ([*places[:x], *places[x + gap :]] for x in reversed(range(0, count, gap)))


class ProgramShrinker:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._context = trials, trials.context
        self._generic_form = not self._context.toolchain.is_bundled
        self._tried: set[object] = set()
        self._program = self._first_program()
        self.first_ops = self.ops = self._ops_of(self._program)

    def _first_program(self) -> _Program:
        """With the very data that it failed on."""
        trials, original = self._trials, self._trials.original
        (plan,) = plan_rows([original.candidate.job], trials.plan, trials.scratch, self._context)
        source, signature = plan.module.source, plan.module.signature
        kept = [*(original.folder / original.candidate.job.folder).parent.glob("data-*")]
        fill, seed = plan.workload.fills[-1], self._context.settings.seed
        if kept:
            _, name, number = kept[0].name.split("-")
            fill, seed = cast(Fill, name), int(number)
        dataset = Dataset(trials.scratch / "data", fill, seed, signature.inputs)
        create_inputs(plan.workload, dataset)
        write_constants(signature, dataset.folder)
        archives = {WEIGHTS_SCOPE: dataset.folder / CONSTANTS_FILE} if signature.constants else {}
        arguments: list[Argument] = [*signature.arguments(dataset.inputs())]
        archives |= signature.archives
        return _Program(source.content, signature.function, arguments, archives, source.objects)

    def _ops_of(self, program: _Program) -> list[str]:
        return call_reader(self._context, slicing.list_ops, program.text, program.function)

    def shrink(self) -> None:
        self._cut_ops()
        if any(name.endswith(".call") for name in self.ops):
            text = call_reader(
                self._context, slicing.inlined, self._program.text, self._generic_form
            )
            if self._fails(dataclasses.replace(self._program, text=text)):
                self._cut_ops()
        if not self.ops:
            return
        everything = range(len(self.ops))
        # The failure may need the constants, or the function's own signature.
        if (
            self._keeps(everything, lifts_constants=True)
            or self._trials.best.candidate.files
            or self._keeps(everything)
            or self._fails(self._program)
        ):
            self._cut_sizes()

    def _cut_sizes(self) -> None:
        program = self._program
        sizes = call_reader(self._context, resizing.list_sizes, program.text, program.function)
        lengths = [
            max(
                [
                    size,
                    *(
                        np.asarray(program.arguments[x]).shape[y]
                        for x, y in _given(program, places)
                    ),
                ]
            )
            for size, places in sizes
        ]
        for number in sorted(range(len(sizes)), key=lambda each: -lengths[each]):
            fails = partial(self._fails_resized, self._program, number, sizes[number].arguments)
            smallest(lengths[number], fails)

    def _cut_ops(self) -> None:
        while any(map(self._keeps, windows(len(self.ops)))):
            pass

    def _keeps(self, kept: Sequence[int], lifts_constants: bool = False) -> bool:
        program, options = self._program, (lifts_constants, self._generic_form)
        self._trials.require_time()
        try:
            cut = call_reader(
                self._context,
                slicing.slice_function,
                program.text,
                program.function,
                {*kept},
                *options,
            )
        except (RowError, UsageError) as error:
            self._context.report(f"these ops cannot be taken apart: {error}")
            return False

        def given(origin: int) -> Argument:
            return program.arguments[origin] if origin < len(program.arguments) else None

        def part(text: bytes, arguments: Sequence[Argument], has_parameters: bool) -> _Program:
            archives = program.archives if has_parameters else {}
            return _Program(text, "main", arguments, archives, program.objects)

        probe = part(cut.probe, [*map(given, cut.probe_origins)], cut.probe_has_parameters)
        values = iter(self._results_of(probe) if None in cut.origins else ())
        arguments = [next(values, None) if x is None else given(x) for x in cut.origins]
        sliced = part(cut.module, arguments, cut.has_parameters)
        return sliced.text != program.text and self._fails(sliced)

    def _results_of(self, probe: _Program) -> list[Array]:
        """Empty if the reference cannot compute them."""
        case, files = probe.as_case()
        with tempfile.TemporaryDirectory(dir=self._trials.scratch) as name:
            write_all(files, folder := Path(name))
            try:
                opened = open_case(
                    dataclasses.replace(case, root=folder), (), folder, self._context
                )
                return _reference_values(opened)
            except (RowError, UsageError):
                return []

    def _fails_resized(self, program: _Program, number: int, places: _Places, new: int) -> bool:
        self._trials.require_time()
        text = call_reader(
            self._context, resizing.resize, program.text, number, new, self._generic_form
        )
        arguments = [*program.arguments]
        for index, axis in _given(program, places):
            arguments[index] = np.take(np.asarray(arguments[index]), range(new), axis)
        return bool(
            text and self._fails(dataclasses.replace(program, text=text, arguments=arguments))
        )

    def _fails(self, program: _Program) -> bool:
        (case, files), best = program.as_case(), self._trials.best.candidate
        config = {name: x for name, x in best.job.config.items() if name != "mlir"}
        job = job_like(best.job, case, config)
        if (key := (job, best.threads, hashlib.sha256(program.text).digest())) in self._tried:
            return False
        self._tried.add(key)
        if found := self._trials.fails(Candidate(job, best.threads, files)):
            self._program, self.ops = self._with_own_weights(program), self._ops_of(program)
            count = sum(x.size for x in program.arguments if isinstance(x, np.ndarray))
            self._context.report(
                f"it still fails with {len(self.ops)} of its ops; input values: {count}"
            )
        return found

    def _with_own_weights(self, program: _Program) -> _Program:
        """The row of the best case keeps only the weights that its module still reads."""
        kept = [*self._trials.best.folder.glob(f"{ROWS}/*/{WEIGHTS_FILE}")]
        if len(program.archives) != 1 or not kept:
            return program
        own = Path(tempfile.mkdtemp(dir=self._trials.scratch), WEIGHTS_FILE)
        own.hardlink_to(kept[0])
        return dataclasses.replace(program, archives=dict.fromkeys(program.archives, own))


def _given(program: _Program, places: _Places) -> _Places:
    """Those of them that have values."""
    arrays = {x for x, each in enumerate(program.arguments) if isinstance(each, np.ndarray)}
    return [(index, axis) for index, axis in places if index in arrays]


def _reference_values(program: UserProgram) -> list[Array]:
    answer = program.compute(program.inputs(program.fills[-1], np.random.default_rng(0)))
    pairs = zip(answer.results, program.signature.results, strict=True)
    with np.errstate(all="ignore"):
        return [np.array(result.values).astype(tensor.numpy) for result, tensor in pairs]
