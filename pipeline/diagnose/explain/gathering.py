"""Gathers a stored row's evidence: from its files alone, or by running its binary again."""

import dataclasses
import platform
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ...core.errors import RowError, UsageError
from ...core.packages import installed_version
from ...gate.retiming import Retimer, Side, stored_binary
from ...matrix.identity import is_host, machine_class
from ...process.host import choose_cpus
from ...process.locks import hold_host
from ...runner.provenance import empty_results
from ...targets import find_target
from ...toolchain.context import Context
from ...toolchain.zig import compile_library
from .evidence import Evidence, Profile
from .padding import try_padding
from .recompiling import choices_of, toolchain_of

T = TypeVar("T")

# Below this share of the samples, a loop's stride is not worth an experiment.
_LEAST_SHARE = 0.2


def read_evidence(side: Side, profile: Profile | None = None, samples: bytes = b"") -> Evidence:
    """Runs nothing."""
    row = side.row
    if not (row.build and is_host(row.target)):
        return Evidence()
    try:
        module = stored_binary(side).read_bytes()
    except RowError as error:
        return Evidence(gaps=[f"Its code is not shown: {error}."])
    if "x86" not in row.build.device.get("architecture", "") or not installed_version("iced-x86"):
        return Evidence(profile=profile, gaps=["Only x86 code is disassembled."])
    # The disassembler is installed only on x86, and SciPy takes long to import.
    from .hot_loops import SAMPLE, read_loops
    from .mix import Core

    features = (row.machine or side.results.machine).get("features", ())
    dtype = row.roofline.compute_type if row.roofline else row.params.get("dtype")
    core = Core.of(row.build.device.get("cpu", ""), features, dtype)
    loops, count = read_loops(module, samples, profile.dispatches if profile else (), core)
    counts = {"samples": count, "all_samples": len(samples) // SAMPLE.size}
    return Evidence(profile=profile and replace(profile, **counts), loops=loops)


class Prober:
    """Runs stored rows again, on this machine."""

    def __init__(self, scratch: Path, context: Context) -> None:
        self.scratch, self.context = scratch, context
        self.retimer = Retimer(scratch, context)

    def evidence(self, side: Side, with_choices: bool = True) -> Evidence:
        row, gaps = side.row, []
        if not (row.build and row.samples and is_host(row.target)):
            return read_evidence(side)

        def attempt(what: str, action: Callable[[], T]) -> T | None:
            try:
                return action()
            except (RowError, UsageError) as error:
                gaps.append(f"{what}: {error}.")
                return None

        profiled = attempt("It was not run again", lambda: self._profile(side))
        found = read_evidence(side, *(profiled or ()))
        if profiled and any(x.stride and (x.share or 0) > _LEAST_SHARE for x in found.loops):
            padding = attempt(
                "Other sizes were not tried", lambda: try_padding(side, self._context_of(side))
            )
            found = replace(found, padding=padding)
        if with_choices:
            choices = attempt("It was not compiled again", lambda: choices_of(side, self.context))
            found = replace(found, choices=choices or [])
        return replace(found, gaps=[*found.gaps, *gaps])

    def require_same_machine(self, side: Side) -> None:
        here = machine_class(empty_results(self.context), replace(side.row, machine=None))
        if machine_class(side.results, side.row) != here:
            raise RowError("unavailable", "it was timed on another kind of machine")

    def _context_of(self, side: Side) -> Context:
        toolchain = toolchain_of(side, self.context)
        cpus = choose_cpus(side.row.threads)
        return dataclasses.replace(self.context, toolchain=toolchain, cpus=cpus)

    def _profile(self, side: Side) -> tuple[Profile, bytes]:
        self.require_same_machine(side)
        context, runner = self._context_of(side), find_target(side.row.target).runner
        ((binary, dataset),) = self.retimer.reopen([side])
        (samples := self.scratch / "samples.bin").write_bytes(b"")
        environment = {"UKBENCH_SAMPLES": str(samples), "LD_PRELOAD": self._sampler}
        with hold_host(context.report, exclusive=True):
            call_s = (side.row.time_us or 0) / 1e6
            call_us, dispatches = runner.profile(binary, dataset, call_s, context, environment)
        return Profile(call_us=call_us, dispatches=dispatches), samples.read_bytes()

    @cached_property
    def _sampler(self) -> str:
        if platform.machine() != "x86_64":
            return ""
        source = Path(__file__).with_name("sampler.c")
        return str(compile_library(source, self.scratch, self.context))
