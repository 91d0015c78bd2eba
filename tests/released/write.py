"""Writes a release's stored files into a folder named for it. README.md says when and how."""

import hashlib
import importlib.metadata
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from ukbench.matrix.selection import Selection
from ukbench.matrix.tracked import load_matrix

MATRIX = """\
# Every key of the format, and every way to write a case.
format = 1

[suites.binaries]
description = "Rows that run on any x86-64 CPU"
targets = ["cpu"]
variants = ["on"]
configs = [{ cpu = "generic" }]
cases = ["matmul M=6 N=4 K=8 dtype=f32"]

[[suites.binaries.groups]]
variants = "off"
cases = ["own.mlir"]

[suites.bundled]
include = ["binaries"]
variants = ["off"]
configs = [{ cpu = "generic", flags = ["--made-up"] }]
cases = ["add n=8"]

[[suites.bundled.groups]]
targets = ["npu4-sim"]
variants = ["builtin"]
configs = [{}]
runtimes = ["streamed"]
cases = ["matmul M=256 N=256 K=128 dtype=i8"]

[suites.mixed]
include = ["bundled"]
variants = ["off"]
configs = [{ cpu = "generic" }]
runtimes = ["prebuilt", "streamed"]
cases = [{ op = "matmul", M = [6], N = 4, K = 8, dtype = "f32" }]

[[suites.mixed.groups]]
runtimes = "prebuilt"
# IREE gives NaN for a row that sees no key.
configs = [{ cpu = "generic", form = "fused" }]
cases = ["attention S=8 D=8 mask=bool"]

[[suites.mixed.groups]]
targets = ["a2a3-sim", "npu1"]
variants = ["builtin"]
configs = [{}]
runtimes = "prebuilt"
cases = ["matmul M=64 N=64 K=64 dtype=bf16"]

[suites.listed]
configs = [{}, { flags = ["--iree-opt-level=O3"], data_tiling = false }, { form = "fused" }]
variants = ["none", "all"]
cases = ["attention S=8,16 D=8 causal=true", "paged_attention_unroll case=Case1"]

[[known_failures]]
case = "add n=8"
target = "cpu"
variant = "off"
runtime = "prebuilt"
config = { cpu = "generic", flags = ["--made-up"] }
error = "Unknown command line argument"
reason = "The flag is made up"

[[rules]]
match = "matmul dtype=f32"
target = "cpu"
variant = ["custom"]
threshold_percent = 900
min_speedup = 0.001
over = "off"
min_percent_of_peak = 0.001
peak_gflops = 0.001
require = ["host_total_us", "ukernels_used"]
"""
OWN = """\
func.func @main(%a: tensor<6x8xf32>, %b: tensor<8x4xf32>, %c: tensor<6x4xf32>) -> tensor<6x4xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<6x8xf32>, tensor<8x4xf32>) outs(%c : tensor<6x4xf32>)
      -> tensor<6x4xf32>
  return %0 : tensor<6x4xf32>
}
"""
SOURCES = {"tracked.toml": MATRIX, "own.mlir": OWN}
QUICK = "--threads 1 --loads 3 --loops 2 --warmup 1 --check-runs 2"
UPSTREAM_TEST = "matmul_512_512_4096_bf16_f32_O3_npu1_4col_outline_ctrlpkt_benchmark"
# Tried in turn until one has a winner.
TUNED = [f"matmul M={m} N=70 K=90 dtype={dtype}" for m in (15, 40) for dtype in ("bf16", "f16")]
PROJECT, ENVIRONMENT = "/home/user/project", "/home/user/venv"


def command(line, *statuses):
    words = [sys.executable, "-P", "-m", "ukbench", *shlex.split(line)]
    finished = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    assert finished.returncode in (0, *statuses), (line, finished.stdout)
    return finished.stdout


def write_results():
    """Two shards, each compared with an earlier run, and their merge."""
    for index in (1, 2):
        line = f"run --suite mixed --shard {index}/2 {QUICK}"
        command(f"{line} --no-roofline --out base-{index}", 1)
        command(f"{line} --baselines --out shard-{index}", 1)
        command(f"compare base-{index} shard-{index} --budget 0.2 --retime-identical", 1, 2, 3)
    command("merge shard-1 shard-2 -o merged", 1)
    line = f"run --suite binaries {QUICK} --no-roofline"
    command(f"{line} --out binaries")
    command(f"{line} -k matmul --cache cold --dispatches --out cold")


def write_history():
    """The imported runs are made up, and have a step after the sixth."""
    runs = [
        {
            "commit_hash": f"{index:040x}",
            "cpu": "A CPU",
            "tests": [{"name": UPSTREAM_TEST, "time_mean": time, "time_mean_unit": "us"}],
        }
        for index, time in enumerate([100, 101, 99, 100, 101, 99, 150, 151, 149, 150, 151, 149])
    ]
    Path("upstream.json").write_text(json.dumps(runs))
    command("history import upstream.json --history history")
    for folder in ("merged", "cold"):
        command(f"history add {folder} --history history")


def write_tuning():
    for case in TUNED:
        command(f"tune {case} --config family=portable --threads 1 --budget 10")
        for file in Path("tuning").glob("*.json"):
            return shutil.copy(file, "tuning.json")
    raise SystemExit("no case had a winner; try again on a quieter machine")


def junit_cases(folder, run):
    run(f"report {folder} -o junit.xml")
    return [
        case.attrib | {x.get("name"): x.get("value") for x in case.iter("property")}
        for case in ElementTree.parse("junit.xml").iter("testcase")
    ]


def published_names(ops, run):
    """What other tools and files refer to. `run` takes a command line and gives its output."""
    results = json.loads(Path("cold/results.json").read_text())
    results["rows"] = [results["rows"][0] | {"op": op, "case": op} for op in ops]
    Path("ops").mkdir()
    Path("ops/results.json").write_text(json.dumps(results))
    default = Selection().jobs(load_matrix(Path(official_matrix())))
    return {
        "op_module": {case["op"]: case["op_module"] for case in junit_cases("ops", run)},
        "testcases": [
            f"{case['classname']}: {case['name']}"
            for folder in ("merged", "cold")
            for case in junit_cases(folder, run)
        ],
        "default suite": {job.folder: job.case.id for job in default},
        "matrix rows": run("list --suite mixed,listed --rows").splitlines(),
        "steps": json.loads(run("history steps --json --history history")),
    }


def official_matrix():
    return Path(__file__).parents[2] / "build_tools/ci/tracked.toml"


def neutral(content):
    for own, other in ((Path.cwd(), PROJECT), (sys.prefix, ENVIRONMENT)):
        for spelling in (Path(own).resolve(), own):
            content = content.replace(os.fsencode(spelling), other.encode())
    return content.replace(f'"{platform.release()}"'.encode(), b'"6.1.0"')


def copy_bundle(source, target):
    with zipfile.ZipFile(source) as archive:
        digests = json.loads(archive.read("contents.json"))
        files = {name: neutral(archive.read(name)) for name in digests}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"contents.json": json.dumps(digests, indent=1), **files}.items():
            archive.writestr(name, content)


def keep(target):
    patterns = [*SOURCES, "tuning.json", "names.json", "history/*/*.json"]
    patterns += [f"{folder}/*.json" for folder in ("shard-?", "merged", "cold", "binaries")]
    patterns += ["binaries/rows/*/*/module.vmfb", "binaries/rows/mlir-*/data-*/*"]
    for file in (file for pattern in patterns for file in Path().glob(pattern)):
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (target / file).write_bytes(neutral(file.read_bytes()))
    copy_bundle("rows.ukb", target / "rows.ukb")


def main():
    target = Path(__file__).absolute().with_name(importlib.metadata.version("ukbench"))
    if target.exists():
        raise SystemExit(f"{target} exists, and a release's files never change")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for kind in ("cache", "tuning"):
            os.environ[f"UKBENCH_{kind.upper()}_DIR"] = str(Path(kind).absolute())
        for name, text in SOURCES.items():
            Path(name).write_text(text)
        # So that the runs have a commit.
        git = ["git", "-c", "user.name=user", "-c", "user.email=user@example.com"]
        subprocess.run([*git, "init", "--quiet"], check=True)
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", "Begin"], check=True)
        write_results()
        write_history()
        command("bundle --suite bundled --threads 1 -o rows.ukb", 1)
        write_tuning()
        table = command("list --coverage").partition("\n\n")[0]
        ops = [line.split()[0] for line in table.splitlines()[1:]]
        Path("names.json").write_text(json.dumps(published_names(ops, command), indent=1) + "\n")
        keep(target)


if __name__ == "__main__":
    main()
