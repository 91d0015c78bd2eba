"""Shards, merging them, and finishing a run that was stopped."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ukbench
from support import command
from ukbench.matrix.identity import machine_class
from ukbench.runner import evaluation

CASES = "matmul M=8,9,10 N=8 K=8"
LINE = f"run {CASES} --ukernels off,builtin --loads 2 --loops 2"


@settings(max_examples=10)
@given(st.integers(1, 40))
def test_shards_part_whole_cases_evenly(count):
    shards = [ukbench.list_jobs(suite="ci", shard=f"{i}/{count}") for i in {1, count}]
    everything = ukbench.list_jobs(suite="ci")
    for jobs in shards:
        cases = {job.case for job in jobs}
        assert jobs == [job for job in everything if job.case in cases]
        assert abs(len(cases) - len({job.case for job in everything}) / count) < 1
    assert count == 1 or not set(shards[0]) & set(shards[1])


def test_shards_merge_into_the_whole_run(capsys):
    assert [command(f"{LINE} --shard {i}/4 --out s{i}", capsys).status for i in range(1, 5)] == [
        0
    ] * 4
    results = json.loads(Path("s2/results.json").read_text())
    results["machine"]["cpu"] = "Another"
    Path("s2/results.json").write_text(json.dumps(results))
    ukbench.compare("s1", "s1")
    assert command("merge s1 s2 s3 s4 -o all", capsys).status == 0
    merged = ukbench.load_results("all")
    assert (merged.complete, merged.shard, len(merged.rows)) == (True, None, 6)
    assert all(Path("all", row.folder, "module.vmfb").exists() for row in merged.rows)
    assert ["Another" in machine_class(merged, row) for row in merged.rows[::2]] == [
        False,
        True,
        False,
    ]
    assert "runs were not compared" in Path("all/comparison.json").read_text()
    # One shard is not blamed for the cases of the others.
    assert ukbench.compare("all", "s3").counts == {"same": 2}

    for line, told in (
        ("merge s1 s3 -o part", "lack shard 2/4, 4/4"),
        ("merge s1 s1 -o twice", "more than one of the folders has matmul M=10"),
        ("compare s1 s3", "only one of the runs has matmul M=10"),
        ("merge s1 s2 -o s2", "would overwrite"),
        (f"{LINE} --shard 0/4", "write I/N with I from 1 to N"),
    ):
        status, _, err = command(line, capsys)
        assert (status, told in err) == (2, True), err
    assert not ukbench.load_results("part").complete


def test_resuming_finds_a_run_that_was_killed_and_never_an_older_one(capsys):
    line = "run matmul M=8 N=8 K=8 --ukernels off --compile-only"
    assert "no run in ukbench-results to resume" in command(f"{line} --resume", capsys).err
    command(line, capsys)
    assert "is complete" in command(f"{line} --resume", capsys).err
    Path("ukbench-results/99990101-000000").mkdir()
    assert command(f"{line} --resume", capsys).status == 0
    assert Path("ukbench-results/latest").resolve().name == "99990101-000000"


@pytest.mark.parametrize("finished", [0, 1])
def test_a_stopped_run_is_finished_and_nothing_is_run_twice(finished, monkeypatch, capsys):
    check_rows, seen = evaluation.check_rows, []

    def stop_once(group, *rest):
        seen.append(group[0].plan.job.case.params["M"])
        if len(seen) == finished + 1:
            raise KeyboardInterrupt
        return check_rows(group, *rest)

    monkeypatch.setattr(evaluation, "check_rows", stop_once)
    assert command(f"{LINE} --out out", capsys).status == 130
    if finished:
        kept = ukbench.load_results("out").rows
        for line, told in (
            (f"{LINE} --seed 1", "--seed was 0, not 1"),
            (f"{LINE} -k M=9", "lacks"),
        ):
            status, _, err = command(f"{line} --out out --resume", capsys)
            assert (status, told in err) == (2, True), err
    assert command(f"{LINE} --out out --resume", capsys).status == 0
    results = ukbench.load_results("out")
    assert (results.complete, [row.status for row in results.rows]) == (True, ["ok"] * 6)
    assert seen == [8, 9][: finished + 1] + [8, 9, 10][finished:]
    assert not finished or results.rows[:2] == kept
