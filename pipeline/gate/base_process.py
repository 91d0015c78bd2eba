"""Runs jobs in the base's tree, in a process that imports the base's code in place of the user's.

In ukbench's own repository that includes ukbench, so only its documented `run` is relied on.
"""

import contextlib
import dataclasses
import filecmp
import importlib.metadata
import json
import os
import shlex
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import msgspec
import tomlkit
from msgspec.structs import replace

from ..core.assets import PACKAGE
from ..core.errors import RowError
from ..core.kernels import KernelSource
from ..matrix.jobs import Job
from ..process.processes import Processes
from ..results.file import RESULTS_FILE, Results, load_results
from ..results.rows import Row
from ..targets.user_flags import anchor_paths, named_files
from ..toolchain.context import Context
from ..workloads.cases import Case
from ..workloads.imported import Imported
from .checkout import Checkout

_REFUSAL = "refused.txt"
# A file that the base cannot read is no reason to leave out its other cases.
_DRIVER = f"""
import json, pathlib, sys, ukbench
for options in json.loads(pathlib.Path(sys.argv[1]).read_bytes()):
    try:
        ukbench.run(**options)
    except ukbench.UsageError as error:
        pathlib.Path(options["out"]).mkdir(parents=True, exist_ok=True)
        pathlib.Path(options["out"], "{_REFUSAL}").write_bytes(str(error).encode(errors="replace"))
"""
# Each compile and each call in it has a limit of its own.
_NO_LIMIT_S = 7 * 24 * 3600
# The settings that bear on what is built, or on whether it passes.
_PASSED_ON = (
    "threads",
    "seed",
    "check_runs",
    "timeout",
    "cache",
    "rebuild",
    "tuning",
    "check_only",
)
_FOLDERS = ("iree_dir", "peano_dir", "vitis_dir")
# The gate times both binaries itself, so one call is enough here.
BARELY_TIMED: dict[str, Any] = {
    "loads": 1,
    "loops": 1,
    "warmup": 1,
    "roofline": False,
    "dispatches": False,
}

# The jobs of one call of `run`, and its results or why there are none.
Part = tuple[list[Job], Results | RowError]


def passed_on(context: Context) -> dict[str, Any]:
    """The keywords that make `run` build and check as this context would."""
    settings = dataclasses.asdict(context.settings)
    folders = {name: settings[name] for name in _FOLDERS} | {"cache_dir": context.cache.folder}
    options = {name: settings[name] for name in _PASSED_ON}
    return options | {x: str(Path(y).expanduser().absolute()) for x, y in folders.items() if y}


@dataclasses.dataclass(frozen=True)
class BaseProcess:
    checkout: Checkout
    scratch: Path

    def run(self, jobs: Sequence[Job], options: Mapping[str, Any], out: Path) -> list[Part]:
        """The rows name the user's paths, and their folders within `out`.

        Raises RowError if the process fails.
        """
        parts = {out / str(index): part for index, part in enumerate(_in_parts(jobs))}
        calls = [
            {**options, **self._selecting(part, folder.name), "out": str(folder.absolute())}
            for folder, part in parts.items()
        ]
        file = self.scratch / "calls.json"
        file.write_text(json.dumps(calls), encoding="ascii")
        with contextlib.closing(Processes()) as processes:
            processes.run(
                [sys.executable, "-P", "-c", _DRIVER, file],
                _NO_LIMIT_S,
                environment=self._environment(),
                cwd=self.checkout.working_folder,
            ).require_success("run-error", _NO_LIMIT_S)
        return [(part, self._collect(folder, part)) for folder, part in parts.items()]

    def _selecting(self, jobs: Sequence[Job], name: str) -> dict[str, Any]:
        # A matrix may hold cases that can no longer be typed.
        cases = [*dict.fromkeys(self._base_case(job.case).id for job in jobs)]
        matrix = self.scratch / f"{name}.toml"
        matrix.write_text(tomlkit.dumps({"suites": {"default": {"cases": cases}}}), "utf-8")
        config = {x: y for x, y in jobs[0].config.items() if x not in ("flags", "mlir")}
        kernels = {job.variant.name: job.variant.kernel for job in jobs}
        own = {name: self._base_kernel(kernel) for name, kernel in kernels.items() if kernel}
        return {
            **({"kernels": own} if own else {}),
            "matrix": str(matrix),
            "target": jobs[0].target,
            "ukernels": [*dict.fromkeys(job.variant.name for job in jobs)],
            "runtime": jobs[0].runtime,
            "config": config,
            "compile_flags": [*map(self._base_flag, jobs[0].config.get("flags", ()))],
        }

    def _base_kernel(self, kernel: KernelSource) -> str:
        root = self.checkout.place_of(Path(kernel.root))
        return f"{root / kernel.main} {shlex.join(kernel.flags_from(str(root)))}"

    def _base_flag(self, flag: str) -> str:
        name, _, value = flag.partition("=")
        if "dump" in name:
            # A relative one lands in the row's folder, and not on top of the user's dumps.
            return f"{name}={Path(value).name}" if Path(value).is_absolute() else flag
        (anchored,), _ = anchor_paths([flag])
        for path in named_files([flag]):
            anchored = anchored.replace(str(path.absolute()), str(self.checkout.place_of(path)))
        return anchored

    def _base_case(self, case: Case) -> Case:
        if not isinstance(op := case.spec, Imported):
            return case
        return Case.of(op.with_paths(lambda path: str(self.checkout.place_of(case.root / path))))

    def _collect(self, folder: Path, jobs: Sequence[Job]) -> Results | RowError:
        if (refusal := folder / _REFUSAL).exists():
            return self._refused(jobs[0].case, self._unmoved(refusal.read_text(encoding="utf-8")))
        results = load_results(folder)
        # It names the cases by their paths in the copy, which is about to be deleted.
        (folder / RESULTS_FILE).unlink()
        cases = {job.case.id: job.case for job in jobs}

        def restored(row: Row) -> Row:
            case = jobs[0].case if jobs[0].case.files else cases[row.case]
            place = row.folder and f"{folder.name}/{row.folder}"
            row = msgspec.json.decode(self._unmoved(msgspec.json.encode(row).decode()), type=Row)
            own = {"case": case.id, "params": dict(case.params), "config": dict(jobs[0].config)}
            return replace(row, folder=place, **own)

        return replace(results, rows=[*map(restored, results.rows)])

    def _refused(self, case: Case, cause: str) -> RowError:
        """Only an edit to the case's own files can have repaired it. Otherwise this raises."""
        places = ((file, self.checkout.place_of(file)) for file in case.files)
        if all(x.is_file() and filecmp.cmp(x, y, shallow=False) for x, y in places):
            raise RowError("run-error", cause)
        return RowError("compile-error", cause)

    def _unmoved(self, text: str) -> str:
        tree, root = (
            msgspec.json.encode(str(x)).decode()[1:-1]
            for x in (self.checkout.tree, self.checkout.root)
        )
        return text.replace(tree, root)

    def _environment(self) -> dict[str, str]:
        """An installed package that points into the user's checkout must give way to the base's."""
        checkout, links = self.checkout, self.scratch / "packages"
        links.mkdir(exist_ok=True)
        if not (links / "ukbench").exists():
            (links / "ukbench").symlink_to(package := self._own_package())
            # A checkout's package may look for these beside the path that it was imported by.
            for name in ("mlir", "ukernels", "build_tools"):
                (links / name).symlink_to(package.with_name(name))
        places = map(checkout.place_of, [*map(Path, filter(None, sys.path)), *_local_projects()])
        paths = [links, *(x for x in places if not checkout.is_borrowed(x))]
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        return {
            "PYTHONPATH": os.pathsep.join(map(str, [*paths, *(Path(x).absolute() for x in given)])),
            # So that it goes with the rest, even if the process is killed.
            "TMPDIR": str(self.scratch),
        }

    def _own_package(self) -> Path:
        tree, place = self.checkout.tree, self.checkout.place_of(PACKAGE)
        with contextlib.suppress(OSError, ValueError, KeyError):
            project = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))
            if project["project"]["name"] == "ukbench":
                return tree / str(project["tool"]["setuptools"]["package-dir"]["ukbench"])
        return place if place.is_dir() else PACKAGE


def _local_projects() -> Iterator[Path]:
    """Where the packages lie that pip installed from a folder, as editable or not."""
    for distribution in importlib.metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            project = Path(unquote(urlparse(origin["url"]).path))
            yield from (project / "src", project)


def _in_parts(jobs: Sequence[Job]) -> list[list[Job]]:
    """Sets of jobs that one call of `run` selects exactly. Each of the user's files has its own."""
    by_case: dict[tuple[Case, str], list[Job]] = {}
    for job in jobs:
        choices = json.dumps([job.target, job.runtime, job.config], sort_keys=True)
        by_case.setdefault((job.case, choices), []).append(job)
    parts: dict[object, list[Job]] = {}
    for (case, choices), own in by_case.items():
        key = (choices, *(job.variant.name for job in own), case if case.files else None)
        parts.setdefault(key, []).extend(own)
    return [*parts.values()]
