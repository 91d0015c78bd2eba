"""Every test of iree-amd-aie's run.py, as jobs for an NPU, its simulation or the CPU."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ...core.assets import render_mlir
from ...core.errors import UsageError
from ...core.parameters import Values
from ...core.tensors import TensorType
from ...core.variants import Role
from ...matrix.jobs import Job, expand_jobs
from ...targets import HOST, find_target
from ...targets.aie.devices import DEVICES
from ...targets.aie.options import KERNEL, options_of
from ...workloads.cases import Case, expand_text
from ...workloads.imported import MlirFile
from .names import UpstreamTest, labels_of, name_of

PROGRAMS_FOLDER = "programs"


class _Group(Struct, forbid_unknown_fields=True):
    devices: list[str]
    variants: list[Role] = msgspec.field(default_factory=lambda: ["off"])
    configs: list[dict[str, Any]] = msgspec.field(default_factory=lambda: [{}])
    flags: list[str] = []
    cases: list[str] = []
    programs: list[str] = []
    suffix: str = ""
    labels: list[str] = []
    calls: int | None = None


class _Program(Struct, forbid_unknown_fields=True):
    template: str
    inputs: dict[str, tuple[int, ...]]
    dtype: str = "f32"
    steps: list[str] = []


class _Catalogue(Struct, forbid_unknown_fields=True):
    groups: list[_Group]
    programs: dict[str, _Program]


@dataclass(frozen=True)
class Test:
    name: str
    labels: set[str]
    # On the NPU that upstream runs it on.
    job: Job
    is_timed: bool
    # How many calls are checked, where upstream checks more than ukbench would.
    calls: int | None = None

    @property
    def needs_chess(self) -> bool:
        options = options_of(DEVICES[self.job.target], self.job.config)
        return options.needs_chess(self.job.variant.role)

    def job_on(self, target: str, given: Values, out: Path) -> Job:
        """A target leaves out the options that it lacks, and the CPU takes none of the test's."""
        job, own = self.job, {} if target == HOST.name else self.job.config
        config = {**own, **given, "flags": [*own.get("flags", ()), *given.get("flags", ())]}
        case = dataclasses.replace(job.case, root=out) if job.case.files else job.case
        return expand_jobs([case], [target], [job.variant.name], [config])[0]


@functools.cache
def _catalogue() -> _Catalogue:
    return msgspec.toml.decode(Path(__file__).with_name("tests.toml").read_bytes(), type=_Catalogue)


def tracked_tests(jobs: Sequence[Job]) -> Iterator[Test]:
    """Upstream has a test that times, and one that checks unless it is wrong by design."""
    for job in jobs:
        if job.case.op != "matmul":
            raise UsageError(f"iree-amd-aie has no test like {job.case}; use `ukbench run`")
        test = UpstreamTest.of(job.case, job.target, job.variant.role, job.config)
        for is_timed in (False, True) if test.options.kernel_calls == 1 else (True,):
            labels = labels_of(test.variant, test.options, is_timed, is_tracked=True)
            yield Test(test.name(is_timed), labels | test.labels(is_timed), job, is_timed)


def other_tests(device: str) -> Iterator[Test]:
    for group in (each for each in _catalogue().groups if device in each.devices):
        cases = [case for text in group.cases for case in expand_text(text)]
        cases += [Case.of(MlirFile.create({"file": _file_of(name)})) for name in group.programs]
        given = ({**config, "flags": group.flags}.items() for config in group.configs)
        configs = [*map(find_target(device).parse_config, given)]
        for index, case in enumerate(cases):
            for job in expand_jobs([case], [device], group.variants, configs):
                yield _test(group, index, job)


def _test(group: _Group, index: int, job: Job) -> Test:
    device, role = DEVICES[job.target], job.variant.role
    options = options_of(device, job.config)
    is_timed = options.measures != KERNEL
    labels = {*group.labels, *labels_of(role, options, is_timed, is_tracked=False)}
    if group.programs:
        stem = group.programs[index]
    else:
        matmul = UpstreamTest.of(job.case, job.target, role, job.config)
        stem, labels = matmul.stem, labels | matmul.labels(is_timed)
    suffix = group.suffix.format(
        device=device.plugin_name, rows=options.rows, cols=options.cols, index=index
    )
    name = name_of("_".join(filter(None, [stem, suffix])), role, options, is_timed)
    return Test(name, labels, job, is_timed, None if is_timed else group.calls)


def _file_of(program: str) -> str:
    return f"{PROGRAMS_FOLDER}/{program}.mlir"


def write_programs(jobs: Sequence[Job], out: Path) -> None:
    used = {*itertools.chain(*(job.case.files for job in jobs))}
    for name, program in _catalogue().programs.items():
        if (path := out / _file_of(name)) in used:
            inputs = {x: TensorType(shape, program.dtype) for x, shape in program.inputs.items()}
            text = render_mlir(f"aie/{program.template}", inputs=inputs, steps=program.steps)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
