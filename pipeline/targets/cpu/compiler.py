"""Compiles MLIR for the CPU, through the cache, and records what the binary holds."""

import hashlib
import shutil
import time
import uuid
from functools import cache, partial
from pathlib import Path

import msgspec

from ...assets import MLIR, PACKAGE, UKERNELS
from ...cache import digest_file, digest_files
from ...context import Context
from ...errors import RowError, UsageError
from ...libraries import installed_version
from ...parameters import Values
from ...results import Build
from ...sources import Source, ask_mlir
from ..base import BINARY_FILE, REBUILT_BINARY, SOURCE_FILE, STREAMED, Artifact
from ..steps import BuildSteps
from ..user_flags import anchor_paths, dump_folders
from .evidence import count_dispatches, replays_commands, ukernel_kind, ukernels_in
from .families import choose_family
from .kernels import build_kernels
from .planning import plan_kernel
from .processor import Processor, resolve_processor

_LOWERED_FILE = "lowered.mlir"
_ARTIFACT_FILE = "artifact.json"
_DUMPS = ".evidence"
_STATISTICS = ".statistics.json"
_RECORD_AT_EACH_CALL = ("--iree-hal-memoization=false", "--iree-hal-indirect-command-buffers=false")


def device_flags(cpu: str) -> list[str]:
    return [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-cpu={cpu}",
    ]


def compile_for_cpu(
    source: Source, variant: str, runtime: str, config: Values, folder: Path, context: Context
) -> Artifact:
    extra_flags, named_files = anchor_paths(config["flags"])
    flags = [
        *device_flags(config["cpu"]),
        f"--iree-opt-data-tiling={str(config['data_tiling']).lower()}",
        f"--iree-llvmcpu-enable-ukernels={'all' if variant == 'builtin' else 'none'}",
        *(_RECORD_AT_EACH_CALL if runtime == STREAMED else ()),
        *extra_flags,
    ]
    inputs: list[object] = [
        hashlib.sha256(source.content).hexdigest(),
        [variant, flags, named_files, context.toolchain.fingerprint, _own_code()],
    ]
    if source.links_files:
        # The module links files of its own, which may have changed since any earlier build.
        inputs.append(uuid.uuid4().hex)
        places = [".", *([source.path.absolute().parent] if source.path else []), Path.cwd()]
        flags += [f"--iree-hal-executable-object-search-path={place}" for place in places]

    def start() -> BuildSteps:
        for name, content in {**source.objects, SOURCE_FILE: source.content}.items():
            (folder / name).write_bytes(content)
        return BuildSteps(folder, context)

    try:
        processor = resolve_processor([*device_flags(config["cpu"]), *extra_flags], context)
    except RowError as error:
        steps = start()
        steps.log(f"{error}\n")
        steps.record(["iree-compile", SOURCE_FILE, *flags, "-o", REBUILT_BINARY])
        raise
    inputs.append(processor.record())
    if variant == "custom":
        inputs += [config["family"], len(context.cpus), installed_version("ziglang")]

    def build() -> None:
        began, steps = time.perf_counter(), start()
        module, note = SOURCE_FILE, ""
        if variant == "custom":
            module, note = _lower(source, config["family"], processor, steps, context)
        used, code_bytes, dispatches = _run_compiler(module, flags, steps, context)
        replays = replays_commands((folder / BINARY_FILE).read_bytes())
        if replays is False and runtime != STREAMED:
            note = "; ".join(filter(None, [note, "IREE records its commands at each call"]))
        record = Build(
            flags=flags,
            device=processor.record(),
            binary_sha256=digest_file(folder / BINARY_FILE),
            code_bytes=code_bytes,
            dispatches=dispatches,
            replays_commands=replays,
            compile_s=round(time.perf_counter() - began, 3),
        )
        built = Artifact(
            build=record, ukernels_used=used, ukernel_kind=ukernel_kind(used), note=note
        )
        (folder / _ARTIFACT_FILE).write_bytes(msgspec.json.encode(built))

    cached = context.cache.fill(folder, inputs, build)
    artifact = msgspec.json.decode((folder / _ARTIFACT_FILE).read_bytes(), type=Artifact)
    return msgspec.structs.replace(
        artifact, build=msgspec.structs.replace(artifact.build, cached=cached)
    )


def _lower(
    source: Source, family_name: str, processor: Processor, steps: BuildSteps, context: Context
) -> tuple[str, str]:
    """Rewrite the module and build its kernels. Returns the file to compile, and a note."""
    family = choose_family(processor.architecture, processor.features, family_name)
    choose = partial(plan_kernel, family=family, threads=len(context.cpus))
    # Generic form is the syntax that other releases are most likely to share with ours.
    generic_form = not context.toolchain.is_bundled
    try:
        text, plans, left = ask_mlir(
            context, "rewrite:rewrite", source.content, choose, generic_form
        )
    except (RowError, UsageError) as error:
        steps.log(f"{error}\n")
        steps.record(["ukbench", "compile", SOURCE_FILE, "--ukernels=custom", "-o", REBUILT_BINARY])
        status = error.status if isinstance(error, RowError) else "compile-error"
        raise RowError(status, f"the ukernel rewrite failed: {error}") from None
    note = f"left to IREE: {'; '.join(left)}" if left else ""
    if not plans:
        return SOURCE_FILE, note or "left to IREE: the module has no contraction, attention or task"
    (steps.folder / _LOWERED_FILE).write_text(text, encoding="utf-8")
    build_kernels(plans, steps)
    return _LOWERED_FILE, note


def _run_compiler(
    module: str, flags: list[str], steps: BuildSteps, context: Context
) -> tuple[list[str], int, int | None]:
    """Returns the ukernels in the binary, the size of its executables, and its dispatches."""
    steps.record(["iree-compile", module, *flags, "-o", REBUILT_BINARY])
    dumps = steps.folder / _DUMPS
    dump_flags = [
        f"--iree-hal-dump-executable-{x}-to={_DUMPS}" for x in ("intermediates", "binaries")
    ]
    statistics = steps.folder / _STATISTICS
    if not any("dump-statistics" in flag for flag in flags):
        options = ("format=json", f"file={_STATISTICS}")
        dump_flags += [f"--iree-scheduling-dump-statistics-{option}" for option in options]
    try:
        steps.run([str(context.toolchain.compiler), module, *flags, *dump_flags, "-o", BINARY_FILE])
        if not (steps.folder / BINARY_FILE).is_file():
            raise RowError("compile-error", "iree-compile wrote no binary")
        if dumps.exists():
            for theirs in dump_folders(flags):
                shutil.copytree(dumps, steps.folder / theirs, dirs_exist_ok=True)
        optimised, generated = (
            [path.read_text(errors="replace") for path in dumps.glob(f"*.{stage}.ll")]
            for stage in ("optimized", "codegen")
        )
        code_bytes = sum(path.stat().st_size for path in dumps.glob("*.so"))
        dispatches = count_dispatches(statistics.read_text()) if statistics.exists() else None
        return ukernels_in(optimised, generated), code_bytes, dispatches
    finally:
        statistics.unlink(missing_ok=True)
        shutil.rmtree(dumps, ignore_errors=True)


@cache
def _own_code() -> list[dict[str, str]]:
    """Everything of ours that shapes an artifact."""
    patterns = ("targets/**/*.py", "lowering/*.py", "paging.py", "tensors.py")
    return [
        digest_files(PACKAGE, [path for each in patterns for path in PACKAGE.glob(each)]),
        digest_files(MLIR, MLIR.glob("dispatch/*")),
        digest_files(UKERNELS, UKERNELS.glob("cpu/*")),
    ]
