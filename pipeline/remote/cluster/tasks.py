"""What runs on a worker: the two halves of a bundle's life, and a look at the machine."""

import contextlib
import dataclasses
import hashlib
import io
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import distributed

from ...core.assets import MLIR, PACKAGE, UKERNELS
from ...core.files import digest_files
from ...core.packages import installed_version
from ...matrix.selection import Selection
from ...runner.planning import RunPlan
from ...runner.running import run_plan
from ...targets import find_target
from ...toolchain.context import Context, open_context
from ...toolchain.settings import Settings
from ..bundles.archive import pack, unpack
from ..bundles.building import runtime_version, write_bundle
from ..bundles.opening import open_bundle
from ..bundles.programs import load_program

_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Facts:
    """What a worker is and has. The last two are by target."""

    name: str
    versions: str
    compiles: bool
    absences: dict[str, str]
    build_keys: dict[str, str]


def own_versions(context: Context) -> str:
    """Two checkouts have one version number, and a worker builds from its own kernels."""
    sources = {PACKAGE: "**/*.py", MLIR: "*/*.jinja", UKERNELS: "*/*"}
    files = [sorted(digest_files(x, x.glob(pattern)).items()) for x, pattern in sources.items()]
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:8]
    return f"ukbench {installed_version('ukbench')} ({digest}) and IREE {runtime_version(context)}"


def survey(targets: Sequence[str], settings: Settings) -> Facts:
    with open_context(settings) as context:
        return Facts(
            name=f"{socket.gethostname()} ({distributed.get_worker().name})",
            versions=own_versions(context),
            compiles=context.toolchain.compiles,
            absences={x: find_target(x).runner.why_absent(context) for x in targets},
            build_keys={x: find_target(x).compiler.build_key(context) for x in targets},
        )


def build(plan: RunPlan, program: bytes | None, settings: Settings) -> bytes:
    """The bundle of one group. `program` is a user's file or model, packed."""
    with open_context(settings) as context, tempfile.TemporaryDirectory(prefix="ukbench-") as name:
        if program:
            unpack(io.BytesIO(program), "the program", Path(name))
            plan = dataclasses.replace(plan, programs={plan.jobs[0].case: load_program(Path(name))})
        write_bundle(plan, bundle := io.BytesIO(), context)
    return bundle.getvalue()


def run_bundle(bundle: bytes, settings: Settings) -> bytes:
    """Check and time a bundle. Returns its results folder, packed."""
    with (
        whole_worker(),
        open_context(settings) as own,
        open_bundle(io.BytesIO(bundle), "the bundle", Selection(), own, as_whole=False) as (
            plan,
            context,
        ),
        tempfile.TemporaryDirectory(prefix="ukbench-") as out,
    ):
        run_plan(plan, Path(out), context)
        pack(Path(out), results := io.BytesIO())
    return results.getvalue()


@contextlib.contextmanager
def whole_worker() -> Iterator[None]:
    """Wait for the worker's other tasks to end, and keep new ones off by holding its threads."""
    worker = distributed.get_worker()
    count, released = worker.state.nthreads, threading.Event()
    gathered = threading.Barrier(count + 1)

    def hold() -> None:
        gathered.wait()
        released.wait()

    # This thread leaves the pool, so two such tasks cannot wait for each other's.
    distributed.secede()
    with _ONE_AT_A_TIME:
        try:
            for _ in range(count):
                worker.executor.submit(hold)
            gathered.wait()
            yield
        finally:
            released.set()
