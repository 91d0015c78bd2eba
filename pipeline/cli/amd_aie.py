"""The command line of iree-amd-aie's cpu_comparison/run.py."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
from msgspec.structs import replace

from ..core.assets import OFFICIAL_MATRIX
from ..core.errors import UsageError, look_up
from ..core.ownership import Output
from ..core.parameters import Values
from ..diagnose.soak.soaking import SHRUNK_FOLDER, Soak
from ..importing.opening import open_cases
from ..interop.amd_aie import catalogue
from ..interop.amd_aie.catalogue import PROGRAMS_FOLDER, Test
from ..interop.amd_aie.log import log_lines
from ..interop.amd_aie.results_file import SIGNATURE, has_npu_times, write_upstream_results
from ..interop.amd_aie.selection import select_tests, without_chess
from ..matrix.identity import key_of
from ..matrix.jobs import Job
from ..matrix.selection import Selection
from ..matrix.tracked import Matrix, load_matrix
from ..results.file import Results
from ..runner.folders import claim_folder
from ..runner.planning import RunPlan
from ..runner.running import Interrupted, run_plan
from ..targets import HOST, TARGETS, find_target
from ..targets.aie.devices import DEVICES
from ..toolchain.context import open_context
from ..toolchain.settings import Settings
from .options import PATH
from .printing import progress, report_run

_DEVICE_OPTIONS = {"device_rows": "n_core_rows", "device_cols": "n_core_cols", "hal": "device_hal"}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.argument("output_dir", type=PATH, required=False)
@click.argument("iree_dir", type=PATH, required=False)
@click.option("--target_device", help="npu1_4col or npu4; or npu1-sim, npu4-sim, cpu.")
@click.option("--peano_dir", type=PATH, help="The llvm-aie folder.")
@click.option("--vitis_dir", type=PATH, help="Without it, tests that need Chess are left out.")
@click.option("--tests", default="All", show_default=True, help="Names or labels, with commas.")
@click.option("--skip_tests", default="", help="Names or labels, with commas.")
@click.option("--list_tests", is_flag=True, help="Print the selected tests' names, and run none.")
@click.option("--do_not_run_aie", is_flag=True, help="Only compile.")
@click.option("--aie_compilation_flags", default="", help="More flags for iree-compile.")
@click.option(
    "--device_hal",
    is_flag=False,
    flag_value="amdxdna",
    help="amdxdna (the default), xrt-lite or xrt.",
)
@click.option("--amdxdna_n_core_rows", "--xrt_lite_n_core_rows", "n_core_rows", type=int)
@click.option("--amdxdna_n_core_cols", "--xrt_lite_n_core_cols", "n_core_cols", type=int)
@click.option("--xrt_dir", expose_value=False, help="Accepted and not used.")
@click.option("--reset_npu_between_runs", is_flag=True, hidden=True)
@click.option("-v", "--verbose", count=True, help="Show progress and the selected tests.")
@click.option("--matrix", type=PATH, help="Take the tests from this matrix's `aie` suite.")
@click.option("--flakes", type=int, metavar="N", help="Repeat until 1 failure in N would show.")
@click.option("--soak", metavar="COUNT|TIME", help="Check random shapes, as in 200 or 10m.")
@click.option("--seed", default=Settings.seed, show_default=True, help="For inputs and shapes.")
def upstream_command(**options: Any) -> int:
    """Run iree-amd-aie's tests, with the options of its own script."""
    _require_usable(options)
    target, matrix = (
        _target(options["target_device"] or HOST.name),
        load_matrix(options["matrix"] or OFFICIAL_MATRIX),
    )
    tracked = [*_tracked_tests(matrix)]
    known = [*(test for device in DEVICES for test in catalogue.other_tests(device)), *tracked]
    own = [
        x
        for x in (tracked if options["matrix"] else known)
        if target == HOST.name or x.job.target == find_target(target).device_name
    ]
    tests = select_tests(own, known, options["tests"], options["skip_tests"], progress)
    if options["list_tests"]:
        click.echo("\n".join(test.name for test in tests))
        return 0
    if target in DEVICES and not options["vitis_dir"]:
        tests = without_chess(tests, progress)
    for test in tests if options["verbose"] else ():
        progress(f"selected {test.name}")
    given = _given_config(target, options)
    jobs = {test.name: test.job_on(target, given, options["output_dir"]) for test in tests}

    def log(results: Results) -> int:
        rows = {key_of(row): row for row in results.rows}
        for test in () if options["soak"] else tests:
            if not (row := rows.get(key_of(jobs[test.name]))):
                continue
            click.echo("\n".join(log_lines(test, row)))
            if row.folder:
                (options["output_dir"] / test.name).symlink_to(row.folder)
        return 0

    def run() -> Results:
        try:
            return _run(_plan(tests, jobs, matrix, options), [x.name for x in known], options)
        except Interrupted as interrupted:
            log(interrupted.results)
            raise

    return report_run(run, require_targets=True, then=log)


def is_upstream_line(arguments: Iterable[str]) -> bool:
    """Upstream's options have underscores where ukbench's have hyphens."""
    own = {name for option in upstream_command.params for name in option.opts if "_" in name}
    return any(word.startswith("--") and word.partition("=")[0] in own for word in arguments)


def _require_usable(options: Mapping[str, Any]) -> None:
    if options["reset_npu_between_runs"]:
        raise UsageError(
            "--reset_npu_between_runs reloads a kernel module, which ukbench never does"
        )
    needed = {
        "output_dir": "argument 'OUTPUT_DIR'",
        "iree_dir": "argument 'IREE_DIR'",
        "target_device": "option '--target_device'",
    }
    for name, title in () if options["list_tests"] else needed.items():
        if options[name] is None:
            raise click.UsageError(f"Missing {title}.")


def _target(given: str) -> str:
    names = {x: x for x, target in TARGETS.items() if target.device_name in (*DEVICES, HOST.name)}
    aliases = {alias: name for name in names for alias in find_target(name).aliases}
    return look_up("--target_device", given, names, aliases)


def _tracked_tests(matrix: Matrix) -> Iterable[Test]:
    for device in DEVICES:
        yield from catalogue.tracked_tests(Selection(suite="aie", target=device).jobs(matrix))


def _given_config(target: str, options: Mapping[str, Any]) -> Values:
    # To upstream's runtime, 0 is the whole device.
    config = {x: options[y] for x, y in _DEVICE_OPTIONS.items() if options[y] and target in DEVICES}
    flags = options["aie_compilation_flags"].split()
    return Selection(config=config, compile_flags=flags).given_config([target])


def _plan(
    tests: Sequence[Test], jobs: Mapping[str, Job], matrix: Matrix, options: Mapping[str, Any]
) -> RunPlan:
    """Tests that come to the same job share its row."""
    by_case: dict[object, dict[Job, list[Test]]] = {}
    for test in tests:
        by_case.setdefault(jobs[test.name].case, {}).setdefault(jobs[test.name], []).append(test)
    own = {}
    for rows in by_case.values():
        calls = max(test.calls or 0 for sharing in rows.values() for test in sharing)
        for job, sharing in rows.items():
            is_timed = any(test.is_timed for test in sharing) and job.target != HOST.name
            check_only = not (is_timed or options["do_not_run_aie"])
            own[job] = {"check_only": check_only, "check_runs": calls or None}
    if not options["soak"]:
        return RunPlan([*own], matrix.known_failures, own_settings=own)
    if not (drawable := [job for job in own if not job.case.files]):
        raise UsageError("--soak draws matmuls, and none of the selected tests is one")
    return RunPlan(drawable, matrix.known_failures)


def _run(plan: RunPlan, names: Sequence[str], options: Mapping[str, Any]) -> Results:
    out, target = options["output_dir"], plan.jobs[0].target
    soak = Soak.parse(options["soak"]) if options["soak"] else None
    settings = Settings(
        compile_only=options["do_not_run_aie"],
        check_only=bool(soak) and not options["do_not_run_aie"],
        flakes=options["flakes"],
        seed=options["seed"],
        iree_dir=options["iree_dir"] if target in DEVICES else None,
        peano_dir=options["peano_dir"],
        vitis_dir=options["vitis_dir"],
    )
    upstream_file = out / f"results_{target}.json"
    written = [upstream_file.name, PROGRAMS_FOLDER, SHRUNK_FOLDER, *names]
    with (
        open_context(settings, progress if options["verbose"] else None) as context,
        claim_folder(out, progress, [*filter(None, [options["matrix"]])], written) as folder,
    ):
        catalogue.write_programs(plan.jobs, folder)
        with open_cases(plan.jobs, context) as programs:
            plan = dataclasses.replace(plan, programs=programs)
            results = run_plan(plan, folder, context, evaluator=soak.evaluate if soak else None)
    if has_npu_times(results):
        # Like iree-amd-aie's own file, it names the commit that the CI job is for.
        commit = os.environ.get("GITHUB_SHA")
        named = replace(results, commit=commit, edited_files={}) if commit else results
        write_upstream_results(named, Output(upstream_file, SIGNATURE, progress))
        progress(f"wrote {upstream_file}")
    return results
