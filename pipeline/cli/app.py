"""The command line: options in, one call of the API, text and an exit status out."""

import itertools
import signal
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from .. import api
from ..core.errors import RowError, UsageError
from ..core.parameters import format_values
from ..interop.amd_aie.results_file import write_upstream_results
from ..interop.superbench import write_superbench_results
from ..matrix.selection import split_list
from ..matrix.tracked import load_matrix
from ..reports.terminal.coverage import coverage_table
from ..results.file import RESULTS_FILE, load_results
from ..results.formatting import describe_rewrite
from ..results.rows import FAILURES
from ..runner.reproducer import export_data
from ..targets import HOST, find_target
from ..toolchain.settings import CACHES, Settings
from ..verify.datasets import create_dataset
from ..workloads.base import FILLS, Fill
from ..workloads.cases import parse_case
from ..workloads.memory import require_memory
from .commands.bundle import bundle
from .commands.compare import compare
from .commands.doctor import diagnose
from .commands.history import history
from .commands.report import report
from .commands.roofline import roofline
from .commands.tune import tune
from .follow_up import Aftermath
from .options import (
    PATH,
    building_options,
    config_options,
    file_options,
    matrix_option,
    one_text,
    selection_options,
    toolchain_options,
)
from .printing import INTERRUPTED, progress, report_run

_PRESET = click.core.ParameterSource.DEFAULT_MAP


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ukbench", prog_name="ukbench")
def cli() -> None:
    """Compile workloads with and without ukernels, check them, and time them on IREE."""


@cli.command()
@selection_options
@click.option(
    "--baselines", is_flag=True, help="Also run NumPy and, if installed, PyTorch and ONNX Runtime."
)
@click.option("--check-only", is_flag=True, help="Compile and check, but do not time.")
@click.option("--compile-only", is_flag=True, help="Compile, but do not run.")
@click.option("--mlir", type=PATH, help="Run one case with this module in place of its own.")
@click.option("--out", type=PATH, help="Default: a new folder in ukbench-results/.")
@click.option("--require-targets", is_flag=True, help="Exit 2 if any row is unavailable.")
@click.option(
    "--optional-targets", default="", metavar="T,...", help="Exempt from --require-targets."
)
@click.option("--phases", is_flag=True, help="Also show the phases of each host total.")
@click.option(
    "--cache",
    type=click.Choice(CACHES, case_sensitive=False),
    help="cold empties the caches before each timed call. Default: warm, and cold on cuda.",
)
@click.option(
    "--roofline/--no-roofline",
    default=True,
    help="Hold each time to the machine's measured limits.",
)
@click.option(
    "--dispatches/--no-dispatches", default=None, help="Time each dispatch. Default: for models."
)
@click.option("--budget", default=Settings.budget, show_default=True, help="Seconds to time a row.")
@click.option(
    "--loads", type=int, help="Independent loads of a row, budget allowing. Default: about 12."
)
@click.option("--warmup", type=int, help="Untimed calls in each load. Default: from the budget.")
@click.option("--loops", type=int, help="Timed calls in each load. Default: from the budget.")
@click.option("--check-runs", type=int, help="Checked calls before timing. Default: up to 10.")
@click.option("--seed", default=Settings.seed, show_default=True, help="For the inputs.")
@click.option("--resume", is_flag=True, help="Finish the run in --out, or else the newest.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the cases over this Dask cluster.")
@click.option("--base", type=PATH, help="Then compare with these results, as `compare` does.")
@click.option("--history", type=PATH, help="Then add the run to this history.")
@click.option("--reports/--no-reports", help="Then write report.html, .md, .csv and .xml (JUnit).")
@building_options
def run(require_targets: bool, optional_targets: str, phases: bool, **options: Any) -> int:
    """Compile, check and time CASES, or else the default suite.

    \b
    ukbench run --suite smoke
    ukbench run matmul M=512 N=512 K=4096 dtype=bf16 --baselines
    ukbench run attention B=1 H=12 Sq=512 Sk=512 D=64 causal=true
    ukbench run bgemm case=Case1 --runtime prebuilt,streamed
    ukbench run matmul M=512 N=512 K=4096 dtype=bf16 --target cpu,npu1-sim,npu4-sim
    ukbench run file.mlir --input 8x4 --input b.npy
    ukbench run model.py:build --baselines
    ukbench run gpu.ukb
    """
    if options["cases"] and click.get_current_context().get_parameter_source("suite") == _PRESET:
        options["suite"] = ()
    optional = [find_target(name).name for name in split_list(optional_targets)]
    aftermath = Aftermath(options.pop("base"), options.pop("history"), options.pop("reports"))
    aftermath.require_inputs(options["out"])
    action = partial(api.run, progress=progress, **options)
    return report_run(action, require_targets, phases, optional, aftermath.finish)


@cli.command()
@click.argument("folders", nargs=-1, required=True, type=PATH)
@click.option("-o", "--out", type=PATH, required=True, help="The folder to write.")
def merge(folders: Sequence[Path], out: Path) -> int:
    """Join the results FOLDERS of a run's shards. Exits 2 if a shard is missing or unfinished."""
    results = api.merge(folders, out, progress=progress)
    click.echo(f"wrote {len(results.rows)} rows to {out / RESULTS_FILE}")
    return 0 if results.complete else 2


for _command in (bundle, compare, history, report, roofline, tune):
    cli.add_command(_command)


@cli.command("list")
@selection_options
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
            words = (job.target, job.variant.name, job.named_runtime, format_values(job.config))
            click.echo(f"  {' '.join(filter(None, words))}")


@cli.command()
@click.argument("cases", nargs=-1, required=True, callback=one_text)
@click.option("--suite", default="default", show_default=True, help="Created if it is new.")
@click.option("--shapes", is_flag=True, help="Of a model, track its matmuls and attention instead.")
@matrix_option
@file_options
def add(cases: str, suite: str, shapes: bool, matrix: Path | None) -> None:
    """Track CASES in the matrix, keeping its comments.

    \b
    ukbench add matmul M=1024 N=1024 K=1024 dtype=bf16
    ukbench add model.py:build --shapes
    """
    addition = api.add_cases(cases, suite=suite, matrix=matrix, shapes=shapes, progress=progress)
    where = f"{'new ' * addition.is_new_suite}suite {addition.suite} of {addition.path}"
    for case in addition.added:
        targets = "" if addition.targets == (HOST.name,) else f", for {', '.join(addition.targets)}"
        click.echo(f"added {case} to {where}{targets}")
    for case in addition.already_tracked:
        click.echo(f"{case} is already in {where}")


@cli.command("compile")
@click.argument("file", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .vmfb to write.")
@click.option("--target", default=HOST.name, show_default=True)
@click.option("--ukernels", default="on", show_default=True, help="off, builtin, custom or on.")
@click.option("--runtime", help="prebuilt or streamed. Default: the target's.")
@config_options
@building_options
def compile_command(**options: Any) -> None:
    """Compile an MLIR FILE into a module that stock iree-run-module runs."""
    artifact = api.compile_mlir(progress=progress, **options)
    click.echo(
        f"wrote {options['output']}; ukernels: {', '.join(artifact.ukernels_used) or 'none'}"
    )
    for line in filter(
        None, [artifact.rewrite and describe_rewrite(artifact.rewrite), artifact.note]
    ):
        click.echo(line)


@cli.command()
@click.argument("case", nargs=-1, required=True, callback=one_text)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@click.option("--fill", type=click.Choice(FILLS), help="Default: the one that is timed.")
@click.option("--seed", type=click.IntRange(0), default=Settings.seed, show_default=True)
def data(case: str, output: Path, fill: Fill | None, seed: int) -> None:
    """Write a CASE's inputs and expected results as raw files, for IREE's own tools."""
    workload = parse_case(case).workload
    fill = fill or workload.fills[-1]
    if fill not in workload.fills:
        raise UsageError(f"{workload.name} has no {fill} data, only {' and '.join(workload.fills)}")
    require_memory(workload)
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        export_data(create_dataset(workload, fill, seed, Path(scratch)), workload.signature, output)
    click.echo(f"wrote {output}")


@cli.command()
@click.argument("results", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The file to write.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["iree-amd-aie", "superbench"]),
    required=True,
    help="iree-amd-aie: the times measured on npu1 or npu4, for its performance_publish.py. "
    "superbench: the rates of stream, under its metric names.",
)
def export(results: Path, output: Path, format_name: str) -> None:
    """Write a RESULTS folder in another project's format."""
    loaded = load_results(results)
    if output.resolve() in (results.resolve(), Path(loaded.folder or "", RESULTS_FILE).resolve()):
        raise UsageError(f"the output would overwrite the results, {output}")
    write = write_superbench_results if format_name == "superbench" else write_upstream_results
    count = write(loaded, output)
    click.echo(f"wrote {count} test{'s' * (count > 1)} to {output}")


@cli.command()
@toolchain_options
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
