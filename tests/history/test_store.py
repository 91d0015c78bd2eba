import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.records import made_up_results, made_up_row
from ukbench.cli.commands.history import history
from ukbench.core.errors import UsageError
from ukbench.history.store import DEFAULT_FOLDER, load_history, store_run
from ukbench.results.file import write_results
from ukbench.results.rows import Usage

FOLDER = DEFAULT_FOLDER
MACHINE = {"cpu": "A CPU", "features": ["avx2"], "logical_cpus": 2}


def row(time_us=100.0, **fields):
    usual = {"case": "a case", "op": "matmul", "params": {}, "target": "cpu", "variant": "off"}
    usual |= {"threads": 2, "config": {}, "status": "ok", "timing": "measured"}
    return made_up_row(**usual | fields, time_us=time_us)


def run(number, *rows, **fields):
    usual = {"commit": f"c{number}", "created": f"2026-01-01T00:00:{number % 60:02}+00:00"}
    return made_up_results(**usual | {"machine": MACHINE} | fields, rows=list(rows or [row()]))


def load(folder=FOLDER):
    return load_history(folder, pytest.fail)


def commits(folder=FOLDER):
    return [each.commit for each in load(folder).runs]


def invoke(*words):
    return CliRunner().invoke(history, words, catch_exceptions=False)


def test_runs_are_ordered_by_their_start_in_utc():
    store_run(run(2), FOLDER)
    store_run(run(3, created="2025-12-31T23:30:00-01:00"), FOLDER)
    store_run(run(1, created="2026-01-01T05:00:00+09:00"), FOLDER)
    assert commits() == ["c1", "c2", "c3"]


def test_runs_of_one_second_keep_the_order_of_adding_and_are_added_once():
    runs = [run(number, created="2026-01-01T00:00:00+00:00") for number in range(12)]
    files = [store_run(each, FOLDER)[0] for each in runs]
    assert [store_run(each, FOLDER) for each in runs] == [(file, False) for file in files]
    assert sorted(FOLDER.glob("*/*")) == files
    assert commits() == [each.commit for each in runs]


def test_concurrent_writers_lose_nothing():
    runs = [run(number, created="2026-01-01T00:00:00") for number in range(30)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: store_run(each, FOLDER), sorted(runs * 2, key=id)))
    assert sorted(commits()) == sorted(each.commit for each in runs)


def test_branches_merge_without_a_conflict_or_a_duplicate():
    a, b, shared = (run(number, created="2026-01-01T00:00:00") for number in range(3))
    for folder, runs in (("ours", (a, shared)), ("theirs", (shared, b))):
        for each in runs:
            store_run(each, Path(folder))
    assert len({file.name for file in Path().glob("*/*/*.json")}) == 4
    shutil.copytree("theirs", "ours", dirs_exist_ok=True)
    assert sorted(commits(Path("ours"))) == ["c0", "c1", "c2"]


def test_a_failed_or_missing_row_is_a_gap():
    rows = [row(1), row(2, status="wrong"), row(3, case="other"), row(None), row(0), row(6)]
    for number, each in enumerate(rows):
        store_run(run(number, each), FOLDER)
    series = load().series[0]
    assert (series.runs.tolist(), series.values.tolist()) == ([0, 5], [1, 6])


@pytest.mark.parametrize(
    ("fields", "machine", "count"),
    [
        ({}, {"hostname": "runner-2", "kernel": "7"}, 1),
        ({}, {"cpu": "Another"}, 2),
        ({"timing": "modelled"}, {}, 2),
        ({"threads": 1}, {}, 2),
        ({"config": {"cpu": "generic"}}, {}, 2),
    ],
)
def test_what_parts_a_series(fields, machine, count):
    store_run(run(0), FOLDER)
    store_run(run(1, row(**fields), machine=MACHINE | machine), FOLDER)
    assert len(load().series) == count


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:50], "is damaged"),
        (lambda content: content.replace(b"a case", b"\xff"), "is damaged"),
        (lambda content: content.replace(b'"{}"', b'"{"'), "is damaged"),
        (lambda content: b'{"format": 2, "new": []}', "has format 2"),
    ],
)
def test_an_unreadable_file_is_named_and_skipped(damage, cause):
    files = [store_run(run(number), FOLDER)[0] for number in range(3)]
    files[1].write_bytes(damage(files[1].read_bytes()))
    assert [each.commit for each in load_history(FOLDER, lambda _: None).runs] == ["c0", "c2"]
    outcome = invoke("steps", "--json")
    assert f"{files[1]} {cause}" in outcome.stderr
    assert json.loads(outcome.stdout) == []


def test_bad_input_names_its_cause():
    with pytest.raises(UsageError, match=r"not an ISO 8601 time: '\.\./x'"):
        store_run(run(0, created="../x"), FOLDER)
    with pytest.raises(UsageError, match="holds no runs"):
        invoke("steps")
    store_run(run(0), FOLDER)
    with pytest.raises(UsageError, match="Did you mean 'time_us'"):
        invoke("steps", "--metric", "time")
    Path("file").touch()
    with pytest.raises(UsageError, match="cannot create file"):
        store_run(run(0), Path("file"))
    with pytest.raises(UsageError, match="is not a folder"):
        load(Path("file"))


def test_the_commands_store_runs_and_name_the_commit_of_each_step():
    for number in range(10):
        buffers = {"ub": Usage(used=64 if number < 8 else 96, capacity=128)}
        ascend = row(None, target="a5-sim", timing=None, resources=buffers, counts={"syncs": 0})
        write_results(run(number, row(100 if number < 5 else 150), ascend), Path())
        assert invoke("add", ".").stdout.startswith("added")
    assert "already" in invoke("add", ".").stdout
    (time,) = json.loads(invoke("steps", "--json").stdout)
    expected = {"case": "a case", "commit": "c5", "previous_commit": "c4", "metric": "time_us"}
    assert time.items() >= (expected | {"before_us": 100, "after_us": 150}).items()
    _, size = json.loads(invoke("steps", "--json", "--metric", "all").stdout)
    assert [size[key] for key in ("commit", "before", "after", "after_us")] == ["c8", 64, 96, None]
    text = invoke("steps").stdout
    assert "slower: time_us 100 -> 150 (+50.0%)" in text
    assert "more: ub bytes 64 -> 96" in text
