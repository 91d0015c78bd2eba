"""Writes the script that repeats a row with IREE's own tools."""

import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.parameters import format_value
from ..core.tensors import Signature, TensorType
from ..executors.constants import write_constants
from ..executors.tools import call_flags, checked_calls, output_flags, write_poison
from ..importing.kept import keep
from ..importing.opened import UserProgram
from ..process.locks import hold_host
from ..targets.artifact import BINARY_FILE, BUILD_SCRIPT, REBUILT_BINARY
from ..toolchain.iree import Toolchain
from ..verify.checking import Checker, widest_range
from ..verify.datasets import Dataset, write_tensor
from .stages import Checked, RowPlan, Timed

SCRIPT = "reproduce.sh"
# Data above this size is kept only for a row that failed; the script regenerates the rest.
_MAX_KEPT_BYTES = 4 << 20


def data_folder(fill: str, seed: int) -> Path:
    """Where a row's data is kept, relative to the row's folder."""
    return Path("..", f"data-{fill}-{seed}")


def export_data(dataset: Dataset, signature: Signature, folder: Path) -> None:
    """Write the inputs, the poison and the expected results as IREE's tools read them."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(len(signature.inputs)):
        shutil.copy(dataset.input_file(index), folder)
    write_constants(signature, folder)
    write_poison(Checker(dataset, len(signature.results)), signature, folder)
    for index, tensor in enumerate(signature.results):
        with np.errstate(over="ignore"):
            rounded = dataset.expected(index).values.astype(tensor.numpy)
        write_tensor(folder / f"expected{index}.bin", rounded)


def tool_folders(toolchain: Toolchain) -> list[str]:
    folders = (toolchain.compiler.parent, toolchain.runtime_folder, sysconfig.get_path("scripts"))
    return [*dict.fromkeys(map(str, folders))]


def write_reproducers(group: Sequence[Timed]) -> None:
    with hold_host(group[0].checked.plan.context.report):
        for row in group:
            write_reproducer(row.checked)


def write_reproducer(row: Checked) -> None:
    if not row.compiled.has_folder:
        return
    plan = row.plan
    toolchain = plan.context.toolchain
    lines = [
        "#!/bin/sh",
        f"# {plan.job.case}: {plan.job.target}, {plan.job.variant}",
        "# Set IREE_BIN to the folder of another iree-compile, to try that build.",
        "set -e",
        'if [ -n "$IREE_BIN" ]; then',
        '  ls "$IREE_BIN/iree-compile" > /dev/null',
        '  IREE_BIN=$(realpath "$IREE_BIN")',
        "fi",
        'cd "$(dirname "$0")"',
        f'PATH="${{IREE_BIN:+$IREE_BIN:}}"{shlex.quote(":".join(tool_folders(toolchain)))}":$PATH"',
        *(
            f'[ -n "$IREE_BIN" ] || export {name}={shlex.quote(value)}'
            for name, value in toolchain.linker_environment.items()
        ),
        "if command -v iree-compile > /dev/null; then",
        f"  sh {BUILD_SCRIPT}",
        "else",
        f"  echo 'There is no iree-compile here, so this runs {BINARY_FILE} as it was built.' >&2",
        f"  cp {BINARY_FILE} {REBUILT_BINARY}",
        "fi",
    ]
    if row.dataset is not None:
        lines += _run_lines(row, row.dataset)
    if row.failure and row.compiled.artifact and row.compiled.artifact.checked == "final-ir":
        lines += [
            "# The above ran the kernels' source. Only ukbench runs their final IR.",
            _rerun(plan),
        ]
    script = plan.folder / SCRIPT
    script.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="surrogateescape")
    script.chmod(0o755)


def _rerun(plan: RowPlan) -> str:
    job = plan.job
    words = ["ukbench", "run", job.case.id, f"--target={job.target}", f"--ukernels={job.variant}"]
    values = (
        (x, " ".join(y) if isinstance(y, list) else format_value(y)) for x, y in job.config.items()
    )
    words += [f"--config={name}={value}" for name, value in values]
    return shlex.join(
        [*words, f"--seed={plan.context.settings.seed}", "--check-only", "--out=rerun"]
    )


def _run_lines(row: Checked, dataset: Dataset) -> list[str]:
    plan = row.plan
    signature, runner = plan.module.signature, plan.target.runner
    data, is_imported = (
        data_folder(dataset.fill, dataset.seed),
        isinstance(plan.workload, UserProgram),
    )
    if is_imported or row.failure or signature.nbytes <= _MAX_KEPT_BYTES:
        export_data(dataset, signature, plan.folder / data)
    if is_imported:
        signature = keep(dataset, signature, (plan.folder / data).resolve())
    regenerate = ["ukbench", "data", plan.job.case.id, f"--fill={dataset.fill}"]
    regenerate += [f"--seed={dataset.seed}", "-o", str(data)]
    call = call_flags(signature, data, signature.repeatable_function)
    # Rows share the folder, and one that allocates its results leaves no poison in it.
    ensure_data = f"[ -f {call[-1].partition('@')[2]} ] || {shlex.join(regenerate)}"
    lines = [ensure_data] * (not is_imported)
    recheck = _writing_outputs(row, signature, data)
    recheck.append(shlex.join([sys.executable, "-m", "ukbench.importing.recheck", str(data)]))
    if not _tool_checks(signature):
        lines += recheck
    else:
        if is_imported:
            # The tool's one threshold may be far wider than most elements' own bounds.
            has_ukbench = shlex.join([sys.executable, "-c", "import ukbench"])
            lines += [f"if {has_ukbench} 2> /dev/null; then", *recheck, "fi"]
        lines += stock_commands(row, signature, data)
    if timed := runner.benchmark_flags(plan.job.config, plan.context):
        lines.append(f"chrt --batch 0 {_command('iree-benchmark-module', *timed, *call)}")
    return lines


def stock_commands(row: Checked, signature: Signature, data: Path) -> list[str]:
    """They check the results if IREE's tool can, and otherwise only write them."""
    if row.dataset is None or not _tool_checks(signature):
        return _writing_outputs(row, signature, data)
    return [_run_module(row, *call_flags(signature, data), *_expect(signature, row.dataset, data))]


def _writing_outputs(row: Checked, signature: Signature, data: Path) -> list[str]:
    calls = checked_calls(signature).items()
    return [_run_module(row, *call_flags(signature, data, x), *output_flags(y)) for x, y in calls]


def _run_module(row: Checked, *flags: str) -> str:
    plan, artifact = row.plan, row.compiled.artifact
    device = plan.target.runner.run_flags(plan.job.config, plan.context)
    device += artifact.build.runtime_flags if artifact else []
    return _command("iree-run-module", f"--module={REBUILT_BINARY}", *device, *flags)


def _tool_checks(signature: Signature) -> bool:
    return not signature.labels and all(map(_tool_compares, signature.results))


def _tool_compares(tensor: TensorType) -> bool:
    element = tensor.element
    # A module may return an unsigned type as a signless one, which the tool takes for a mismatch.
    is_plain = element.kind in ("signed", "bool") and not element.is_packed
    return tensor.size > 0 and (is_plain or (element.is_float and element.bits > 8))


def _expect(signature: Signature, dataset: Dataset, data: Path) -> list[str]:
    expect = ["--expected_rtol=0"]
    # The tool takes one threshold for a type, so it gets the widest of our ranges.
    thresholds: dict[str, float] = {}
    for index, tensor in enumerate(signature.results):
        expect.append(f"--expected_output={tensor.shape_and_dtype}=@{data}/expected{index}.bin")
        if not tensor.element.is_integer:
            widest = widest_range(dataset.expected(index), tensor.numpy)
            thresholds[tensor.dtype] = max(widest, thresholds.get(tensor.dtype, 0))
    return expect + [f"--expected_{dtype}_threshold={x:.9g}" for dtype, x in thresholds.items()]


def _command(*words: str) -> str:
    return " \\\n  ".join(map(shlex.quote, words))
