import itertools
from pathlib import Path

import pytest
from diagnose.test_shrink import dropping_a_term

import ukbench
from support import command
from ukbench.diagnose.soak.drawing import draws, require_drawable, with_soak_defaults
from ukbench.matrix.selection import Selection
from ukbench.runner.planning import RunPlan
from ukbench.workloads import WORKLOADS


def drawn(cases, count, seed=0, **options):
    selection = with_soak_defaults(Selection(cases=cases, **options))
    plan = RunPlan(selection.jobs(selection.load_matrix()))
    require_drawable(plan.jobs)
    return [job for jobs in itertools.islice(draws(plan.groups, seed), count) for job in jobs]


@pytest.mark.parametrize("op", WORKLOADS)
def test_every_op_has_shapes_to_draw(op):
    assert len({job.case for job in drawn(op, 20)}) > 5


def test_draws_keep_to_the_sizes_and_types_given_and_follow_the_seed():
    one, same, other = (drawn("gemm m=100 dtype=bf16", 200, seed) for seed in (0, 0, 1))
    assert one == same != other
    sizes = {job.case.params["M"] for job in one}
    assert {1, 63, 64, 65} <= sizes and max(sizes) <= 100
    assert {job.case.params["dtype"] for job in one} == {"bf16"}


def test_every_shape_runs_on_a_target_that_refuses_most():
    results = ukbench.run("matmul M=N=K=200 dtype=i8", target="npu4-sim", soak=3, out="out")
    assert {row.status for row in results.rows} == {"ok"} and len(results.rows) >= 3
    assert list(Path("out/rows").iterdir()) == []


def test_a_failure_is_shrunk_and_keeps_its_files():
    options = dropping_a_term("UK_K > 2")
    results = ukbench.run("matmul M=2 N=2 K=9", soak=2, seed=1, **options)
    row = next(row for row in results.rows if row.status == "wrong")
    assert row.message.endswith("shrunk to matmul M=1 N=1 K=3 dtype=f32 in shrunk/1")
    assert Path("out", row.folder, "reproduce.sh").exists()
    assert ukbench.load_results("out/shrunk/1").rows[0].status == "wrong"


def test_it_ends_at_its_time_or_when_no_shape_is_left():
    assert len(ukbench.run("add", ukernels="off", soak="0.01s").rows) == 1
    assert len(ukbench.run("add n=2", ukernels="off", soak="1h").rows) == 2


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("--soak 0", "takes a count"),
        ("--soak 10x", "takes a count"),
        ("--soak 5 --baselines", "exclude each other"),
        ("add a=[2,3] b=[3] --soak 5", "no sizes to draw"),
        ("matmul dtype=f9 --soak 5", "f9"),
        ("conv --target npu1-sim --soak 5", "takes only matmul"),
    ],
)
def test_a_soak_that_cannot_run_says_why(words, told, capsys):
    status, _, err = command(f"run {words}", capsys)
    assert (status, told in err) == (2, True), err


def test_a_target_that_takes_no_shape_is_named():
    rows = ukbench.run(
        "matmul M=N=K=8 dtype=f16", ukernels="off", target="cpu,npu4-sim", soak=1
    ).rows
    assert [(row.target, row.status) for row in rows if row.status != "ok"] == [
        ("npu4-sim", "unsupported")
    ]
