"""Hands each worker one task at a time. Dask would wait forever for a named worker that died."""

import contextlib
import io
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import distributed
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError
from msgspec.structs import replace

from ...core.errors import RowError, Status, UsageError
from ...importing.opened import UserProgram
from ...matrix.identity import key_of
from ...matrix.jobs import ROWS, Job
from ...results.file import load_results
from ...results.rows import Row
from ...runner.origins import given_sources
from ...runner.planning import RunPlan, plan_rows
from ...runner.rows import failed_rows
from ...toolchain.context import Context
from ..bundles.archive import pack, unpack
from ..bundles.programs import save_program
from . import tasks
from .tasks import Facts

MAX_ATTEMPTS = 3
_POLL_S = 0.5
_FETCH_S = 60
# How often to look again for a worker, which a nanny may be restarting, before giving up on it.
_PATIENCE = 40


@dataclass(eq=False)
class _Group:
    jobs: Sequence[Job]
    bundle: bytes | None = None
    # The build key of the worker that built the bundle.
    build_key: str = ""
    attempts: int = 0

    @property
    def target(self) -> str:
        return self.jobs[0].target

    def __str__(self) -> str:
        return f"{self.jobs[0].case} on {self.target}"


@dataclass
class _Lab:
    client: Any
    plan: RunPlan
    out: Path
    context: Context
    waiting: list[_Group]
    # Each busy worker's task and group, by its address. A survey has no group.
    running: dict[str, tuple[Any, _Group | None]] = field(default_factory=dict)
    facts: dict[str, Facts] = field(default_factory=dict)
    # Why each other worker is not used.
    unfit: dict[str, str] = field(default_factory=dict)
    has_lost_one: bool = False

    def run(self) -> Iterator[list[Row]]:
        idle_polls = 0
        while self.waiting or any(group for _, group in self.running.values()):
            try:
                addresses = set(self.client.nthreads())
            except OSError as error:
                raise CommClosedError(error) from None
            yield from self._collect(addresses)
            for address in sorted(addresses - self.running.keys() - self.unfit.keys()):
                yield from self._assign(address)
            idle_polls = 0 if self.running else idle_polls + 1
            if idle_polls > _PATIENCE * self.has_lost_one:
                yield from (self._failed(x, self._why_stranded(x)) for x in self.waiting)
                return
            self._wait()

    def _wait(self) -> None:
        futures = [future for future, _ in self.running.values()]
        if not futures:
            time.sleep(_POLL_S)
            return
        with self.client.as_current(), contextlib.suppress(TimeoutError, CancelledError):
            distributed.wait(futures, _POLL_S, "FIRST_COMPLETED")

    def _collect(self, addresses: set[str]) -> Iterator[list[Row]]:
        for address, (future, group) in list(self.running.items()):
            if address in addresses and not future.done():
                continue
            try:
                if address not in addresses:
                    raise ConnectionError("it died")
                result = future.result(timeout=_FETCH_S)
            except TimeoutError:
                # It may have died since it finished, which the next look will show.
                continue
            except Exception as error:
                yield from self._retry(address, group, error)
            else:
                yield from self._accept(address, group, result)
            del self.running[address]
            future.cancel()
        self.has_lost_one |= bool(self.facts.keys() - addresses)
        self.facts = {address: x for address, x in self.facts.items() if address in addresses}

    def _accept(self, address: str, group: _Group | None, result: Any) -> Iterator[list[Row]]:
        if group is None:
            if result.versions == (own := tasks.own_versions(self.context)):
                self.facts[address] = result
            else:
                self._leave_out(address, f"it has {result.versions}, not {own}")
        elif group.bundle is None:
            group.bundle, group.build_key = result, self.facts[address].build_keys[group.target]
            self.waiting.insert(0, group)
        else:
            yield self._rows(result, self.facts[address], group)

    def _retry(self, address: str, group: _Group | None, error: Exception) -> Iterator[list[Row]]:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if group is None:
            self._leave_out(address, cause)
            return
        group.attempts += 1
        message = f"{self.facts[address].name} failed at {group}: {cause}"
        if isinstance(error, UsageError):
            yield self._failed(group, RowError("unavailable", message))
        elif group.attempts < MAX_ATTEMPTS:
            self.context.report(f"{message}; trying again")
            self.waiting.insert(0, group)
        else:
            yield self._failed(group, RowError("run-error", f"{message}, in {MAX_ATTEMPTS} tries"))

    def _leave_out(self, address: str, reason: str) -> None:
        self.unfit[address] = reason
        self.context.report(f"warning: the worker at {address} is not used: {reason}")

    def _assign(self, address: str) -> Iterator[list[Row]]:
        settings = self.context.settings
        if (facts := self.facts.get(address)) is None:
            targets = sorted({job.target for job in self.plan.jobs})
            self._submit(address, None, tasks.survey, targets, settings)
            return
        while group := next((x for x in self.waiting if self._can_take(facts, x)), None):
            self.waiting.remove(group)
            if self._can_run(facts, group):
                self.context.report(f"{facts.name}: {group}")
                self._submit(address, group, tasks.run_bundle, group.bundle, settings)
                return
            try:
                group.bundle, program = None, self._program(group)
            except RowError as error:
                yield self._failed(group, error)
                continue
            plan = RunPlan(group.jobs, self.plan.known_failures, self.plan.module)
            self._submit(address, group, tasks.build, plan, program, settings)
            return

    def _submit(self, address: str, group: _Group | None, task: Any, *arguments: object) -> None:
        # As one callable, so that Dask does not take the arguments for a graph.
        future = self.client.submit(partial(task, *arguments), workers=[address], pure=False)
        self.running[address] = future, group

    def _has_target(self, facts: Facts, target: str) -> bool:
        return self.context.settings.compile_only or not facts.absences[target]

    def _can_run(self, facts: Facts, group: _Group) -> bool:
        is_for_it = group.bundle is not None and facts.build_keys[group.target] == group.build_key
        return is_for_it and self._has_target(facts, group.target)

    def _can_take(self, facts: Facts, group: _Group) -> bool:
        """A bundle is built again if no worker that could run it is left."""
        if group.bundle and any(self._can_run(x, group) for x in self.facts.values()):
            return self._can_run(facts, group)
        target = group.target
        keys = {x.build_keys[target] for x in self.facts.values() if self._has_target(x, target)}
        return facts.compiles and facts.build_keys[target] in keys

    def _program(self, group: _Group) -> bytes | None:
        if (opened := self.plan.programs.get(group.jobs[0].case)) is None:
            return None
        if isinstance(opened, RowError):
            raise opened
        assert isinstance(opened, UserProgram)
        with tempfile.TemporaryDirectory(prefix="ukbench-") as name:
            save_program(opened, Path(name, "program"), self.context.settings.seed)
            pack(Path(name, "program"), packed := io.BytesIO())
        return packed.getvalue()

    def _rows(self, packed: bytes, facts: Facts, group: _Group) -> list[Row]:
        with tempfile.TemporaryDirectory(prefix="ukbench-") as name:
            unpack(io.BytesIO(packed), f"the results of {facts.name}", Path(name))
            results = load_results(name)
            # A resumed run may have given the case another folder than the worker did.
            own = Path(group.jobs[0].folder).parent
            for theirs in Path(name, ROWS).glob("*"):
                shutil.copytree(theirs, self.out / own, dirs_exist_ok=True)
        if self.context.settings.baselines and "torch" not in results.tools:
            self.context.report(f"{facts.name} has no PyTorch, so its baselines are left out")
        machine = {**results.machine, "name": facts.name}
        plans = plan_rows(group.jobs, self.plan, self.out, self.context)
        given = {key_of(x.job): given_sources(x) for x in plans if not x.baseline}
        return [
            replace(
                row,
                machine=machine,
                folder=row.folder and str(own / Path(row.folder).name),
                # The worker has seen none of the user's files.
                sources=row.sources | given.get(key_of(row), {}),
            )
            for row in results.rows
        ]

    def _why_stranded(self, group: _Group) -> RowError:
        if not self.facts and self.has_lost_one:
            return RowError("run-error", "no worker of the cluster is left")
        reasons = [
            x.absences[group.target] or "no worker of its kind has the compiler"
            for x in self.facts.values()
        ]
        causes = "; ".join(dict.fromkeys([*reasons, *self.unfit.values()]))
        status: Status = "run-error" if group.attempts else "unavailable"
        return RowError(status, f"no worker can run it: {causes}")

    def _failed(self, group: _Group, error: RowError) -> list[Row]:
        return failed_rows(group.jobs, error, self.plan.known_failures, self.context)


def spread(client: Any, plan: RunPlan, out: Path, context: Context) -> Iterator[list[Row]]:
    try:
        yield from _Lab(client, plan, out, context, [*map(_Group, plan.groups)]).run()
    except (CommClosedError, ClosedClientError) as error:
        raise UsageError(f"the scheduler was lost ({error}); --resume finishes the run") from None
