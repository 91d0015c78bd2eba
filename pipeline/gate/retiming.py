"""Runs the binaries of two stored rows against each other, each on its own runtime."""

import contextlib
import dataclasses
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ..core.errors import RowError, UsageError
from ..core.files import digest_file
from ..core.tensors import Signature
from ..executors import Executor, LoadRequest, LoadResult
from ..importing.kept import load_kept
from ..process.host import choose_cpus
from ..process.locks import hold_host
from ..results.file import Results
from ..results.rows import FAILURES, Row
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
from .deciding import Judge, Pair
from .findings import Change, Metric

# Many short loads say more than a few long ones: the calls of a load share its luck.
_LOAD_S = 0.002
_MIN_CALLS, _MAX_CALLS = 3, 5
_LONG_CALL_S = 0.1


class NewFailureError(Exception):
    """The newer binary was wrong, crashed or hung while it was timed."""


@dataclass(frozen=True)
class Side:
    results: Results
    row: Row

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
    found = {"base": _find_tools(base, context), "new": _find_tools(new, context)}
    usable = [toolchain for toolchain in found.values() if toolchain]
    if len(usable) != 1:
        return usable, "" if usable else "the runtimes of both runs are gone"
    gone = next(name for name, toolchain in found.items() if toolchain is None)
    return usable * 2, f"the {gone} run's runtime is gone, so both binaries ran on the other's"


def _find_tools(results: Results, context: Context) -> Toolchain | None:
    if runtime_id(results) == runtime_of(own := context.toolchain)["id"]:
        return dataclasses.replace(own, folder=own.runtime_folder, is_bundled=False)
    with contextlib.suppress(UsageError):
        if folder := results.runtime.get("folder"):
            toolchain = find_toolchain(Path(folder), context.processes)
            is_same = results.runtime.get("tools_sha256") == runtime_of(toolchain)["tools_sha256"]
            version = results.tools.get("iree-compile", "")
            return toolchain if is_same and toolchain.version.startswith(version) else None
    return None


def retime(
    sides: list[Side], toolchains: list[Toolchain], judge: Judge, context: Context
) -> list[Change]:
    """Raises RowError if either cannot run here."""
    row, target = sides[1].row, find_target(sides[1].row.target)
    op = Case(row.case, row.op, row.params).spec
    context = dataclasses.replace(
        context,
        cpus=choose_cpus(row.threads),
        settings=context.settings.allowing(op.time_allowance),
    )
    contexts = [dataclasses.replace(context, toolchain=each) for each in toolchains]
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        if isinstance(op, Workload):
            with hold_host(context.report):
                data = _generated(op, sides, Path(scratch))
        else:
            data = [*map(_kept, sides)]
        stages = itertools.count()

        @contextlib.contextmanager
        def sampler() -> Iterator[Callable[[], Pair]]:
            if next(stages):
                context.workers.close()
            with contextlib.ExitStack() as stack:
                executors = [
                    stack.enter_context(contextlib.closing(_executor(side, signature, each)))
                    for side, (_, signature), each in zip(sides, data, contexts, strict=True)
                ]
                requests = [_request(dataset, sides, executors[0]) for dataset, _ in data]
                yield _pairs(executors, requests).__next__

        with target.runner.hold(context), hold_host(context.report, exclusive=True):
            return judge.compare(sampler)


def _generated(
    workload: Workload, sides: list[Side], folder: Path
) -> list[tuple[Dataset, Signature]]:
    require_memory(workload)
    # The wider bound, if either needs it. Each run has checked its binary in full.
    is_block_float = any(side.row.arithmetic == "bfp16" for side in sides)
    arithmetic: Arithmetic = "bfp16" if is_block_float else "ieee"
    dataset = create_dataset(workload, workload.fills[-1], 0, folder, arithmetic)
    return [
        (dataset, dataclasses.replace(workload.signature, outputs=x.row.outputs)) for x in sides
    ]


def _kept(side: Side) -> tuple[Dataset, Signature]:
    """A user's file may differ between the runs, so each binary gets its own data."""
    samples = side.row.samples
    if samples is None:
        raise RowError("unavailable", "it was not timed")
    folder = side.folder / data_folder(samples.fill, samples.seed)
    return load_kept(folder, cast(Fill, samples.fill), samples.seed)


def _executor(side: Side, signature: Signature, context: Context) -> Executor:
    row, folder = side.row, side.folder
    binary = folder / BINARY_FILE
    if row.build is None or not binary.is_file():
        raise RowError("unavailable", f"{binary} is missing")
    if digest_file(binary) != row.build.binary_sha256:
        raise RowError("unavailable", f"{binary} is not the binary that was timed")
    artifact = Artifact(build=row.build, ukernels_used=row.ukernels_used, ukernel_kind=None)
    return find_target(row.target).runner.executor(
        Binary(artifact, row.config, folder, signature), context
    )


def _request(dataset: Dataset, sides: list[Side], executor: Executor) -> LoadRequest:
    call_s = max(side.row.time_us or 0 for side in sides) * executor.runs_per_call / 1e6
    is_cold = sides[1].row.cache == "cold"
    if call_s > _LONG_CALL_S:
        return LoadRequest(dataset, calls=1, timed=True, call_s=call_s, is_cold=is_cold)
    calls = min(max(int(_LOAD_S / max(call_s, 1e-9)), _MIN_CALLS), _MAX_CALLS)
    return LoadRequest(dataset, calls, warmup=1, timed=True, call_s=call_s, is_cold=is_cold)


def _pairs(executors: list[Executor], requests: list[LoadRequest]) -> Iterator[Pair]:
    for turn in itertools.count():
        order = (1, 0) if turn % 2 else (0, 1)
        loads = {side: _load(executors[side], requests[side], is_new=bool(side)) for side in order}
        base, new = _times(loads[0]), _times(loads[1])
        yield {metric: math.log(new[metric] / base[metric]) for metric in base if metric in new}


def _load(executor: Executor, request: LoadRequest, is_new: bool) -> LoadResult:
    try:
        load = executor.load(request)
        if wrong := next((each.mismatch for each in load.verdicts if each.mismatch), ""):
            raise RowError("wrong", wrong)
    except RowError as error:
        if is_new and error.status in FAILURES:
            raise NewFailureError(f"{error.status} when it was timed again: {error}") from None
        raise
    return load


def _times(load: LoadResult) -> dict[Metric, float]:
    times: dict[Metric, float] = {"device wall": statistics.median(load.device_us)}
    if load.host_phases_us:
        # Use the median of the load's calls in place of the last one, which is far noisier.
        phases = load.host_phases_us
        times["host total"] = phases.total - load.device_us[-1] + times["device wall"]
    return times
