"""Checks a binary with dynamic sizes at other sizes than those that it is timed at."""

import shutil
import tempfile
import time
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from ..core.errors import RowError
from ..executors import LoadRequest
from ..verify.datasets import create_dataset
from ..workloads import Workload
from .session import Session
from .stages import Checked

# A user's program may have a slow reference, so no further size starts after this long.
_LIMIT_S = 30
# The cases of a sweep share one binary, which need not pass the same call again.
_passed: set[Hashable] = set()


def check_other_sizes(row: Checked, session: Session) -> Checked:
    """A row that fails is returned at the size that it failed at, so its reproducer has that."""
    artifact, settings = row.compiled.artifact, row.plan.context.settings
    if row.failure or artifact is None:
        return row
    labels, deadline = [], time.monotonic() + _LIMIT_S
    for label, workload in row.plan.workload.at_other_sizes(artifact.switches):
        call = (artifact.build.binary_sha256, row.plan.context.toolchain, row.plan.context.cpus)
        key = (*call, settings.seed, workload.signature.inputs)
        other = row if key in _passed else _check_at(row, workload, session)
        if other and (failure := other.failure):
            return session.fail(other, RowError(failure.status, f"at {label}: {failure.message}"))
        if other:
            _passed.add(key)
            labels.append(label)
        if time.monotonic() > deadline:
            break
    return replace(row, other_sizes=(*labels,))


def _check_at(row: Checked, workload: Workload, session: Session) -> Checked | None:
    """None if the program itself does not allow these sizes."""
    plan, folder = row.plan, Path(tempfile.mkdtemp(dir=session.scratch))
    try:
        dataset = create_dataset(workload, workload.fills[0], plan.context.settings.seed, folder)
    except RowError:
        return None
    signature = replace(workload.signature, outputs=plan.module.signature.outputs)
    plan = replace(plan, workload=workload, module=replace(plan.module, signature=signature))
    other = session.start(replace(row.compiled, plan=plan))
    if not other.failure:
        other, _ = session.load(other, LoadRequest(dataset, 1))
    if not other.failure:
        session.stop(plan)
        shutil.rmtree(folder)
    return other
