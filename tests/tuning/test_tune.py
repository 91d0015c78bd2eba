"""`ukbench tune` on the real compiler. Speeds are planted, since no test judges a time."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

import ukbench
from support import check, command
from support.guarded import BEST
from ukbench.results.rows import Samples
from ukbench.targets.cpu.matmul_plan import MatmulPlan
from ukbench.toolchain.tunings import Tuning, load_tunings, tuning_file, update_tunings
from ukbench.tuning import searching

CASE = "matmul M=15 N=70 K=90 dtype=f32"
PROBLEM = "matmul f32 B=1 M=15 N=70 K=90"
PACKED = {
    "kernel": "packed",
    "block_m": BEST.tile_m,
    "block_n": BEST.tile_n,
    "block_k": 32,
    "tile_m": BEST.tile_m,
    "tile_n": BEST.tile_n,
}


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(searching, "_CANDIDATES_AT_ONCE", 1)
    monkeypatch.setattr(searching, "_SEARCH", (2, 0.001))
    monkeypatch.setattr(searching, "_CONFIRMATION", (2, 0.001))


def plant_times(monkeypatch, *packed_us):
    """In each race in turn, `packed` takes this long, and any other kernel 100 us."""
    real, times = searching.race, iter(packed_us)

    def timed(row, time_us):
        time_us = time_us if "packed" in row.ukernels_used[0] else 100
        loads = [[time_us * (1 + index / 1000)] for index in range(4)]
        samples = Samples(fill="real", seed=0, warmup=0, device_us=loads, host_total_us=[])
        return replace(row, samples=samples) if row.samples else row

    def race(*arguments):
        time_us = next(times)
        return [timed(row, time_us) for row in real(*arguments)]

    monkeypatch.setattr(searching, "race", race)


def store(parameters=PACKED, threads=1):
    update_tunings(
        [Tuning(problem=PROBLEM, family=BEST.name, threads=threads, parameters=parameters)]
    )


def tune():
    (outcome,) = ukbench.tune(CASE, budget=0.001, threads=1)
    return outcome


def custom(**options):
    return check(CASE, ukernels="custom", threads=1, check_runs=2, **options)["custom"]


def test_a_confirmed_winner_is_stored_and_used_by_run_and_compile(monkeypatch, capsys):
    plant_times(monkeypatch, 50, 80)
    outcome = command(f"tune {CASE} --budget 0.001 --threads 1", capsys)
    assert (outcome.status, "stored: 1.25x" in outcome.out) == (0, True), outcome
    (choice,) = load_tunings()
    assert (choice.problem, choice.parameters["kernel"]) == (PROBLEM, "packed")
    assert PROBLEM in command("tune --list", capsys).out

    row = custom()
    assert (row.status, row.build.tuned) == ("ok", {PROBLEM: choice.parameters})
    assert row.message.startswith("tuned: kernel=packed")
    source = Path("out", row.folder, "source.mlir")
    assert "packed" in ukbench.compile_mlir(source, "a.vmfb", threads=1).ukernels_used[0]
    plain = custom(tuning=False)
    assert (plain.build.tuned, "packed" in plain.ukernels_used[0]) == ({}, False)


def test_a_winner_of_the_search_that_a_fresh_measurement_does_not_confirm_is_not_kept(monkeypatch):
    plant_times(monkeypatch, 50, 99.5)
    assert (tune().verdict, tuning_file().exists()) == ("unchanged", False)


def test_a_wrong_candidate_never_wins_and_a_wrong_stored_choice_is_dropped(monkeypatch):
    plant_times(monkeypatch, 1, 1, 1)
    right = MatmulPlan.c_source

    def lacking_a_term(plan, symbol):
        text = right(plan, symbol)
        return text.replace("CALL_K 90", "CALL_K 89") if plan.kernel == "packed" else text

    monkeypatch.setattr(MatmulPlan, "c_source", lacking_a_term)
    (outcome,) = ukbench.tune(CASE, budget=0.001, threads=1, cache_dir="spoiled")
    assert (outcome.verdict, load_tunings()) == ("unchanged", ())
    assert ["kernel=packed" in each and "wrong" in each for each in outcome.faults] == [True]
    store()
    assert "--no-tuning" in custom(cache_dir="spoiled").message
    (outcome,) = ukbench.tune(CASE, budget=0.001, threads=1, cache_dir="spoiled")
    assert (outcome.verdict, load_tunings()) == ("dropped", ())


def test_a_stored_choice_that_has_become_slower_is_dropped(monkeypatch):
    store()
    store(threads=7)
    plant_times(monkeypatch, 100, 100, 100, 150, 150, 150)
    assert [tune().verdict, tune().verdict] == ["unchanged", "dropped"]
    assert [each.threads for each in load_tunings()] == [7]


def test_a_choice_holds_only_for_its_threads_and_where_it_fits(monkeypatch):
    store(threads=2)
    assert custom().build.tuned == {}
    store({**PACKED, "tile_n": "16\n#error"})
    row = custom()
    assert (row.status, row.build.tuned, "does not fit" in row.message) == ("ok", {}, True)
    plant_times(monkeypatch, 150)
    assert (tune().verdict, [each.threads for each in load_tunings()]) == ("dropped", [2])


def test_the_largest_blocks_still_link():
    problem, blocks = "matmul f32 B=1 M=3100 N=2048 K=1024", {"block_n": 2048, "block_k": 1024}
    update_tunings(
        [Tuning(problem=problem, family=BEST.name, threads=1, parameters=PACKED | blocks)]
    )
    options = {"ukernels": "custom", "threads": 1, "compile_only": True}
    (row,) = ukbench.run("matmul M=3100 N=2048 K=1024", **options).rows
    assert (row.status, list(row.build.tuned)) == ("compiled", [problem])


def test_a_case_with_nothing_to_tune_exits_2(capsys):
    outcome = command("tune add n=64", capsys)
    assert (outcome.status, "no ukernel with parameters" in outcome.out) == (2, True)


def test_the_file_opens_as_editors_save_it_and_a_damaged_one_is_named_and_left(capsys):
    store()
    stored, text = load_tunings(), tuning_file().read_text()
    tuning_file().write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert load_tunings() == stored
    for damaged, cause in (
        (text[:-9], "is no tuning file"),
        (json.dumps({"format": 2}), "format 2"),
    ):
        tuning_file().write_text(damaged)
        outcome = command(f"tune {CASE}", capsys)
        assert (outcome.status, f"{tuning_file()}" in outcome.err, cause in outcome.err) == (
            2,
            True,
            True,
        )
        assert tuning_file().read_text() == damaged
    rows = check(CASE, ukernels="off,custom", check_runs=2)
    assert (rows["off"].status, "--no-tuning" in rows["custom"].message) == ("ok", True)
