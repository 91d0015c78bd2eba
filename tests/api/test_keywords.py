"""Each function takes its command's options as keywords that editors and type checkers can see."""

import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, SMALL
from ukbench.cli.app import cli
from ukbench.toolchain.settings import Settings

# Options that become parameters of the case, or that only shape what a command prints and writes.
FILE_OPTIONS = {"function", "inputs", "expected", "parameters", "static", "tolerance"}
AFTER_THE_RUN = {"require_targets", "optional_targets", "phases", "base", "history", "reports"}
AFTER_THE_RUN |= {"threshold", "gate_budget", "watch"}
COMMANDS = {
    "run": (ukbench.run, AFTER_THE_RUN),
    "bundle": (ukbench.bundle, set()),
    "tune": (ukbench.tune, {"lists"}),
    "list": (ukbench.list_jobs, {"list_suites", "list_rows", "coverage", "as_json"}),
    "add": (ukbench.add_cases, set()),
    "remove": (ukbench.remove_cases, set()),
    "init": (ukbench.init, set()),
    "compile": (ukbench.compile_mlir, set()),
    "compare": (ukbench.compare, set()),
    "explain": (ukbench.explain, {"as_json"}),
    "shrink": (ukbench.shrink, set()),
    "bisect": (ukbench.bisect, set()),
    "merge": (ukbench.merge, {"reports"}),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_keywords_are_the_options(name):
    function, not_in_the_api = COMMANDS[name]
    options = {option.name: option for option in cli.commands[name].params if option.expose_value}
    keywords = inspect.signature(function).parameters
    in_the_case = FILE_OPTIONS if "cases" in options else set()
    assert (
        keywords.keys() - {"progress", "finished"} == options.keys() - in_the_case - not_in_the_api
    )
    for keyword in keywords.keys() & options.keys():
        if isinstance(default := options[keyword].default, int | float | str):
            assert keywords[keyword].default == default, keyword


def test_every_setting_reaches_the_run():
    Path("cache").mkdir()
    given = {
        "baselines": True,
        "compile_only": True,
        "check_only": False,
        "threads": 1,
        "seed": 3,
        "check_runs": 4,
        "flakes": None,
        "budget": 0.5,
        "loads": 5,
        "warmup": 6,
        "loops": 7,
        "timeout": 99.0,
        "peano_dir": "peano",
        "vitis_dir": "vitis",
        "cache_dir": "cache",
        "rebuild": True,
        "cache": "cold",
        "roofline": False,
        "dispatches": True,
        "tuning": False,
        "iree_dir": None,
    }
    assert given.keys() == {field.name for field in dataclasses.fields(Settings)}
    assert ukbench.run(SMALL, ukernels="off", **given).settings == given


def test_a_listed_job_holds_plain_values():
    (job,) = ukbench.list_jobs("attention S=8 D=8", ukernels="on")
    assert {job} and (job.variant, job.config) == ("custom", {"form": "fused"})


@pytest.mark.full
def test_mypy_sees_the_types():
    Path("user.py").write_text(
        "import ukbench\n"
        "ukbench.run(treads=2)\n"
        "ukbench.run(threads=2.5)\n"
        "ukbench.rnu()\n"
        "ukbench.run(threads=2).rows[0].time_us + 1\n"
        "ukbench.run(threads=2).exit_status() + 1\n"
    )
    # The checkout's settings and cache, which `make lint` has just filled.
    line = [sys.executable, "-m", "mypy", "--show-absolute-path", Path("user.py").absolute()]
    printed = subprocess.run(line, cwd=CHECKOUT, capture_output=True, text=True, check=False).stdout
    errors = [x.split(":")[1] for x in printed.splitlines() if "user.py" in x and " error: " in x]
    assert errors == ["2", "3", "4", "5"], printed
