"""The command line of iree-amd-aie's cpu_comparison/run.py, on the `aie` suite."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ..core.errors import UsageError, look_up
from ..core.ownership import Output
from ..interop.amd_aie.results_file import SIGNATURE, has_npu_times, write_upstream_results
from ..interop.amd_aie.selection import select_tests, without_chess
from ..matrix.selection import Selection
from ..results.file import Results
from ..runner.folders import claim_folder
from ..runner.planning import RunPlan
from ..runner.running import run_plan
from ..targets import TARGETS, find_target
from ..targets.aie.devices import DEVICES
from ..toolchain.context import open_context
from ..toolchain.settings import Settings
from .options import PATH
from .printing import progress, report_run

_GRID = {"device_rows": "n_core_rows", "device_cols": "n_core_cols"}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.argument("output_dir", type=PATH)
@click.argument("iree_dir", type=PATH)
@click.option("--target_device", required=True, help="npu1_4col or npu4; or npu1-sim, npu4-sim.")
@click.option("--peano_dir", type=PATH, help="The llvm-aie folder.")
@click.option("--vitis_dir", type=PATH, help="Without it, tests that need Chess are left out.")
@click.option("--tests", default="All", show_default=True, help="Names or labels, with commas.")
@click.option("--skip_tests", default="", help="Names or labels, with commas.")
@click.option("--do_not_run_aie", is_flag=True, help="Only compile.")
@click.option("--aie_compilation_flags", default="", help="More flags for iree-compile.")
@click.option("--device_hal", help="amdxdna (the default), xrt-lite or xrt.")
@click.option("--amdxdna_n_core_rows", "--xrt_lite_n_core_rows", "n_core_rows", type=int)
@click.option("--amdxdna_n_core_cols", "--xrt_lite_n_core_cols", "n_core_cols", type=int)
@click.option("--xrt_dir", expose_value=False, help="Accepted and not used.")
@click.option("--reset_npu_between_runs", is_flag=True, hidden=True)
@click.option("-v", "--verbose", count=True, help="Show progress and the selected tests.")
@click.option("--matrix", type=PATH, help="Another tracked matrix with an `aie` suite.")
def upstream_command(output_dir: Path, verbose: int, **options: Any) -> int:
    """Run the `aie` suite with the options of iree-amd-aie's own script.

    Without them, this script takes the options of `ukbench run` instead.
    """
    if options["reset_npu_between_runs"]:
        raise UsageError(
            "--reset_npu_between_runs reloads a kernel module, which ukbench never does"
        )
    selection = _selection(options)
    matrix = selection.load_matrix()
    tests = select_tests(selection.jobs(matrix), options["tests"], options["skip_tests"], progress)
    is_hardware = selection.target in DEVICES
    if is_hardware and not options["vitis_dir"]:
        tests = without_chess(tests, progress)
    for name in tests if verbose else ():
        progress(f"selected {name}")
    settings = Settings(
        compile_only=options["do_not_run_aie"],
        check_only=not options["do_not_run_aie"] and not any(x.is_timed for x in tests.values()),
        iree_dir=options["iree_dir"] if is_hardware else None,
        peano_dir=options["peano_dir"],
        vitis_dir=options["vitis_dir"],
    )
    plan = RunPlan(list(dict.fromkeys(test.job for test in tests.values())), matrix.known_failures)
    action = partial(_run, plan, settings, output_dir, [matrix.path], verbose)
    return report_run(action, require_targets=True)


def is_upstream_line(arguments: Iterable[str]) -> bool:
    """Upstream's options have underscores where ukbench's have hyphens."""
    own = {name for option in upstream_command.params for name in option.opts if "_" in name}
    return any(word.startswith("--") and word.partition("=")[0] in own for word in arguments)


def _run(plan: RunPlan, settings: Settings, out: Path, inputs: list[Path], verbose: int) -> Results:
    upstream_file = out / f"results_{plan.jobs[0].target}.json"
    with (
        open_context(settings, progress if verbose else None) as context,
        claim_folder(out, progress, inputs, also=[upstream_file.name]) as folder,
    ):
        results = run_plan(plan, folder, context)
    if has_npu_times(results):
        # Like iree-amd-aie's own file, it names the commit that the CI job is for.
        commit = os.environ.get("GITHUB_SHA")
        named = replace(results, commit=commit, edited_files={}) if commit else results
        write_upstream_results(named, Output(upstream_file, SIGNATURE, progress))
        progress(f"wrote {upstream_file}")
    return results


def _selection(options: dict[str, Any]) -> Selection:
    names = {name: name for name, target in TARGETS.items() if target.device_name in DEVICES}
    aliases = {alias: name for name in names for alias in find_target(name).aliases}
    target = look_up("--target_device", options["target_device"], names, aliases)
    # To upstream's runtime, 0 is the whole device.
    given = {name: options[option] for name, option in _GRID.items()} | {
        "hal": options["device_hal"]
    }
    return Selection(
        suite="aie",
        matrix=options["matrix"],
        target=target,
        config={name: x for name, x in given.items() if x and target in DEVICES},
        compile_flags=options["aie_compilation_flags"].split(),
    )
