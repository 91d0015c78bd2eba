"""Puts a user's kernel in the place of a module's contractions, and builds it for each."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from ....core.assets import UKERNELS
from ....core.dtypes import ELEMENT_TYPES
from ....core.errors import RowError
from ....core.kernels import COPY, HEADER, KernelSource
from ....ir.sources import Source
from ....ir.work.contraction import Contraction
from ....results.rows import Rewrite
from ....toolchain.context import Context
from ....toolchain.zig import zig, zig_environment
from ...rewriting import keep_kernel_source, lower, what_was_left
from ...steps import BuildSteps
from ..families import Family
from ..kernels import compile_flags
from ..processor import Processor
from .guarding import GUARDS_FILE, Guarded
from .objects import PROBES, KernelObject, lacking_instructions, read_object
from .plans import UserPlan, case_macros, plan_user_kernel

_MAX_DIAGNOSTIC_LINES = 16
# Unlike our own kernels, a user's gets the C library's headers, and clang may inline from them.
_HOSTED = ("-fhosted", "-fno-math-errno", "-Werror=incompatible-pointer-types")
# IREE's workers have 128 KiB of stack.
_STACK = ("-Wframe-larger-than=122880", "-Werror=frame-larger-than")


def lower_with_kernel(
    source: Source,
    kernel: KernelSource,
    family: Family,
    processor: Processor,
    steps: BuildSteps,
    context: Context,
) -> Rewrite:
    """The first rewrite only finds the contractions, since each can give the file another tile."""
    choose = partial(plan_user_kernel, family=family, threads=len(context.cpus))
    with tempfile.TemporaryDirectory(prefix="ukbench-") as zig_cache:
        builder = _Builder(kernel, family, processor, steps, zig_cache)
        builder.copy_sources()
        rewrite, found = lower(source, "cpu", partial(choose, entries=None), steps, context)
        objects = builder.compile_for([plan.contraction for plan in found.values()])
        entries = {x: y if isinstance(y, str) else y.entry for x, y in objects.items()}
        if found:
            rewrite, found = lower(source, "cpu", partial(choose, entries=entries), steps, context)
        if not found:
            raise RowError(
                "unsupported", f"the kernel is not used; all is {what_was_left(rewrite)}"
            )
        guards = [
            builder.link(symbol, plan, own.defined if len(found) > 1 else [plan.function])
            for symbol, plan in found.items()
            if isinstance(own := objects[plan.contraction], KernelObject)
        ]
    (steps.folder / GUARDS_FILE).write_bytes(msgspec.json.encode(guards))
    return rewrite


@dataclass(frozen=True)
class _Builder:
    kernel: KernelSource
    family: Family
    processor: Processor
    steps: BuildSteps
    zig_cache: str

    @property
    def _name(self) -> str:
        return str(Path(self.kernel.root, self.kernel.main))

    def copy_sources(self) -> None:
        shutil.copytree(UKERNELS / "cpu", self.steps.folder / "ukernels")
        self.kernel.store(self.steps.folder)
        # Apart from our other headers, whose names the user's may have too.
        (self.steps.folder / "include").mkdir()
        shutil.copyfile(UKERNELS / "cpu" / HEADER, self.steps.folder / "include" / HEADER)

    def compile_for(self, works: Sequence[Contraction]) -> dict[Contraction, KernelObject | str]:
        """A file that compiles for some of a module's contractions is left out of the others."""
        objects: dict[Contraction, KernelObject | str] = {}
        errors = []
        for work in works:
            command = self._user_command("probe", work, {})
            try:
                self._run(command)
                objects[work] = read_object(self.steps.folder / "probe.user.o", self._name)
            except RowError as error:
                errors.append(error)
                first = next((x for x in error.message.splitlines() if "error" in x), error.message)
                objects[work] = f"the kernel does not compile for {work.a.dtype}: {first}"
                if len(errors) == len(works):
                    if "conflicting types for 'uk_" in first and self._suits_another_type(work):
                        reason = f"the kernel is not written for {work.a.dtype}"
                        raise RowError("unsupported", reason) from None
                    self.steps.record(["python-zig", *command])
                    raise errors[0] from None
        for probe in self.steps.folder.glob("probe.user.*"):
            probe.unlink()
        return objects

    def _suits_another_type(self, work: Contraction) -> bool:
        """If it suits none, its entry point is simply declared wrongly."""
        for dtype, element in ELEMENT_TYPES.items():
            for wide in element.accumulators[:1]:
                other = replace(work, a=work.a.of(dtype), b=work.b.of(dtype), c=work.c.of(wide))
                with contextlib.suppress(RowError):
                    self._run(self._user_command("other", other, {}))
                    return True
        return False

    def link(self, symbol: str, plan: UserPlan, defined: Sequence[str]) -> Guarded:
        # A module may hold the file several times over, built for different sizes. Only then
        # are its other names changed, since assembly in it would still use the old ones.
        names = {x: f"{symbol}_{'entry' if x == plan.function else x}" for x in defined}
        own = ["cc", *compile_flags(self.family), "-Iukernels", "-c", f"{symbol}.c"]
        parts = [f"{symbol}.user.o", f"{symbol}.own.o"]
        commands = [
            self._user_command(symbol, plan.contraction, names),
            [*own, "-o", parts[1]],
            ["ld.lld", "-r", *parts, "-o", f"{symbol}.o"],
        ]
        others = [f"{symbol}.user.c", *(f"{COPY}/{name}" for name in self.kernel.files)]
        rebuild = [["python-zig", *command] for command in commands]
        keep_kernel_source(f"{symbol}.c", plan.c_source(symbol), rebuild, self.steps, others)
        for command in [*commands, ["ld.lld", "-shared", f"{symbol}.o", "-o", f"{symbol}.so"]]:
            self._run(command)
        lacking = lacking_instructions(self.steps.folder / parts[0], self.processor.features)
        for part in parts:
            (self.steps.folder / part).unlink()
        return Guarded.of(symbol, plan, lacking)

    def _user_command(self, stem: str, work: Contraction, names: Mapping[str, str]) -> list[str]:
        """Writes the source that it compiles."""
        lines = [f"#define {name} {value}" for name, value in case_macros(work).items()]
        lines += [f"#pragma redefine_extname {old} {new}" for old, new in names.items()]
        # The guarded calls look the entry point up by its name.
        lines += ["#pragma GCC visibility push(protected)", f"#include <{HEADER}>"]
        lines += ["#pragma GCC visibility pop", f'#include "{COPY}/{self.kernel.main}"', PROBES]
        file = f"{stem}.user.c"
        (self.steps.folder / file).write_text("\n".join(lines), "utf-8", "surrogateescape")
        flags = [x.replace("-linux-none", "-linux-musl") for x in compile_flags(self.family)]
        flags = [x for x in flags if x not in ("-ffreestanding", "-Wextra")]
        features = sorted(self.processor.features)
        flags += [
            x for name in features for x in ("-Xclang", "-target-feature", "-Xclang", f"+{name}")
        ]
        given = self.kernel.flags_from(COPY)
        return [
            "cc",
            *flags,
            *_HOSTED,
            *_STACK,
            "-Iinclude",
            *given,
            "-c",
            file,
            "-o",
            f"{stem}.user.o",
        ]

    def _run(self, command: Sequence[str]) -> None:
        finished = self.steps.attempt([zig(), *command], zig_environment(self.zig_cache))
        if finished.returncode:
            raise RowError("compile-error", self._diagnostics(finished.stderr))

    def _diagnostics(self, output: str) -> str:
        """clang's lines from its first error on, naming the user's files and not their copies."""
        root = "" if self.kernel.root == "." else f"{self.kernel.root}/"
        text = re.sub(rf"(?<![\w/])(\./)?{COPY}/", lambda _: root, output)
        lines = [
            x for x in text.splitlines() if not re.match(r"In file included from \w+\.user", x)
        ]
        first = next((index for index, line in enumerate(lines) if "error" in line), 0)
        return "\n".join(lines[first:][:_MAX_DIAGNOSTIC_LINES])
