"""bgemm and alternating_matmul_add."""

import numpy as np
import pytest

import ukbench
from support import check, check_module, command, reproduce
from support.fakes import fills_that_catch

SMALL = "bgemm tasks=6 T=40 L=2 Gk=3"


def accumulate(op, a, b, c):
    return c + np.einsum("gklij,gkljn->glin", a, b).reshape(c.shape)


@pytest.mark.parametrize(
    ("case", "input_bytes", "flops"),
    [
        ("benchmark_bgemm case=Case0", 262_144_000 + 65_536_000, 8_388_608_000 + 32_768_000),
        ("bgemm case=Case1", 33_554_432 + 8_388_608, 1_073_741_824 + 4_194_304),
        ("bgemm case=Case2", 134_217_728 + 33_554_432, 4_294_967_296 + 16_777_216),
        ("bgemm case=Case3", 134_217_728 + 33_554_432, 4_294_967_296 + 16_777_216),
        ("bgemm case=Case4", 33_554_432 + 4_194_304, 1_073_741_824 + 4_194_304),
        ("bgemm case=Bgemm64", 1_048_576 + 131_072, 16_777_216 + 131_072),
        ("alternating_matmul_add", 262_144, 4_194_304 + 16384),
        ("alternating_matmul_add case=Case1", 524_288_000, 8_388_608_000 + 32_768_000),
        ("alternating_matmul_add case=Case2", 469_762_048, 4_294_967_296 + 41_943_040),
    ],
)
def test_the_named_cases_have_their_published_sizes(case, input_bytes, flops):
    op = ukbench.parse_case(case).workload
    assert (sum(each.nbytes for each in op.signature.inputs), op.flops) == (input_bytes, flops)


@pytest.mark.parametrize(
    ("case", "dispatches"), [("bgemm case=Case0", 1000), ("alternating case=Case2", 256 + 512)]
)
@pytest.mark.sampled
def test_every_task_is_a_dispatch_of_one_recorded_graph(case, dispatches):
    (row,) = ukbench.run(case, ukernels="custom", compile_only=True).rows
    assert (row.build.dispatches, row.build.replays_commands) == (dispatches, True)
    assert len(row.ukernels_used) == 1


def test_a_large_graph_gets_a_multiple_of_the_timeout():
    (row,) = ukbench.run("bgemm tasks=2048 T=1", ukernels="off", timeout=0.25).rows
    assert (row.status, "within 1 s" in row.message) == ("timeout", True)


def test_bgemm_reads_c_and_sums_over_its_grid():
    assert fills_that_catch(SMALL, accumulate) == []
    for fault in (
        lambda op, a, b, c: accumulate(op, a, b, 0 * c),
        lambda op, a, b, c: accumulate(op, a[:, 1:], b[:, 1:], c),
        lambda op, a, b, c: accumulate(op, a, b, accumulate(op, a, b, c)),
    ):
        assert fills_that_catch(SMALL, fault) == ["integers", "real"]


def test_c_is_written_in_place_and_reset_before_every_call():
    options = {"loads": 2, "loops": 3, "warmup": 1, "check_runs": 4}
    rows = ukbench.run(SMALL, ukernels="custom", baselines=True, out="out", **options).rows
    for row in rows:
        assert (row.status, row.outputs) == ("ok", "caller-owned")
        assert sum(each.calls for each in row.checks) == 4 + 2 * 4
    assert reproduce(rows[0]).returncode == 0


@pytest.mark.full
def test_an_edited_module_may_update_c_or_leave_it():
    text = ukbench.parse_case(SMALL).workload.mlir()
    assert check_module(text, SMALL).outputs == "caller-owned"
    check_module(text.replace(" {iree.abi.output = 0 : index}", ""), SMALL)
    rows = check(SMALL, mlir="edited.mlir", ukernels="custom", baselines=True).values()
    assert {(row.status, row.outputs) for row in rows} == {("ok", "allocated")}


def test_a_fault_in_the_second_result_is_named():
    case = "alternating_matmul_add batch=2"
    text = ukbench.parse_case(case).workload.mlir().replace("arith.addf", "arith.subf")
    row = check_module(text, case)
    assert row.status == "wrong"
    assert "result 1:" in row.message and "result 0:" not in row.message


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("bgemm", "needs tasks, or one of case=Case0,"),
        ("bgemm tasks=5", "not a multiple of Gk=2"),
        ("bgemm tasks=2000000000", "the limit is 8192"),
        ("alternating batch=3 N=2 add_batch=4", "add_batch=4 does not divide batch x N = 6"),
        ("alternating batch=100000", "the limit is 8192"),
    ],
)
def test_impossible_parameters_exit_2(case, cause, capsys):
    done = command(f"run {case}", capsys)
    assert done.status == 2
    assert cause in done.err
