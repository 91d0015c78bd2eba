import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from ukbench import api
from ukbench.cli.commands.history import history
from ukbench.core.errors import UsageError
from ukbench.history.store import load_history
from ukbench.interop.amd_aie.history_file import identity_of_test
from ukbench.interop.amd_aie.names import UpstreamTest

NAME = "matmul_512_512_4096_bf16_f32_O3_npu1_4col_outline_ctrlpkt_benchmark"


def run(commit, time="100", unit="us", cpu="A CPU", name=NAME):
    tests = [{"name": name, "time_mean": time, "time_mean_unit": unit}]
    return {"commit_hash": commit, "cpu": cpu, "tests": tests}


def window(start, stop):
    return [run(f"c{number}") for number in range(start, stop)]


def invoke(*words):
    return CliRunner().invoke(history, words, catch_exceptions=False)


def import_(runs, folder="h", encoding="utf-8"):
    Path("in.json").write_text(json.dumps(runs), encoding)
    return invoke("import", "in.json", "--history", folder)


def load(folder="h"):
    return load_history(Path(folder), pytest.fail)


def numbers(folder="h"):
    return [int(each.commit[1:]) for each in load(folder).runs]


def test_each_test_of_the_aie_suite_maps_back_to_its_row():
    jobs = list(api.list_jobs(suite="aie"))
    assert jobs
    for job in jobs:
        name = UpstreamTest.of(job.case, job.target, job.variant, job.config).name(is_timed=True)
        row = identity_of_test(name, "npu")
        expected = (job.case.id, job.target, job.variant, job.runtime, job.config)
        assert (row.case, row.target, row.variant, row.runtime, row.config) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("matmul_benchmark_8_8_8_{}", "matmul_8_8_8_{}_benchmark"),
        ("matmul_8_8_8_{}_ukernel_benchmark", "matmul_8_8_8_{}_ukernel_chess_benchmark"),
        ("matmul_8_8_8_{}_outline_empty_benchmark", "matmul_8_8_8_{}_callrepl_0_outline_benchmark"),
        ("matmul4d_16_128_8_{}_benchmark", "matmul4d_512_4096_512_{}_benchmark"),
    ],
)
def test_a_renamed_test_is_one_series(old, new):
    import_([run("c0", name=name.format("bf16_f32_O3_npu1_4col")) for name in (old, new)])
    (series,) = load().series
    assert series.runs.tolist() == [0, 1]
    assert series.row.case.startswith("matmul M=")


@pytest.mark.parametrize(
    "name",
    [
        "matmul_1024_1024_1024_i8_i32_npu1_4col_pdi_load_only_benchmark",
        "softmax_4096_32_bf16_npu1_4col_chess_ukernel_chess_ctrlpkt_benchmark",
        NAME.replace("bf16", "f8"),
        f"{NAME}_0123abcd",
    ],
)
def test_any_other_test_keeps_its_name(name):
    row = identity_of_test(name, "npu")
    assert (row.case, row.target) == (name, "npu1")


def test_units_a_bom_and_missing_values():
    times = [("1.5", "ms"), ("", "us"), (None, None), ("N/A", "us"), (80.4, "us"), ("2000", "ns")]
    outcome = import_([run(None, *each) for each in times], encoding="utf-8-sig")
    assert f"{NAME} has no time in 3 runs" in outcome.stderr
    (series,) = load().series
    assert (series.runs.tolist(), series.values.tolist()) == ([0, 4, 5], [1500, 80.4, 2])


@pytest.mark.parametrize(
    ("corrupt", "sound"),
    [
        ("4 1 3 8 9 2 7 6", "90.1 94.9 90.0 89.9 90.1 89.9 90.7 90.0"),
        ("55 61 04 58 49 52", "9.55 9.61 9.04 9.58 9.49 9.52"),
        ("4 1 3", "117 102 108"),
        ("", "100 100 50 50"),
    ],
)
def test_a_time_of_which_only_the_decimals_were_recorded_is_left_out(corrupt, sound):
    outcome = import_([run(f"c{i}", x) for i, x in enumerate(f"{corrupt} {sound}".split())])
    (series,) = load().series
    assert series.values.tolist() == [*map(float, sound.split())]
    assert (f"{NAME} has a corrupt time" in outcome.stderr) == bool(corrupt)


def test_equal_runs_without_a_commit_are_all_kept_once():
    import_([run(None)] * 3)
    assert "added 0 runs" in import_([run(None)] * 3).stdout
    assert len(load().runs) == 3


def test_a_change_of_host_is_no_step():
    import_(
        [run(f"c{n}", *(("100", "us", "A") if n < 8 else ("200", "us", "B"))) for n in range(16)]
    )
    assert len(load().series) == 2
    assert json.loads(invoke("steps", "--json", "--history", "h").stdout) == []


def test_a_reversed_file_turns_a_speedup_into_a_slowdown():
    runs = [run(f"{number:040}", "200" if number < 6 else "100") for number in range(16)]
    for folder, given, expected in (("a", runs, (6, 200, 100)), ("b", runs[::-1], (5, 100, 200))):
        import_(given, folder)
        (step,) = json.loads(invoke("steps", "--json", "--history", folder).stdout)
        assert step["case"] == "matmul M=512 N=512 K=4096 dtype=bf16"
        assert step["commit"] == f"{expected[0]:040}"
        assert (step["before_us"], step["after_us"]) == expected[1:]


@pytest.mark.parametrize("starts", [(0, 4, 8), (8, 4, 0), (8, 0, 4), (0, 8, 0, 4)])
def test_overlapping_windows_join_in_any_order(starts):
    for start in starts:
        import_(window(start, start + 6))
    assert numbers() == list(range(14))
    assert len(list(Path("h").glob("*/*"))) == 14


def test_windows_imported_on_two_branches_merge():
    import_(window(0, 8), "h")
    import_(window(0, 9), "b")
    import_(window(5, 12), "c")
    files = list(Path().glob("*/*/*.json"))
    assert len({file.name for file in files}) == len(files)
    for branch in "bc":
        shutil.copytree(branch, "h", dirs_exist_ok=True)
    assert numbers() == list(range(12))


def test_branches_that_disagree_on_the_order_lose_no_run():
    import_(window(0, 5), "h")
    import_(window(0, 5)[::-1], "b")
    shutil.copytree("b", "h", dirs_exist_ok=True)
    assert sorted(numbers()) == list(range(5))


def test_a_deleted_run_is_imported_back_into_its_place():
    import_(window(0, 5))
    sorted(Path("h").glob("*/*"))[2].unlink()
    assert numbers() == [0, 1, 3, 4]
    import_(window(0, 5))
    assert numbers() == list(range(5))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"format": 1, "rows": []}, "missing required field `tests`"),
        ([run("c0"), 7], r"got `int` - at `\$\[1\]`"),
        ([run("c0"), run("c1", unit="cycles")], "time_mean_unit 'cycles'"),
        ([], "holds no times"),
    ],
)
def test_a_bad_file_is_refused_whole(document, cause):
    with pytest.raises(UsageError, match=cause):
        import_(document)
    assert not Path("h").exists()
