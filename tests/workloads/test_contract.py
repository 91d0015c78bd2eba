"""What every registered op must do, on every registered target."""

from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import OTHER_IREE, check
from ukbench.targets import TARGETS
from ukbench.workloads import WORKLOADS

EXAMPLES = {
    "matmul": "matmul M=37 N=21 K=45 dtype=bf16",
    "attention": "attention B=2 H=4 Hkv=2 Sq=37 Sk=150 D=24 dtype=bf16 causal=true mask=bool",
    "paged_attention": "paged_attention H=6 Hkv=2 D=24 P=7 lengths=[33,1,70]",
    "bgemm": "bgemm tasks=6 T=40 L=2 Gk=3",
    "alternating_matmul_add": "alternating_matmul_add batch=2 M=3 N=2 matmul_batch=2",
    "qwen3_decode": "qwen3_decode case=small layers=2",
    "stream": "stream kernel=triad size=40004 dtype=f32",
}
# The elementwise ops share all their code, so only one of them goes through every engine.
RUN = {**EXAMPLES, "maximum": "maximum a=[5,1,33] b=[7,33] dtype=bf16"}
EXAMPLES = {name: f"{name} a=[5,1,33] b=[7,33]" for name in WORKLOADS} | RUN


@pytest.mark.parametrize("name", WORKLOADS)
def test_inputs_are_seeded_and_fit_the_signature(name):
    op = ukbench.parse_case(EXAMPLES[name]).workload
    for fill in op.fills:
        first, again, other = (op.inputs(fill, np.random.default_rng(seed)) for seed in (1, 1, 2))
        for tensor, *arrays in zip(op.signature.inputs, first, again, other, strict=True):
            assert (arrays[0].shape, arrays[0].dtype) == (tensor.shape, tensor.numpy)
            assert arrays[0].tobytes() == arrays[1].tobytes()
        assert all(first[i].tobytes() != other[i].tobytes() for i in (0, 1))
        shapes = [each.values.shape for each in op.reference(first, fill)]
        assert shapes == [tensor.shape for tensor in op.signature.results]


@pytest.mark.parametrize("name", WORKLOADS)
def test_an_id_reads_back_and_a_named_case_shares_it(name):
    example = ukbench.parse_case(EXAMPLES[name])
    assert ukbench.parse_case(example.id) == example
    for named in WORKLOADS[name].named_cases:
        case = ukbench.parse_case(f"{name.upper()} CASE={named.lower()}")
        assert "case=" not in case.id
        assert (ukbench.parse_case(case.id), case.name) == (case, named)


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "cpu"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_another_target_passes_or_says_why_not(name, target):
    case = TARGETS[target].probe if name == "matmul" else EXAMPLES[name]
    rows = check(case, target=target, baselines=True)
    assert tuple(x for x in rows if (target, x) != ("cuda", "torch")) == TARGETS[target].variants
    for row in rows.values():
        assert (row.op, row.target, row.time_us) == (name, target, None)
        if row.status == "ok":
            assert row.checked == TARGETS[target].checked
        else:
            assert row.status in ("unsupported", "unavailable")
            assert row.message


@pytest.mark.parametrize("name", RUN)
def test_every_variant_and_baseline_passes_on_the_cpu(name):
    rows = check(EXAMPLES[name], baselines=True)
    variants, fills = TARGETS["cpu"].variants, WORKLOADS[name].fills
    assert tuple(rows)[: len(variants)] == variants
    assert "torch" in rows
    with_ukernels = {"stream": ["custom"], "maximum": []}.get(name, ["builtin", "custom"])
    for row in rows.values():
        assert (row.status, row.op, row.target) == ("ok", name, "cpu")
        assert row.family == WORKLOADS[name].family
        has_ukernel = row.variant in with_ukernels
        assert (
            ("left to IREE" in row.message)
            if row.variant == "custom" and not has_ukernel
            else not row.message
        )
        assert [(x.fill, x.calls) for x in row.checks] == [(x, 10 // len(fills)) for x in fills]
        assert bool(row.ukernels_used) == has_ukernel
        assert row.build is None or row.build.replays_commands


@pytest.mark.parametrize("case", [*RUN.values(), f"{EXAMPLES['paged_attention']} cut=batch"])
@pytest.mark.sampled
def test_a_call_is_one_command_buffer(case):
    """Many would slow `off` down, and take IREE minutes to compile in a large graph."""
    flag = "--iree-scheduling-dump-statistics"
    flags = [f"{flag}-format=json", f"{flag}-file=counts.json"]
    (row,) = ukbench.run(case, ukernels="off", compile_flags=flags, compile_only=True, out="o").rows
    assert '"submission-count": 1,' in Path("o", row.folder, "counts.json").read_text()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] * (WORKLOADS[name].family == "graph"))
        for name in RUN
        if name != "matmul"
    ],
)
def test_another_iree_release_runs_it(name):
    options = {"loads": 1, "loops": 2, "warmup": 0, "check_runs": 2}
    results = ukbench.run(EXAMPLES[name], ukernels="off,custom", iree_dir=OTHER_IREE, **options)
    assert [(row.status, row.timing) for row in results.rows] == [("ok", "measured")] * 2
    assert bool(results.rows[1].ukernels_used) == (name != "maximum")
    assert "left to IREE: linalg" not in results.rows[1].message
