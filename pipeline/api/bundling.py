"""`ukbench.bundle`."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from ..core.errors import UsageError
from ..core.ownership import Output
from ..matrix.kernels import Kernels
from ..matrix.selection import Selection
from ..process.host import MAX_THREADS
from ..remote.bundles.archive import SIGNATURE
from ..remote.bundles.building import holds_binaries, write_bundle
from ..results.file import Results
from ..runner.planning import open_plan
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from ..workloads.cases import Cases
from ..workloads.imported import file_entry
from .aliases import Names, PathLike


def bundle(
    cases: Cases | None = None,
    *,
    output: PathLike,
    suite: Names = (),
    keyword: str = "",
    matrix: PathLike | None = None,
    target: Names = (),
    ukernels: Names = (),
    kernels: Kernels = (),
    runtime: Names = (),
    config: Mapping[str, object] | None = None,
    compile_flags: str | Sequence[str] = (),
    flag_sets: str | Sequence[str] = (),
    shard: str | None = None,
    seed: int = Settings.seed,
    threads: int | None = None,
    timeout: float = Settings.timeout,
    iree_dir: PathLike | None = None,
    peano_dir: PathLike | None = None,
    vitis_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    rebuild: bool = False,
    tuning: bool = True,
    mlir: PathLike | None = None,
    progress: Report | None = None,
) -> Results:
    """Compile into a file that `run` takes on another machine, unless no row compiles."""
    selection = Selection(
        cases=cases,
        suite=suite,
        keyword=keyword,
        matrix=matrix,
        target=target,
        ukernels=ukernels,
        kernels=kernels,
        runtime=runtime,
        config=config or {},
        compile_flags=compile_flags,
        flag_sets=flag_sets,
        shard=shard,
    )
    settings = Settings(
        seed=seed,
        threads=threads,
        timeout=timeout,
        iree_dir=iree_dir,
        peano_dir=peano_dir,
        vitis_dir=vitis_dir,
        cache_dir=cache_dir,
        rebuild=rebuild,
        tuning=tuning,
    )
    output = Path(output)
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"--threads must be from 1 to {MAX_THREADS}, not {threads}")
    if file_entry(output.name):
        raise UsageError(f"{output} would be taken for a source file; name it like rows.ukb")
    written = Output(output, SIGNATURE, progress or (lambda _: None))
    written.require_free()
    with (
        open_context(dataclasses.replace(settings, threads=None), progress) as context,
        tempfile.NamedTemporaryFile(prefix="ukbench-") as scratch,
    ):
        context.require_compiler()
        # The other machine may have more cores than this one.
        context = dataclasses.replace(context, cpus=(*range(threads or len(context.cpus)),))
        with open_plan(selection, Path(mlir) if mlir else None, context) as plan:
            written.require_free(plan.input_files)
            results = write_bundle(plan, cast(BinaryIO, scratch), context)
        if holds_binaries(results):
            scratch.flush()
            written.write(Path(scratch.name))
    return results
