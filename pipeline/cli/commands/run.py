"""`ukbench run`."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import click

from ... import api
from ...api.comparing import DEFAULT_GATE_BUDGET, DEFAULT_THRESHOLD, require_gate_options
from ...core.assets import OFFICIAL_MATRIX
from ...core.errors import UsageError
from ...matrix.selection import Selection, split_list
from ...runner.planning import RunPlan
from ...targets import find_target
from ...toolchain.settings import CACHES, Settings
from ..follow_up import FollowUp
from ..options import PATH, running_options, selection_options
from ..printing import progress, report_run
from ..watching import watch

_PRESET = click.core.ParameterSource.DEFAULT_MAP
# Someone is waiting for the answer.
_WATCH_BUDGET = 0.3


@click.command()
@selection_options
@click.option(
    "--baselines", is_flag=True, help="Also run NumPy and, if installed, PyTorch and ONNX Runtime."
)
@click.option("--over", metavar="NAME", help="The column that ratios are over. Default: off.")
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
    "--loads", type=int, help="Independent loads of a row, budget allowing. Default: 8 to 12."
)
@click.option("--warmup", type=int, help="Untimed calls in each load. Default: from the budget.")
@click.option("--loops", type=int, help="Timed calls in each load. Default: from the budget.")
@click.option("--check-runs", type=int, help="Checked calls before timing. Default: up to 10.")
@click.option(
    "--flakes", type=int, metavar="N", help="Repeat until a failure of 1 call in N would show."
)
@click.option(
    "--soak",
    metavar="COUNT|TIME",
    help="Check random shapes up to those of CASES, as in 200 or 10m.",
)
@click.option("--seed", default=Settings.seed, show_default=True, help="For the inputs.")
@click.option("--watch", is_flag=True, help="Run again at each save, and show the change.")
@click.option("--resume", is_flag=True, help="Finish the run in --out, or else the newest.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the cases over this Dask cluster.")
@click.option("--base", type=PATH, help="Then compare with these results, as `compare` does.")
@click.option(
    "--base-ref", metavar="REF", help="Also build this git commit, time what differs, and compare."
)
@click.option(
    "--base-iree-dir", type=PATH, help="The IREE build for --base-ref. Default: the same."
)
@click.option("--time-unchanged", is_flag=True, help="With --base-ref, time every row.")
@click.option(
    "--threshold",
    default=DEFAULT_THRESHOLD,
    show_default=True,
    help="With a base: the change that matters, in percent.",
)
@click.option(
    "--gate-budget",
    default=DEFAULT_GATE_BUDGET,
    show_default=True,
    help="With a base: seconds to re-time a row.",
)
@click.option("--history", type=PATH, help="Then add the run to this history.")
@click.option(
    "--reports/--no-reports",
    default=None,
    help="Then write report.html, .md, .csv and .xml (JUnit). Default: with --base-ref.",
)
@running_options
def run(require_targets: bool, optional_targets: str, phases: bool, **options: Any) -> int:
    """Compile, check and time CASES, or else the default suite.

    \b
    ukbench run --suite smoke
    ukbench run matmul M=512 N=512 K=4096 dtype=bf16 --baselines
    ukbench run attention B=1 H=12 Sq=512 Sk=512 D=64 causal=true
    ukbench run bgemm case=Case1 --runtime prebuilt,streamed
    ukbench run matmul M=512 N=512 K=4096 dtype=bf16 --target cpu,npu1-sim
    ukbench run matmul --soak 10m --target npu4-sim
    ukbench run matmul M=256 N=256 K=256 --kernel mine=my.c --watch
    ukbench run file.mlir --input 8x4 --input b.npy
    ukbench run model.py:build --baselines
    ukbench run --base-ref origin/main
    ukbench run gpu.ukb
    """
    if (options["cases"] or options["soak"]) and click.get_current_context().get_parameter_source(
        "suite"
    ) == _PRESET:
        options["suite"] = ()
    optional = [find_target(name).name for name in split_list(optional_targets)]
    later = {x: options.pop(x) for x in ("base", "history", "reports", "threshold", "gate_budget")}
    if options.pop("watch"):
        return _watch(options, later)
    follow_up = FollowUp(base_ref=options["base_ref"], **later)
    if follow_up.history and follow_up.base_ref:
        options["time_unchanged"] = True
    follow_up.require_inputs(options["out"])
    action = partial(api.run, progress=progress, **options)
    return report_run(action, require_targets, phases, optional, follow_up.finish)


def _watch(options: dict[str, Any], later: dict[str, Any]) -> int:
    others = ("base", "base_ref", "history", "reports", "resume", "scheduler", "soak")
    if given := [name for name in others if {**options, **later}[name]]:
        raise UsageError(f"--watch and --{given[0].replace('_', '-')} exclude each other")
    context = click.get_current_context()
    is_default = context.get_parameter_source("gate_budget") == click.core.ParameterSource.DEFAULT
    budget = _WATCH_BUDGET if is_default else later["gate_budget"]
    require_gate_options(later["threshold"], budget, "--gate-budget")
    selection = Selection(**{x.name: options[x.name] for x in dataclasses.fields(Selection)})

    def files() -> list[Path]:
        matrix = selection.load_matrix()
        named = RunPlan(selection.jobs(matrix)).input_files
        own = [matrix.path] * (bool(selection.suite_names) and matrix.path != OFFICIAL_MATRIX)
        return [*named, *own, *filter(None, [options["mlir"]])]

    watch(partial(api.run, **options), files, later["threshold"], budget)
    return 0
