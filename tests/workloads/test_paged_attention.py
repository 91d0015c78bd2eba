from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import QUICK, check, check_module, command
from support.fakes import datasets, fills_that_catch, softmax_mean
from ukbench.workloads.paged_attention import PagedAttention

LONG = "paged_attention H=16 Hkv=2 D=128 P=128 lengths=[8192,8000]"
# Inputs in bytes and FLOPs, as published with the cases.
PUBLISHED = {
    "Case1": (1_075_053_568, 17_179_869_184),
    "Case2": (269_615_360, 17_179_869_184),
    "Case3": (539_099_392, 34_359_738_368),
    "SpmdSmall1": (100_786_272, 1_610_612_736),
    "ManualSmall1": (69_644, 270_336),
    "ManualSmall2": (81_940, 4_194_304),
    "CaseSmall1": (3652, 33_792),
    "CaseSmall2": (2628, 31_744),
    "CaseSmall3": (8772, 131_072),
    "CaseVarSeq2": (7304, 51_200),
    "CaseVarSeq4": (35_088, 245_760),
}


def decode(op, q, keys, values, table, lengths, extra=0, wrong_page=None, scale=1, heads=None):
    """Token by token, and right as it stands. Faults are in the last sequence alone."""
    out = np.empty(q.shape, np.float32)
    kv_heads = np.array([heads(h) if heads else h // (op.H // op.Hkv) for h in range(op.H)])
    for b, kv in np.ndindex(op.B, op.Hkv):
        is_last = b == op.B - 1
        tokens = np.arange(lengths[b] + extra * is_last)
        pages = table[b, tokens // op.P]
        if is_last and wrong_page is not None:
            pages = np.where(tokens // op.P == wrong_page, (pages + 1) % len(keys), pages)
        k, v = (pool[pages, tokens % op.P, kv].astype(np.float32) for pool in (keys, values))
        group = kv_heads == kv
        out[b, group] = softmax_mean(q[b, group].astype(np.float32) @ k.T * scale, v, q.dtype)
    return out


FAULTS = {
    "zeros": lambda op, q, *_: np.zeros(q.shape),
    "the mean of V": partial(decode, scale=0),
    "the scale of dense attention": partial(decode, scale=128**-0.5),
    "heads grouped the wrong way": partial(decode, heads=lambda h: h % 2),
    "a wrong first page": partial(decode, wrong_page=0),
    "a wrong page": partial(decode, wrong_page=37),
    "a token past the length": partial(decode, extra=1),
    "a token short": partial(decode, extra=-1),
}


@pytest.mark.parametrize("case", [LONG, LONG.replace("8000", "8192"), f"{LONG} dtype=f32"])
def test_each_planted_fault_is_caught(case):
    assert fills_that_catch(case, decode) == []
    assert [name for name, fault in FAULTS.items() if not fills_that_catch(case, fault)] == []


def test_pages_repeat():
    op, data = datasets(LONG)
    used = data["real"][0][3][:, : op.shapes.pages]
    assert len(np.unique(used)) < used.size


@pytest.mark.parametrize("name", PagedAttention.named_cases)
def test_the_named_cases_have_their_published_sizes(name):
    op = ukbench.parse_case(f"paged_attention case={name}").workload
    assert (sum(each.nbytes for each in op.signature.inputs), op.flops) == PUBLISHED[name]


@pytest.mark.parametrize(
    ("op", "tasks"),
    [
        ("paged_attention_unroll", [1024, 512]),
        ("paged_attention_unroll_manual_scope", [1024, 512]),
        ("batch_paged_attention", [4096, 2048]),
        ("spmd_paged_attention", [1, 1]),
    ],
)
def test_each_cut_has_its_published_number_of_tasks(op, tasks):
    modules = [ukbench.parse_case(f"{op} case=Case{n}").workload.mlir() for n in (1, 2)]
    assert [text.count("util.call") for text in modules] == tasks


@pytest.mark.parametrize(("cut", "steps"), [("unroll", 9 * 2 + 9), ("batch", 2 * 67)])
@pytest.mark.sampled
def test_a_cut_is_compiled_into_that_graph(cut, steps):
    # More sequences than one step of `batch` takes, and more pages than one of `unroll`.
    case = f"paged_attention B=18 H=6 Hkv=2 D=8 P=2 lengths=[133,5] cut={cut}"
    rows = check(case, ukernels="off,custom")
    assert [(row.status, row.message) for row in rows.values()] == [("ok", "")] * 2
    assert rows["off"].build.dispatches > rows["custom"].build.dispatches == 4 * steps
    assert len(rows["custom"].ukernels_used) == 8 if cut == "batch" else 4


@pytest.mark.parametrize(
    ("right", "wrong"), [("arith.cmpi slt", "arith.cmpi sle"), ("[%page, ", "[%entry, ")]
)
def test_a_fault_planted_in_the_module_is_caught(right, wrong):
    case = "paged_attention H=4 D=64 P=128 context=8000"
    text = ukbench.parse_case(case).workload.mlir()
    assert check_module(text.replace(right, wrong), case).status == "wrong"


def test_groups_that_no_tile_divides_pass_on_irees_code():
    row = check("paged B=2 H=21 D=64 P=7 context=7", ukernels="off")["off"]
    assert (row.status, row.message) == ("ok", "")


def test_an_alias_selects_its_cut():
    (job,) = ukbench.list_jobs(suite="graphs-small", keyword="batch_paged_attention", ukernels="on")
    assert job.case.params["cut"] == "batch"


def test_spellings_share_an_id():
    def case_id(text):
        return ukbench.parse_case(text).id

    spelled = "paged_attention B=256 H=16 D=128 P=128 context=8192 cut=unroll"
    assert case_id("paged_attention_unroll case=Case1") == spelled
    assert case_id("paged_attention case=Case1 cut=unroll_manual_scope") == spelled
    assert case_id(f"{spelled} max_model_len=32768 Hkv=1 dtype=bfloat16") == spelled
    assert case_id("paged case=Case1 cut=unroll lengths=8192,8192") == spelled
    assert case_id("paged case=Case2 cut=unroll B=256 H=16 P=128 context=8192") == spelled
    ragged = "paged_attention B=4 H=1 D=1 P=1 lengths=[33,128] cut=spmd"
    assert case_id("paged H=1 D=1 P=1 lengths=[33, 128, 33, 128]") == ragged
    assert case_id("paged B=4 H=1 D=1 P=1 lengths=33,128") == ragged


@pytest.mark.parametrize("layout", ["cases = []", '[[suites.default.cases]]\nop = "qwen3"'])
def test_ragged_lengths_survive_the_matrix(layout):
    Path("tracked.toml").write_text(f"[suites.default]\n{layout}\n")
    ukbench.add_cases("paged_attention case=CaseVarSeq4")
    assert ukbench.list_jobs()[-1].case.name == "CaseVarSeq4"


def test_ragged_lengths_survive_the_results():
    results = ukbench.run("paged case=CaseVarSeq2", ukernels="custom", out="out", **QUICK)
    assert ukbench.load_results("out").rows == results.rows
    assert results.rows[0].params["lengths"] == [33, 17]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("paged_attention", "needs H and D and P and context, or one of case=Case1,"),
        ("paged_attention Case1", "write case=Case1"),
        ("paged_attention case=Case9", "Valid: Case1, Case2"),
        ("paged_attention case=Case1 Hkv=3", "H=16 is not a multiple of Hkv=3"),
        ("paged_attention case=Case1 context=40000", "exceed max_model_len=32768"),
        ("paged_attention case=Case1 lengths=[1,2,3]", "do not repeat evenly over B=256"),
        ("paged_attention case=Case1 lengths=[5,0]", "must be at least 1"),
        ("paged_attention H=1 D=1 P=1 context=4 lengths=[4]", "not both"),
        ("batch_paged_attention case=Case1 cut=spmd", "means cut=batch"),
        ("batch_paged_attention H=1 D=1 P=1 context=2000000000", "the limit is 8192"),
    ],
)
def test_impossible_parameters_exit_2(case, cause, capsys):
    done = command(f"run {case}", capsys)
    assert done.status == 2
    assert cause in done.err
