"""Compiles planned rows on all cores."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..core.errors import RowError
from ..core.ownership import seal
from ..process.host import available_memory, usable_cpu_count
from ..process.locks import hold_host
from ..targets.compiler import CompileRequest
from ..toolchain.context import Context
from .origins import given_sources, kernel_sources
from .reproducer import write_reproducer
from .stages import Checked, Compiled, OnFailure, Precompiled, RowPlan

# What one compiler process may need.
_COMPILE_BYTES = 1 << 30


def count_compilers() -> int:
    return max(1, min(usable_cpu_count(), available_memory() // _COMPILE_BYTES))


def compile_rows(
    groups: Sequence[Sequence[RowPlan]], context: Context, on_failure: OnFailure = lambda _: None
) -> list[list[Compiled]]:
    def compile_one(plan: RowPlan) -> Compiled:
        given = {} if plan.baseline else given_sources(plan)
        compiled = _copy_in(plan, plan.precompiled) if plan.precompiled else _compile(plan)
        if compiled.has_folder:
            seal(plan.folder)
        compiled = replace(compiled, sources=kernel_sources(plan) | given if given else {})
        if compiled.failure:
            write_reproducer(failed := Checked.before_any_call(compiled))
            on_failure(failed)
        return compiled

    with hold_host(context.report), ThreadPoolExecutor(count_compilers()) as pool:
        try:
            pending = [pool.map(compile_one, group) for group in groups]
            return [list(group) for group in pending]
        except BaseException:
            # Otherwise the pool would wait for its compilers.
            context.processes.close()
            pool.shutdown(cancel_futures=True)
            raise


def _compile(plan: RowPlan) -> Compiled:
    if plan.failure or plan.baseline:
        return Compiled(plan, failure=plan.failure)
    job, target = plan.job, plan.target
    config = target.with_defaults(job.config)
    request = CompileRequest(plan.module.source, job.variant, job.runtime, config, plan.folder)
    plan.folder.mkdir(parents=True)
    try:
        return Compiled(plan, target.compiler.compile(request, plan.context))
    except RowError as error:
        return Compiled(plan, failure=error)
    finally:
        if not any(plan.folder.iterdir()):
            plan.folder.rmdir()


def _copy_in(plan: RowPlan, precompiled: Precompiled) -> Compiled:
    if precompiled.folder:
        shutil.copytree(precompiled.folder, plan.folder)
    if isinstance(precompiled.outcome, RowError):
        return Compiled(plan, failure=precompiled.outcome)
    return Compiled(plan, precompiled.outcome, plan.failure)
