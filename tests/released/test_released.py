"""What each release stored must open whole, and work with the commands that read it."""

import csv
import json
import platform
import shutil
import tomllib
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from released.write import published_names

import ukbench
from support import QUICK, check, command
from ukbench.history.records import read_record
from ukbench.history.store import load_history
from ukbench.matrix.tracked import load_matrix
from ukbench.remote.bundles.manifest import read_manifest
from ukbench.toolchain.tunings import load_tunings, tuning_file

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/names.json"))
RESULTS = ("shard-1", "shard-2", "merged", "cold", "binaries")
on_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def in_a_copy_of_the_release(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def cli(capsys):
    def run(line, status=0):
        outcome = command(line, capsys)
        assert (outcome.status, "warning" in outcome.err) == (status, False), outcome
        return outcome.out

    return run


def read(path):
    return json.loads(Path(path).read_text())


def assert_whole(stored, loaded, place=""):
    """Every value in `stored` is at the same place in `loaded`, which may have more fields."""
    if not place:
        loaded = msgspec.json.decode(msgspec.json.encode(loaded))
    if isinstance(stored, dict) and isinstance(loaded, dict):
        for key, value in stored.items():
            assert key in loaded, f"{place}.{key} is lost"
            assert_whole(value, loaded[key], f"{place}.{key}")
    elif isinstance(stored, list) and isinstance(loaded, list):
        assert len(stored) == len(loaded), f"{place} has another length"
        for index, pair in enumerate(zip(stored, loaded, strict=True)):
            assert_whole(*pair, f"{place}[{index}]")
    else:
        assert stored == loaded, f"{place} has changed"


def test_the_files_have_what_is_worth_keeping():
    rows = [row for folder in ("merged", "cold") for row in read(f"{folder}/results.json")["rows"]]
    filled = {name for row in rows for name, value in row.items() if value}
    assert {"samples", "roofline", "speedup", "vs_prebuilt", "rewrite", "dispatch_times"} <= filled
    assert {"model", "lower_bound", "plan", "resources", "counts"} <= filled
    values = {row[name] for row in rows for name in ("status", "variant", "cache", "op")}
    assert {"ok", "wrong", "known-failure", "custom", "numpy", "cold", "mlir"} <= values


@pytest.mark.parametrize("folder", RESULTS)
def test_results_open_whole(folder):
    assert_whole(read(f"{folder}/results.json"), ukbench.load_results(folder))


def test_shards_and_their_comparisons_merge_as_they_did(cli):
    cli("merge shard-1 shard-2 -o again")
    for name in ("results.json", "comparison.json"):
        assert_whole(read(f"merged/{name}"), read(f"again/{name}"))


def test_every_report_shows_every_row(cli):
    cli("report merged --history history -o r.html -o r.md -o r.csv -o r.xml")
    rows = read("merged/results.json")["rows"]
    with Path("r.csv").open(newline="", encoding="utf-8-sig") as file:
        lines = [(x["case"], x["variant"], x["status"]) for x in csv.DictReader(file)]
    assert lines == [(x["case"], x["variant"], x["status"]) for x in rows]
    outcomes = ElementTree.parse("r.xml").findall(".//testcase//property[@name='outcome']")
    findings = read("merged/comparison.json")["findings"]
    assert sorted(x.get("value") for x in outcomes) == sorted(x["outcome"] for x in findings)
    page, summary = Path("r.html").read_text(), Path("r.md").read_text()
    assert all(row["case"] in page for row in rows)
    assert all(row["case"] in summary for row in rows if row["status"] == "wrong")


def test_published_names_stay(cli):
    """An op or a tracked case may be added, and JUnit's names may not change."""
    stored = read("names.json")
    assert_whole(stored, published_names(stored["op_module"], cli))


def test_a_history_opens_whole():
    history = load_history(Path("history"), pytest.fail)
    files = list(Path("history").glob("*/*.json"))
    for file in files:
        assert_whole(read(file), read_record(file))
    stored = [x for file in files for row in read(file)["rows"] for x in row["metrics"].values()]
    assert len(history.runs) == len(files)
    assert sorted(x for series in history.series for x in series.values) == sorted(stored)


def test_a_history_knows_its_runs_and_continues_their_series(cli):
    def counts():
        history = load_history(Path("history"), pytest.fail)
        return len(history.runs), len(history.series)

    runs, series = counts()
    cli("history add merged --history history")
    assert counts() == (runs, series)
    cli("history add binaries --history history")
    assert counts() == (runs + 1, series)


def test_a_bundle_opens_whole():
    with zipfile.ZipFile("rows.ukb") as archive:
        archive.extract("bundle.json")
    assert_whole(read("bundle.json"), read_manifest(Path(), "rows.ukb"))


@on_x86_64
def test_a_bundle_runs(cli):
    Path("own.mlir").unlink()
    cli("run rows.ukb --loads 2 --loops 2 --out out")
    rows = ukbench.load_results("out").rows
    assert sorted((x.op, x.target, x.variant, x.status, x.timing) for x in rows) == [
        ("add", "cpu", "off", "known-failure", None),
        ("matmul", "cpu", "custom", "ok", "measured"),
        ("matmul", "npu4-sim", "builtin", "ok", "modelled"),
        ("mlir", "cpu", "off", "ok", "measured"),
    ]
    with zipfile.ZipFile("rows.ukb") as archive:
        entries = json.loads(archive.read("bundle.json"))["entries"]
    builds = {row.folder: row.build for row in rows}
    for entry in (each for each in entries if each["artifact"]):
        assert_whole(entry["artifact"]["build"], builds[entry["folder"]])


@on_x86_64
def test_stored_binaries_are_timed_again_against_a_new_run():
    new = ukbench.run(suite="binaries", out="new", threads=1, check_runs=2, **QUICK)
    stored = read("binaries/results.json")
    assert [row.folder for row in new.rows] == [row["folder"] for row in stored["rows"]]
    # Only the runs of one kind of machine are compared.
    machine = {name: new.machine[name] for name in stored["machine"]}
    Path("binaries/results.json").write_text(json.dumps(stored | {"machine": machine}))
    options = {"retime_identical": True, "budget": 0.01, "threshold": 900}
    Path("no-rules.toml").write_text("format = 1\n")
    findings = ukbench.compare("binaries", "new", matrix="no-rules.toml", **options).findings
    assert [(x.method, x.outcome == "broken") for x in findings] == [("re-timed", False)] * 2


def test_stored_results_pair_with_themselves(cli):
    shutil.copytree("merged", "new")
    Path("new/comparison.json").unlink()
    cli("compare merged new --matrix tracked.toml")
    findings = read("new/comparison.json")["findings"]
    assert len(findings) == len(read("merged/results.json")["rows"])
    assert {x["outcome"] for x in findings} == {"same", "not compared"}


def test_a_tuning_file_opens_whole_and_its_choice_is_built(cli):
    tuning_file().parent.mkdir()
    shutil.copy("tuning.json", tuning_file())
    (choice,) = stored = read("tuning.json")["choices"]
    assert_whole(stored, load_tunings())
    assert choice["problem"] in cli("tune --list")
    options = {"config": {"family": choice["family"]}, "threads": choice["threads"]}
    row = check(choice["case"], ukernels="custom", check_runs=2, **options)["custom"]
    assert (row.status, row.build.tuned) == ("ok", {choice["problem"]: choice["parameters"]})


def test_a_matrix_keeps_its_suites_rules_and_known_failures(cli):
    """Its rows are among the published names."""
    stored = tomllib.loads(Path("tracked.toml").read_text())
    listed = cli("list --suites")
    assert all(
        x in listed and y.get("description", "") in listed for x, y in stored["suites"].items()
    )

    (written,), (rule,) = stored["rules"], load_matrix(Path("tracked.toml")).rules
    assert (rule.targets, rule.variants) == ((written.pop("target"),), (*written.pop("variant"),))
    assert_whole(written, rule)

    (known,) = stored["known_failures"]
    (row,) = ukbench.run(suite="bundled", keyword=known["case"], out="out").rows
    assert (row.status, known["reason"] in row.message) == ("known-failure", True)
