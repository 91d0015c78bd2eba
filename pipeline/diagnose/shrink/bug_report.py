"""The folder for someone who has IREE's tools, and not ukbench."""

import dataclasses
import os
import shutil
import textwrap
from pathlib import Path

from ...core.kernels import COPY
from ...core.parameters import format_values
from ...results.file import Results
from ...runner.reproducer import SCRIPT, export_data, stock_commands, tool_folders
from ...runner.stages import Checked
from ...targets.artifact import BINARY_FILE, BUILD_SCRIPT, SOURCE_FILE
from ...targets.rewriting import LOWERED_FILE
from ...toolchain.context import Context

FOLDER = "bug-report"
_DATA, _TEXT = Path("data"), "README.md"
_ONLY_OURS = shutil.ignore_patterns(BINARY_FILE, SCRIPT, "*.json", "*.so")
_LONGEST_MODULE_LINES, _LONGEST_OUTPUT_LINES, _COLUMNS = 60, 8, 300
_REPEATS = 200
_HOW = {"wrong": "a wrong result", "compile-error": "a failure to compile", "run-error": "a crash"}


def write_files(row: Checked, results_folder: Path) -> None:
    """Called as the row fails, while its data is still there."""
    if not row.compiled.has_folder:
        return
    folder, signature = results_folder / FOLDER, row.plan.module.signature
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(row.plan.folder, folder, ignore=_ONLY_OURS)
    lines = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', f"sh {BUILD_SCRIPT}"]
    if row.dataset:
        export_data(row.dataset, signature, folder / _DATA)
        for archive in signature.archives.values():
            shutil.copy(archive, folder / _DATA)
        weights = signature.weights and str(_DATA / Path(signature.weights).name)
        calls = stock_commands(row, dataclasses.replace(signature, weights=weights), _DATA)
        lines += (
            [f"for attempt in $(seq {_REPEATS}); do", *calls, "done"]
            if row.is_intermittent
            else calls
        )
    (folder / SCRIPT).write_text("\n".join([*lines, ""]), "utf-8", "surrogateescape")
    (folder / SCRIPT).chmod(0o755)


def try_script(folder: Path, context: Context) -> tuple[bool, str]:
    """Whether the script fails, and the end of what it prints. It runs in a copy."""
    copy = shutil.copytree(folder, folder.with_name(f".{FOLDER}"))
    path = os.pathsep.join([*tool_folders(context.toolchain), os.environ["PATH"]])
    environment = {**context.toolchain.linker_environment, "PATH": path}
    try:
        finished = context.processes.run(
            ["sh", SCRIPT], context.settings.timeout, cwd=copy, environment=environment
        )
    finally:
        shutil.rmtree(copy)
    lines = [
        x[:_COLUMNS] for x in f"{finished.stdout}\n{finished.stderr}".splitlines() if x.strip()
    ]
    ending = [f"(stopped after {context.settings.timeout:g} s)"] * (finished.returncode is None)
    return finished.returncode != 0, "\n".join([*lines[:_LONGEST_OUTPUT_LINES], *ending])


def _block(text: str) -> str:
    """Indented, so that no text in it can end it."""
    return textwrap.indent(text.strip("\n"), "    ", lambda _: True)


def write_text(folder: Path, results: Results, shown: tuple[bool, str] | None) -> None:
    """`shown` is what `try_script` gave, if it ran."""
    (row,) = results.rows
    module = (folder / SOURCE_FILE).read_text(encoding="utf-8", errors="replace")
    is_short = module.count("\n") <= _LONGEST_MODULE_LINES and len(module) < 100 * _COLUMNS
    has_kernel = (folder / LOWERED_FILE).exists()
    sources = COPY if (folder / COPY).is_dir() else "ukernels"
    facts = {
        "case": row.case,
        "variant": f"{row.variant} {format_values(row.config)}",
        "flags": " ".join(row.build.flags) if row.build else f"in {BUILD_SCRIPT}",
        **{name: x for name, x in results.tools.items() if name.startswith(("iree", "zig"))},
        "runtime": results.runtime["id"],
        "machine": f"{results.machine['cpu']} ({results.machine['architecture']})",
        "threads": row.threads,
        "reference": row.reference if row.checks else "none",
    }
    parts = [
        f"# {_HOW.get(row.status, 'a hang').capitalize()} on {row.target}",
        _block(row.message),
        "## To reproduce",
        _block(f"sh {SCRIPT}"),
        "It needs `iree-compile` and `iree-run-module` on the PATH."
        + f" `{LOWERED_FILE}` calls a kernel in C, from `{sources}/`. After an edit there, "
        "the script builds it again with `python-zig`, which is clang from `pip install ziglang`."
        * has_kernel,
        *_what_it_shows(shown),
        *[f"`{_DATA}/` has the inputs and the expected results, as raw bytes."]
        * (folder / _DATA).is_dir(),
        "## The module",
        _block(module) if is_short else f"It is `{SOURCE_FILE}`.",
        "## Versions",
        _block("\n".join(f"{name}: {value}".rstrip() for name, value in facts.items())),
    ]
    (folder / _TEXT).write_text("\n\n".join(parts) + "\n", encoding="utf-8", errors="replace")


def _what_it_shows(shown: tuple[bool, str] | None) -> list[str]:
    if shown is None:
        return ["The script has not been tried."]
    if shown[0]:
        return ["The script fails here with:", _block(shown[1])]
    return [
        "The script passes here. `iree-run-module` sees no access outside a buffer, takes one "
        "threshold for a whole result, and cannot compare every type."
    ]
