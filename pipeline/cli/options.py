"""The options that several commands share."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from ..toolchain.settings import Settings
from ..workloads import WORKLOADS
from ..workloads.cases import escape_file
from ..workloads.imported import escape

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)


def _file(_context: click.Context, _option: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _op_or_file(
    context: click.Context, option: click.Parameter, typed: str
) -> list[CompletionItem]:
    ops = [name for name in WORKLOADS if name.startswith(typed)]
    files = [path.name for path in Path().iterdir() if path.name.startswith(typed)]
    return [*map(CompletionItem, ops + files)] if ops else _file(context, option, typed)


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def one_text(_context: object, _option: object, words: Sequence[str]) -> str | None:
    return " ".join(map(escape_file, words)) if words else None


def _pairs(_context: object, _option: object, pairs: Sequence[str]) -> dict[str, str]:
    config: dict[str, str] = {}
    for name, has_value, value in (pair.partition("=") for pair in pairs):
        if not has_value or name in config:
            raise click.BadParameter(f"give {name!r} once, as NAME=VALUE or NAME=ONE,OTHER")
        config[name] = value
    return config


def _into_the_case(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options of a file are parameters of its case, so that the case can be tracked."""

    @functools.wraps(command)
    def with_parameters(**options: Any) -> Any:
        words = []
        for name in ("function", "inputs", "expected", "parameters", "static", "tolerance"):
            if isinstance(value := options.pop(name), tuple):
                words += [f"{name}=[{','.join(map(escape, value))}]"] * bool(value)
            elif value:
                words.append(f"{name}={escape(str(value))}")
        if words and not options["cases"]:
            raise click.UsageError(f"{words[0].partition('=')[0]} is for a file, and none is named")
        cases = options["cases"] and " ".join([options["cases"], *words])
        return command(**{**options, "cases": cases})

    return with_parameters


file_options = _together(
    click.option("--function", help="Of an MLIR file. Default: main, or its only one."),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="8x4|A.npy|8x4=@A.bin|3|_",
        help="For each argument of a file: its sizes, its values, or _. Default: generated.",
    ),
    click.option(
        "--expected",
        multiple=True,
        metavar="C.npy|8x4=@C.bin",
        help="For each result of a file. Default: computed by NumPy.",
    ),
    click.option(
        "--parameters",
        multiple=True,
        metavar="SCOPE=FILE.irpa",
        help="A file's named parameters, as .irpa, .safetensors or .gguf. Default: generated.",
    ),
    click.option("--static", is_flag=True, help="Compile a dynamic file for the sizes given."),
    click.option(
        "--tolerance", metavar="T", help="Relative, for a file or a model. Default: derived."
    ),
    _into_the_case,
)
matrix_option = click.option("--matrix", type=PATH, help="Another tracked matrix.")
_IREE_DIR_HELP = "Use the compiler and runtime tools of this IREE build."
_iree_dir_option = click.option("--iree-dir", type=PATH, help=_IREE_DIR_HELP)
_iree_dirs_option = click.option(
    "--iree-dir",
    shell_complete=_file,
    multiple=True,
    metavar="[NAME=]DIR",
    help=f"{_IREE_DIR_HELP} Several with names run side by side.",
)
_npu_options = _together(
    click.option(
        "--peano-dir",
        type=PATH,
        envvar="PEANO_INSTALL_DIR",
        help="For npu1 and npu4: the llvm-aie folder. Default: $PEANO_INSTALL_DIR.",
    ),
    click.option("--vitis-dir", type=PATH, help="For npu1 and npu4: Vitis, which has Chess."),
)
toolchain_options = _together(_iree_dir_option, _npu_options)
config_options = _together(
    click.option(
        "--config",
        multiple=True,
        callback=_pairs,
        metavar="NAME=VALUE",
        help="A target option such as cpu=generic. With commas, its values run side by side.",
    ),
    click.option(
        "--compile-flag",
        "compile_flags",
        multiple=True,
        metavar="FLAG",
        help="An extra flag for iree-compile. Repeatable.",
    ),
)
case_options = _together(
    click.argument("cases", nargs=-1, callback=one_text, shell_complete=_op_or_file),
    file_options,
    click.option("--suite", multiple=True, metavar="NAME,...", help="Suites of the matrix."),
    click.option("-k", "keyword", default="", help="Only cases whose id holds all these words."),
    matrix_option,
)
selection_options = _together(
    case_options,
    click.option("--target", multiple=True, metavar="T,...", help="Default: the suite's, or cpu."),
    click.option(
        "--ukernels",
        multiple=True,
        metavar="V,...",
        help="off, builtin, custom or on. Default: all.",
    ),
    click.option(
        "--kernel",
        "kernels",
        shell_complete=_file,
        multiple=True,
        metavar="NAME=FILE.c",
        help="Your C kernel as a variant, with any flags as in 'mine=my.c -DSTEP=4'. Repeatable.",
    ),
    click.option(
        "--runtime",
        multiple=True,
        metavar="R,...",
        help="prebuilt, streamed, or both side by side. Default: the target's.",
    ),
    config_options,
    click.option(
        "--flag-set",
        "flag_sets",
        multiple=True,
        metavar="'FLAG...'",
        help="Flags for iree-compile, or '' for none. Repeat it to run the sets side by side.",
    ),
    click.option("--shard", metavar="I/N", help="Only this share of the cases, as in 2/4."),
)
_threads_option = click.option("--threads", type=int, help="Default: the cores of one NUMA node.")
_thread_counts_option = click.option(
    "--threads",
    metavar="N,...",
    help="Several run side by side. Default: the cores of one NUMA node.",
)
_cache_option = click.option(
    "--cache-dir", type=PATH, help="Default: $UKBENCH_CACHE_DIR, or the user's cache."
)
machine_options = _together(_threads_option, _cache_option)
_building_options = _together(
    _cache_option,
    click.option(
        "--timeout",
        default=Settings.timeout,
        show_default=True,
        help="Seconds that one compile or one call may take; large graphs get a multiple.",
    ),
    _npu_options,
    click.option("--rebuild", is_flag=True, help="Compile even what the cache holds."),
    click.option(
        "--tuning/--no-tuning", default=True, help="Use what `tune` stored on this machine."
    ),
)
building_options = _together(_iree_dir_option, _threads_option, _building_options)
running_options = _together(_iree_dirs_option, _thread_counts_option, _building_options)
