"""Runs the binaries of two stored rows against each other, each on its own runtime."""

import contextlib
import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from msgspec.structs import replace

from ..core.errors import RowError, UsageError
from ..core.files import digest_file
from ..core.tensors import Signature
from ..importing.kept import load_kept
from ..process.host import choose_cpus
from ..process.locks import hold_host
from ..results.file import Results
from ..results.rows import Row
from ..runner.reproducer import data_folder
from ..targets import Artifact, find_target
from ..targets.artifact import BINARY_FILE
from ..targets.runner import Binary
from ..toolchain.context import Context
from ..toolchain.iree import Toolchain, find_toolchain, runtime_of
from ..verify.datasets import Dataset, create_dataset
from ..workloads.base import Arithmetic, Fill, Workload
from ..workloads.cases import Case
from ..workloads.memory import require_memory
from .deciding import Judge
from .findings import Change
from .sampling import Entrant, sample_loads


@dataclass(frozen=True)
class Side:
    results: Results
    row: Row

    @classmethod
    def of(cls, results: Results, row: Row) -> "Side":
        """A row of a named build is seen as if its whole run had used that build."""
        if row.iree:
            tools = {**results.tools, "iree-compile": row.iree["version"]}
            results = replace(results, runtime=row.iree, tools=tools)
        return cls(results, row)

    @property
    def folder(self) -> Path:
        return Path(self.results.folder or "", self.row.folder or "")


def runtime_id(results: Results) -> str | None:
    return results.runtime.get("id")


def choose_toolchains(base: Results, new: Results, context: Context) -> tuple[list[Toolchain], str]:
    """Each side's runtime, and a note if one is no longer installed. Empty if neither is."""
    own = context.toolchain
    if {runtime_id(base), runtime_id(new)} == {runtime_of(own)["id"]}:
        return [own, own], ""
    # Python can load only one runtime, and the tools' times are not those of the bindings.
    found = {"base": find_tools(base, context), "new": find_tools(new, context)}
    usable = [toolchain for toolchain in found.values() if toolchain]
    if len(usable) != 1:
        return usable, "" if usable else "the runtimes of both runs are gone"
    gone = next(name for name, toolchain in found.items() if toolchain is None)
    return usable * 2, f"the {gone} run's runtime is gone, so both binaries ran on the other's"


def find_tools(results: Results, context: Context) -> Toolchain | None:
    if runtime_id(results) == runtime_of(own := context.toolchain)["id"]:
        return dataclasses.replace(own, folder=own.runtime_folder, is_bundled=False)
    with contextlib.suppress(UsageError):
        if folder := results.runtime.get("folder"):
            toolchain = find_toolchain(Path(folder), context.processes)
            is_same = results.runtime.get("tools_sha256") == runtime_of(toolchain)["tools_sha256"]
            version = results.tools.get("iree-compile", "")
            return toolchain if is_same and toolchain.version.startswith(version) else None
    return None


class Retimer:
    """Keeps the data of the latest case in `scratch`, since a case's rows come together."""

    def __init__(self, scratch: Path, context: Context) -> None:
        self._scratch, self._context = scratch, context
        self._datasets: dict[tuple[str, Arithmetic], Dataset] = {}

    def retime(self, sides: list[Side], toolchains: list[Toolchain], judge: Judge) -> list[Change]:
        """Raises RowError if either cannot run here."""
        row, runner = sides[1].row, find_target(sides[1].row.target).runner
        op = Case(row.case, row.op, row.params).spec
        context = dataclasses.replace(
            self._context,
            cpus=choose_cpus(row.threads),
            settings=self._context.settings.allowing(op.time_allowance),
        )
        reopened = self.reopen(sides)
        with contextlib.ExitStack() as stack:
            stack.enter_context(runner.hold(context))
            stack.enter_context(hold_host(context.report, exclusive=True))
            entrants = []
            for side, (binary, dataset), toolchain in zip(sides, reopened, toolchains, strict=True):
                own = dataclasses.replace(context, toolchain=toolchain)
                executor = stack.enter_context(contextlib.closing(runner.executor(binary, own)))
                stored_s = (side.row.time_us or 0) * executor.runs_per_call / 1e6
                entrants.append(Entrant(executor, dataset, binary.signature, stored_s))
            return judge.compare(sample_loads(entrants, row.cache == "cold", judge.budget_s))

    def reopen(self, sides: list[Side]) -> list[tuple[Binary, Dataset]]:
        """The binaries of rows of one case, each with data to call it on."""
        row = sides[-1].row
        op = Case(row.case, row.op, row.params).spec
        data = self._generated(op, sides) if isinstance(op, Workload) else [*map(_kept, sides)]
        return [(_binary(x, y[1]), y[0]) for x, y in zip(sides, data, strict=True)]

    def _generated(self, workload: Workload, sides: list[Side]) -> list[tuple[Dataset, Signature]]:
        # The wider bound, if either needs it. Each run has checked its binary in full.
        used = {side.row.arithmetic for side in sides}
        arithmetic: Arithmetic = next(x for x in get_args(Arithmetic)[::-1] if x in used)
        if (key := (sides[-1].row.case, arithmetic)) not in self._datasets:
            self._datasets, folder = {}, self._scratch / "data"
            shutil.rmtree(folder, ignore_errors=True)
            require_memory(workload)
            with hold_host(self._context.report):
                dataset = create_dataset(workload, workload.fills[-1], 0, folder, arithmetic)
            self._datasets[key] = dataset
        return [
            (self._datasets[key], dataclasses.replace(workload.signature, outputs=x.row.outputs))
            for x in sides
        ]


def _kept(side: Side) -> tuple[Dataset, Signature]:
    """A user's file may differ between the runs, so each binary gets its own data."""
    samples = side.row.samples
    if samples is None:
        raise RowError("unavailable", "it was not timed")
    folder = side.folder / data_folder(samples.fill, samples.seed)
    return load_kept(folder, cast(Fill, samples.fill), samples.seed)


def stored_binary(side: Side) -> Path:
    build, binary = side.row.build, side.folder / BINARY_FILE
    if build is None or not binary.is_file():
        raise RowError("unavailable", f"{binary} is missing")
    if digest_file(binary) != build.binary_sha256:
        raise RowError("unavailable", f"{binary} is not the binary that was timed")
    return binary


def _binary(side: Side, signature: Signature) -> Binary:
    row, folder = side.row, stored_binary(side).parent
    assert row.build is not None
    artifact = Artifact(build=row.build, ukernels_used=row.ukernels_used, ukernel_kind=None)
    return Binary(artifact, row.config, folder, signature)
