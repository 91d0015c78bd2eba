import numpy as np
import pytest

import ukbench
from support import check, check_module, command, reproduce
from support.fakes import datasets, fills_that_catch

SMALL = "qwen3_decode case=small"
# The model's heads, pages and length, with fewer of them and narrower weights.
LONG = "qwen3_decode B=2 hidden=512 mlp=512 H=10 Hkv=2"


def with_changed(name, change):
    def kernel(op, *inputs):
        named = dict(zip(op.tensors, inputs, strict=True))
        named[name] = change(op, named[name].copy())
        return op.reference(list(named.values()), "real")[0].values

    return kernel


def wrong_page(op, table):
    table[1, 5] = table[0, 5]
    return table


def flat_attention(op, gains):
    return 0 * gains


FAULTS = {
    "a wrong page": with_changed("table", wrong_page),
    "no table": with_changed("table", lambda op, table: np.sort(table, None).reshape(table.shape)),
    "a token past the length": with_changed("lengths", lambda op, lengths: lengths + 1),
    "the mean of V": with_changed("g_q", flat_attention),
    "no rotation": with_changed("sin", lambda op, sines: 0 * sines),
}


@pytest.mark.parametrize("case", [LONG, f"{LONG} layers=4", f"{SMALL} layers=40"])
def test_each_planted_fault_is_caught(case):
    assert fills_that_catch(case, with_changed("table", lambda op, table: table)) == []
    assert [name for name, fault in FAULTS.items() if not fills_that_catch(case, fault)] == []


@pytest.mark.parametrize(
    ("right", "wrong", "result"),
    [
        # The new token is stored, but not attended to.
        ("%length = arith.index_cast %length_i32 :", "%length = arith.index_cast %short :", 0),
        ("iree_linalg_ext.yield %new", "iree_linalg_ext.yield %old", 1),
    ],
)
@pytest.mark.sampled
def test_a_fault_with_the_new_token_is_caught(right, wrong, result):
    if "%short" in wrong:
        wrong = f"%i = arith.constant 1 : i32\n%short = arith.subi %length_i32, %i : i32\n{wrong}"
    row = check_module(ukbench.parse_case(LONG).workload.mlir().replace(right, wrong), LONG)
    assert row.status == "wrong"
    assert f"result {result}:" in row.message


def test_only_the_new_tokens_slots_may_change():
    op, data = datasets(SMALL)
    inputs, (_, *pools) = data["real"]
    for before, after in zip(inputs[1:3], pools, strict=True):
        changed = (after.values != before.astype(np.float32)) | (after.bound > 0)
        slots = np.flatnonzero(changed.reshape(-1, op.Hkv * op.D).any(axis=1))
        assert list(slots) == sorted(inputs[-1])


@pytest.mark.full
def test_forty_layers_run_on_one_set_of_weights():
    one, forty = (ukbench.parse_case(f"{SMALL} layers={n}").workload for n in (1, 40))
    assert (forty.signature, forty.flops) == (one.signature, 40 * one.flops)
    row = check(f"{SMALL} layers=40", ukernels="custom")["custom"]
    assert (row.status, row.message) == ("ok", "")
    assert {name.split("_")[1] for name in row.ukernels_used} == {"matmul", "paged"}
    assert reproduce(row).returncode == 0


def test_the_default_is_one_layer_of_qwen3_14b():
    case = ukbench.parse_case("qwen3_14b_decode case=GraphExecutionBatch16Seq3500")
    assert case == ukbench.parse_case("qwen3_decode")
    assert case.id == "qwen3_decode B=16 context=3500 layers=1"
    op = case.workload
    assert sum(x.nbytes for name, x in op.tensors.items() if name.startswith("w_")) == 660_602_880
    assert 2 * op.shapes.pool.nbytes == 360_710_144
    assert op.flops == 10_569_646_080 + 1_146_880_000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run qwen3_decode layers=41", "must be at most 40"),
        ("run qwen3_decode H=41", "not a multiple of Hkv=8"),
        ("run qwen3_decode D=127", "must be even"),
        (f"run {SMALL} context=201", "exceeds capacity=200"),
        (f"data {SMALL} --fill integers -o data", "has no integers data"),
    ],
)
def test_impossible_parameters_exit_2(line, cause, capsys):
    done = command(line, capsys)
    assert done.status == 2
    assert cause in done.err
