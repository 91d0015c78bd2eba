"""`ukbench.bisect`."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import digest_file
from ..diagnose.bisect.bisecting import Bisection, Bisector
from ..diagnose.bisect.building import Builder, IreeBuilder, RepositoryBuilder
from ..diagnose.bisect.commits import require_order
from ..diagnose.bisect.judging import Timer
from ..diagnose.bisect.progress import PROGRESS_FILE, Progress
from ..gate.checkout import find_commit
from ..gate.retiming import Retimer
from ..matrix.kernels import Kernels
from ..matrix.selection import Selection
from ..process.locks import lock_folder
from ..runner.planning import RunPlan
from ..toolchain.context import Context, Report, open_context
from ..toolchain.settings import Settings
from ..workloads.cases import Cases
from .aliases import Names, PathLike
from .comparing import DEFAULT_GATE_BUDGET, DEFAULT_THRESHOLD, require_gate_options


def bisect(
    good: str,
    bad: str,
    cases: Cases | None = None,
    *,
    build: str | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    budget: float = DEFAULT_GATE_BUDGET,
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
    cache: str | None = None,
    check_runs: int | None = None,
    threads: int | None = None,
    timeout: float = Settings.timeout,
    iree_dir: PathLike | None = None,
    peano_dir: PathLike | None = None,
    vitis_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    rebuild: bool = False,
    tuning: bool = True,
    progress: Report | None = None,
) -> Bisection:
    """Find the first commit at which a row broke or slowed, in the current folder's repository.

    With `build` that is IREE's, and `iree_dir` is where the command leaves it. Raises UsageError
    if the two ends do not differ.
    """
    require_gate_options(threshold, budget, "--budget")
    (root, first), (_, last) = find_commit(good, "GOOD"), find_commit(bad, "BAD")
    require_order(root, first, last)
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
        cache=cache,
        check_runs=check_runs,
        threads=threads,
        timeout=timeout,
        iree_dir=None if build else iree_dir,
        peano_dir=peano_dir,
        vitis_dir=vitis_dir,
        cache_dir=cache_dir,
        rebuild=rebuild,
        tuning=tuning,
    )
    files = RunPlan(selection.jobs(selection.load_matrix())).input_files
    with open_context(settings, progress) as context:
        context.require_compiler()
        # A file that is not in git is used as it is now, so an edit to it starts a new search.
        key = [Path.cwd(), first, last, selection, settings, build, iree_dir, threshold, budget]
        key += [context.toolchain.fingerprint, *(digest_file(x) for x in files if x.is_file())]
        with _state_folder(repr(key), bool(build), context) as folder:
            builder: Builder = RepositoryBuilder(root, selection, context)
            if build:
                within = Path(iree_dir).expanduser() if iree_dir else None
                builder = IreeBuilder(root, selection, context, build, within, folder / root.name)
            timer = Timer(builder, Retimer(folder, context), budget)
            return Bisector(first, last, threshold, Progress(folder, builder), timer).run()


@contextlib.contextmanager
def _state_folder(key: str, has_builds: bool, context: Context) -> Iterator[Path]:
    """It stays after an interrupt. So do builds of IREE after an error, since they take long."""

    def refuse() -> None:
        raise UsageError("the same bisection is already running")

    name = hashlib.sha256(os.fsencode(key)).hexdigest()[:16]
    (folder := context.cache.folder.absolute() / "bisect" / name).mkdir(parents=True, exist_ok=True)
    with lock_folder(folder, on_wait=refuse):
        try:
            yield folder
        except KeyboardInterrupt:
            context.report(f"interrupted; the same command resumes, from {folder}")
            raise
        except Exception:
            if has_builds:
                (folder / PROGRESS_FILE).unlink(missing_ok=True)
                context.report(f"the clone and each commit's build.log stay in {folder}")
            else:
                shutil.rmtree(folder)
            raise
        shutil.rmtree(folder)
