"""The command line: options in, one call of the API, text and an exit status out."""

import itertools
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from . import api
from .aftermath import Aftermath
from .cases import parse_case
from .coverage import coverage_table
from .datasets import create_dataset
from .doctor import diagnose
from .errors import RowError, UsageError
from .gate.command import compare
from .history.commands import history
from .memory import require_memory
from .parameters import spell_values
from .reporting import INTERRUPTED, progress, report_run
from .reports.command import report
from .reproducer import export_data
from .results import FAILURES, FILE_NAME, load_results
from .settings import Settings
from .targets import find_target
from .tracking.matrix import load_matrix
from .tracking.selection import split_list
from .upstream.results_file import write_upstream_results
from .workloads.base import FILLS, Fill

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_PATH = click.Path(path_type=Path)
_PRESET = click.core.ParameterSource.DEFAULT_MAP


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _one_text(_context: object, _option: object, words: Sequence[str]) -> str | None:
    return " ".join(words) if words else None


def _pairs(_context: object, _option: object, pairs: Sequence[str]) -> dict[str, str]:
    config: dict[str, str] = {}
    for name, has_value, value in (pair.partition("=") for pair in pairs):
        if not has_value or name in config:
            hint = ", or for both as form=fused,decomposed" if name == "form" else ""
            raise click.BadParameter(f"give {name!r} once, as NAME=VALUE{hint}")
        config[name] = value
    return config


_cases = click.argument("cases", nargs=-1, callback=_one_text)
_matrix = click.option("--matrix", type=_PATH, help="Another tracked matrix.")
_toolchain = _together(
    click.option(
        "--iree-dir", type=_PATH, help="Use the compiler and runtime tools of this IREE build."
    ),
    click.option(
        "--peano-dir",
        type=_PATH,
        envvar="PEANO_INSTALL_DIR",
        help="For npu1 and npu4: the llvm-aie folder. Default: $PEANO_INSTALL_DIR.",
    ),
    click.option("--vitis-dir", type=_PATH, help="For npu1 and npu4: Vitis, which has Chess."),
)
_config = _together(
    click.option(
        "--config",
        multiple=True,
        callback=_pairs,
        metavar="NAME=VALUE",
        help="A target option such as cpu=generic, or form=fused,decomposed. Repeatable.",
    ),
    click.option(
        "--compile-flag",
        "compile_flags",
        multiple=True,
        metavar="FLAG",
        help="An extra flag for iree-compile. Repeatable.",
    ),
)
_selection = _together(
    _cases,
    click.option("--suite", multiple=True, metavar="NAME,...", help="Suites of the matrix."),
    click.option("-k", "keyword", default="", help="Only cases whose id holds all these words."),
    _matrix,
    click.option("--target", multiple=True, metavar="T,...", help="Default: the suite's, or cpu."),
    click.option(
        "--ukernels",
        multiple=True,
        metavar="V,...",
        help="off, builtin, custom or on. Default: all.",
    ),
    click.option(
        "--runtime",
        multiple=True,
        metavar="R,...",
        help="prebuilt, streamed, or both side by side. Default: the target's.",
    ),
    _config,
    click.option("--shard", metavar="I/N", help="Only this share of the cases, as in 2/4."),
)
_building = _together(
    click.option("--threads", type=int, help="Default: the cores of one NUMA node."),
    click.option(
        "--timeout",
        default=Settings.timeout,
        show_default=True,
        help="Seconds that one compile or one call may take; large graphs get a multiple.",
    ),
    _toolchain,
    click.option(
        "--cache-dir", type=_PATH, help="Default: $UKBENCH_CACHE_DIR, or the user's cache."
    ),
    click.option("--rebuild", is_flag=True, help="Compile even what the cache holds."),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ukbench", prog_name="ukbench")
def cli() -> None:
    """Compile workloads with and without ukernels, check them, and time them on IREE."""


@cli.command()
@_selection
@click.option("--baselines", is_flag=True, help="Also run NumPy and, if installed, PyTorch.")
@click.option("--check-only", is_flag=True, help="Compile and check, but do not time.")
@click.option("--compile-only", is_flag=True, help="Compile, but do not run.")
@click.option("--mlir", type=_PATH, help="Run one case with this module in place of its own.")
@click.option("--out", type=_PATH, help="Default: a new folder in ukbench-results/.")
@click.option("--require-targets", is_flag=True, help="Exit 2 if any row is unavailable.")
@click.option(
    "--optional-targets", default="", metavar="T,...", help="Exempt from --require-targets."
)
@click.option("--phases", is_flag=True, help="Also show the phases of each host total.")
@click.option("--budget", default=Settings.budget, show_default=True, help="Seconds to time a row.")
@click.option(
    "--loads", type=int, help="Independent loads of a row, budget allowing. Default: about 12."
)
@click.option("--warmup", type=int, help="Untimed calls in each load. Default: from the budget.")
@click.option("--loops", type=int, help="Timed calls in each load. Default: from the budget.")
@click.option("--check-runs", type=int, help="Checked calls before timing. Default: up to 10.")
@click.option("--seed", default=Settings.seed, show_default=True, help="For the inputs.")
@click.option("--resume", is_flag=True, help="Finish the run in --out, or else the newest.")
@click.option("--base", type=_PATH, help="Then compare with these results, as `compare` does.")
@click.option("--history", type=_PATH, help="Then add the run to this history.")
@click.option("--reports/--no-reports", help="Then write report.html, .md, .csv and .xml (JUnit).")
@_building
def run(require_targets: bool, optional_targets: str, phases: bool, **options: Any) -> int:
    """Compile, check and time CASES, or else the default suite.

    \b
    ukbench run --suite smoke
    ukbench run matmul M=512 N=512 K=4096 dtype=bf16 --baselines
    ukbench run attention B=1 H=12 Sq=512 Sk=512 D=64 causal=true
    ukbench run bgemm case=Case1 --runtime prebuilt,streamed
    ukbench run matmul M=512 N=512 K=4096 dtype=bf16 --target cpu,npu1-sim,npu4-sim
    """
    if options["cases"] and click.get_current_context().get_parameter_source("suite") == _PRESET:
        options["suite"] = ()
    optional = [find_target(name).name for name in split_list(optional_targets)]
    aftermath = Aftermath(options.pop("base"), options.pop("history"), options.pop("reports"))
    aftermath.require_inputs(options["out"])
    action = partial(api.run, progress=progress, **options)
    return report_run(action, require_targets, phases, optional, aftermath.finish)


@cli.command()
@click.argument("folders", nargs=-1, required=True, type=_PATH)
@click.option("-o", "--out", type=_PATH, required=True, help="The folder to write.")
def merge(folders: Sequence[Path], out: Path) -> int:
    """Join the results FOLDERS of a run's shards. Exits 2 if a shard is missing or unfinished."""
    results = api.merge(folders, out, progress=progress)
    click.echo(f"wrote {len(results.rows)} rows to {out / FILE_NAME}")
    return 0 if results.complete else 2


for _command in (compare, history, report):
    cli.add_command(_command)


@cli.command("list")
@_selection
@click.option("--suites", "list_suites", is_flag=True, help="List the matrix's suites instead.")
@click.option("--rows", "list_rows", is_flag=True, help="Add each target, variant and config.")
@click.option("--coverage", is_flag=True, help="Show each op on each target and runtime instead.")
def list_command(list_suites: bool, list_rows: bool, coverage: bool, **selection: Any) -> None:
    """Print the canonical ids of CASES, or else of the default suite."""
    if coverage:
        click.echo(coverage_table())
        return
    if list_suites:
        matrix = load_matrix(selection["matrix"])
        for name, suite in matrix.suites.items():
            count = len({case for each in matrix.with_included(name) for case in each.cases})
            click.echo(f"{name:<12} {count:>4} cases  {suite.description}".rstrip())
        return
    for case, jobs in itertools.groupby(api.list_jobs(**selection), lambda job: job.case):
        click.echo(case.id)
        for job in jobs if list_rows else ():
            words = (job.target, job.variant, job.named_runtime, spell_values(job.config))
            click.echo(f"  {' '.join(filter(None, words))}")


@cli.command()
@click.argument("cases", nargs=-1, required=True, callback=_one_text)
@click.option("--suite", default="default", show_default=True, help="Created if it is new.")
@_matrix
def add(cases: str, suite: str, matrix: Path | None) -> None:
    """Track CASES in the matrix, keeping its comments.

    \b
    ukbench add matmul M=1024 N=1024 K=1024 dtype=bf16
    """
    addition = api.add_cases(cases, suite=suite, matrix=matrix)
    where = f"{'new ' * addition.is_new_suite}suite {addition.suite} of {addition.path}"
    for case in addition.added:
        targets = "" if addition.targets == ("cpu",) else f", for {', '.join(addition.targets)}"
        click.echo(f"added {case} to {where}{targets}")
    for case in addition.already_tracked:
        click.echo(f"{case} is already in {where}")


@cli.command("compile")
@click.argument("file", type=_PATH)
@click.option("-o", "--output", type=_PATH, required=True, help="The .vmfb to write.")
@click.option("--target", default="cpu", show_default=True)
@click.option("--ukernels", default="on", show_default=True, help="off, builtin, custom or on.")
@click.option("--runtime", help="prebuilt or streamed. Default: the target's.")
@_config
@_building
def compile_command(**options: Any) -> None:
    """Compile an MLIR FILE into a module that stock iree-run-module runs."""
    artifact = api.compile_mlir(progress=progress, **options)
    click.echo(
        f"wrote {options['output']}; ukernels: {', '.join(artifact.ukernels_used) or 'none'}"
    )
    if artifact.note:
        click.echo(artifact.note)


@cli.command()
@click.argument("case", nargs=-1, required=True, callback=_one_text)
@click.option("-o", "--output", type=_PATH, required=True, help="The folder to write.")
@click.option("--fill", type=click.Choice(FILLS), default="real", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=Settings.seed, show_default=True)
def data(case: str, output: Path, fill: Fill, seed: int) -> None:
    """Write a CASE's inputs and expected results as raw files, for IREE's own tools."""
    workload = parse_case(case).workload
    if fill not in workload.fills:
        raise UsageError(f"{workload.name} has no {fill} data, only {' and '.join(workload.fills)}")
    require_memory(workload)
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        export_data(create_dataset(workload, fill, seed, Path(scratch)), workload.signature, output)
    click.echo(f"wrote {output}")


@cli.command()
@click.argument("results", type=_PATH)
@click.option("-o", "--output", type=_PATH, required=True, help="The file to write.")
@click.option(
    "--format",
    type=click.Choice(["iree-amd-aie"]),
    required=True,
    expose_value=False,
    help="iree-amd-aie: the times measured on npu1 or npu4, for its performance_publish.py.",
)
def export(results: Path, output: Path) -> None:
    """Write a RESULTS folder in another project's format."""
    loaded = load_results(results)
    if output.resolve() in (results.resolve(), Path(loaded.folder or "", FILE_NAME).resolve()):
        raise UsageError(f"the output would overwrite the results, {output}")
    count = write_upstream_results(loaded, output)
    click.echo(f"wrote {count} test{'s' * (count > 1)} to {output}")


@cli.command()
@_toolchain
def doctor(**folders: Any) -> int:
    """Show the tools and devices found, and try each target."""
    return 0 if diagnose(Settings(check_only=True, **folders), click.echo) else 1


def main(
    arguments: Sequence[str] | None = None, defaults: dict[str, Any] | None = None
) -> NoReturn:
    """`defaults` holds other default options for each command, as click's default_map does."""
    run_command(cli, "ukbench", arguments, defaults)


def run_command(
    command: click.Command,
    name: str,
    arguments: Sequence[str] | None,
    defaults: dict[str, Any] | None,
) -> NoReturn:
    # A CI runner cancels a job with SIGTERM, which should keep its rows as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        status = command.main(arguments, name, standalone_mode=False, default_map=defaults)
        sys.exit(status or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED)
    except RowError as error:
        progress(f"ukbench: {error.status}: {error}")
        sys.exit(1 if error.status in FAILURES else 2)
    except UsageError as error:
        progress(f"ukbench: {error}")
        sys.exit(2)
    except OSError as error:
        progress(f"ukbench: {f'{error.filename}: {error.strerror}' if error.filename else error}")
        sys.exit(2)
