"""What every registered op must do, on every registered target."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import ukbench
from support import OTHER_IREE, check, command, has_ascend_compiler
from ukbench.targets import TARGETS
from ukbench.workloads import WORKLOADS

# A new op needs a line here, and nothing else in this file.
EXAMPLES = {
    "matmul": "matmul M=37 N=21 K=45 dtype=bf16",
    "grouped_matmul": "grouped_matmul groups=[5,0,14,1] N=21 K=45 dtype=bf16",
    "conv": "conv C=6 H=9 W=11 F=21 kernel=3 padding=1 bias=true constant_weights=false",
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
# What these ops must not lose on the CPU: a PyTorch baseline, and a ukernel in exactly these
# variants. An op that is not named may have either or neither.
CPU_UKERNELS = {
    "matmul": "builtin custom",
    "grouped_matmul": "builtin custom",
    "conv": "custom",
    "attention": "builtin custom",
    "paged_attention": "builtin custom",
    "bgemm": "builtin custom",
    "alternating_matmul_add": "builtin custom",
    "qwen3_decode": "builtin custom",
    "stream": "custom",
    "maximum": "",
}
# The AIE compiler does not pad, so it takes only sizes that its tiles divide.
WHOLE_TILES = {
    "matmul": "matmul M=256 N=256 K=256 dtype=bf16",
    "attention": "attention H=2 Sq=256 Sk=128 D=64 dtype=bf16 mask=bool",
    "bgemm": "bgemm tasks=6 T=64 L=2 Gk=3",
}
# npu4 multiplies bf16 only in its ukernels.
ON_NPU4 = WHOLE_TILES | {"matmul": "matmul M=256 N=256 K=256 dtype=i8"}

# As in the graphs-small suite, which other tests compile for Ascend too.
SMALL_GRAPHS = {
    "attention": "attention B=2 H=4 Hkv=2 Sq=100 Sk=100 D=32 dtype=bf16 causal=true",
    "paged_attention": "paged_attention case=CaseVarSeq4",
    "bgemm": "bgemm case=Bgemm64",
    "alternating_matmul_add": "alternating_matmul_add batch=4 M=2 N=3 matmul_batch=2 add_batch=3",
}


class Support(NamedTuple):
    # The variants of each op. "*" stands for every op that is not named.
    ops: dict[str, str]
    # Whether its rows may be `unavailable`, since the machine lacks its device or its compiler.
    may_be_absent: bool = False
    # In place of those in EXAMPLES.
    examples: dict[str, str] | None = None
    # The libraries' rows that it may add.
    baselines: str = ""
    # The ops and variants that it has, but not for their example's types.
    refused: tuple = ()

    def variants(self, op):
        return self.ops.get(op, self.ops.get("*", "")).split()


AIE = {"matmul": "off builtin", "mlir": "off builtin"}
AIE_SIM = {"matmul": "off builtin", "attention": "off builtin", "bgemm": "off"}
ASCEND = {"*": "builtin"} | dict.fromkeys(
    ("matmul", "bgemm", "alternating_matmul_add"), "off builtin"
)
ASCEND |= dict.fromkeys(("conv", "grouped_matmul", "stream", "mlir", "model", "onnx"), "")
CUDA = {"*": "off"} | dict.fromkeys(
    ("matmul", "attention", "paged_attention", "stream", "mlir", "model", "onnx"), "off custom"
)
# What each target must support, and no more.
SUPPORT = {
    "cpu": Support({"*": "off builtin custom"}),
    "npu1": Support(AIE, may_be_absent=True, examples=WHOLE_TILES),
    "npu4": Support(AIE, may_be_absent=True, examples=ON_NPU4),
    "npu1-sim": Support(AIE_SIM, examples=WHOLE_TILES),
    "npu4-sim": Support(AIE_SIM, examples=ON_NPU4, refused=(("attention", "off"),)),
    "a2a3-sim": Support(ASCEND, may_be_absent=not has_ascend_compiler(), examples=SMALL_GRAPHS),
    "a5-sim": Support(ASCEND, may_be_absent=not has_ascend_compiler(), examples=SMALL_GRAPHS),
    "cuda": Support(CUDA, may_be_absent=True, baselines="torch"),
}
MEND = f"if that is meant, change the target's line of SUPPORT in {Path(__file__).name}"


def assert_has_its_ukernels(row):
    if row.op in CPU_UKERNELS:
        assert bool(row.ukernels_used) == (row.variant in CPU_UKERNELS[row.op].split())
    elif row.role in ("off", "baseline"):
        assert not row.ukernels_used


def test_every_op_has_an_example_and_every_target_a_line():
    for name, case in EXAMPLES.items():
        try:
            assert ukbench.parse_case(case).op == name
        except ukbench.UsageError as error:
            pytest.fail(f"add a small case of {name} to EXAMPLES in {Path(__file__).name}: {error}")
    assert CPU_UKERNELS.keys() <= RUN.keys()
    assert SUPPORT.keys() == TARGETS.keys(), f"SUPPORT in {Path(__file__).name} needs each target"


def test_the_coverage_table_is_what_each_target_must_support(capsys):
    table = command("list --coverage", capsys).out.partition("\n\n")[0]
    header, *lines = (re.split(r"  +", line) for line in table.splitlines())
    assert {op for x in SUPPORT.values() for op in x.ops} <= {"*", *(line[0] for line in lines)}
    for op, *cells in lines:
        for column, cell in zip(header[1:], cells, strict=True):
            wanted = SUPPORT[column.split()[0]].variants(op)
            found = [] if cell.startswith("-") else cell.split(",")
            assert found == wanted, f"{column} has {op} in {found}, not {wanted}; {MEND}"


@pytest.mark.parametrize("name", WORKLOADS)
def test_inputs_are_seeded_and_fit_the_signature(name):
    op = ukbench.parse_case(EXAMPLES[name]).workload
    for fill in op.fills:
        first, again, other = (op.inputs(fill, np.random.default_rng(seed)) for seed in (1, 1, 2))
        for tensor, *arrays in zip(op.signature.inputs, first, again, other, strict=True):
            assert (arrays[0].shape, arrays[0].dtype) == (tensor.shape, tensor.numpy)
            assert arrays[0].tobytes() == arrays[1].tobytes()
        # Later inputs may be the same for every seed, as a table of lengths is.
        assert all(x.tobytes() != y.tobytes() for x, y in zip(first[:2], other[:2], strict=True))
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


@pytest.mark.parametrize("target", [name for name in SUPPORT if name != "cpu"])
def test_another_target_passes_what_it_must_and_refuses_the_rest(target):
    support = SUPPORT[target]
    cases = EXAMPLES | (support.examples or {})
    options = {"target": target, "baselines": True, "check_only": True, "check_runs": 2}
    rows = ukbench.run([*cases.values()], out="out", **options).rows
    variants = [job.variant for job in ukbench.list_jobs(cases["matmul"], target=target)]
    own = [row for row in rows if row.variant not in support.baselines.split()]
    assert [(row.op, row.variant) for row in own] == [(x, y) for x in cases for y in variants]
    for row in rows:
        allowed = ["ok", *["unavailable"] * support.may_be_absent]
        if row in own and row.variant not in support.variants(row.op):
            allowed = ["unsupported"]
        allowed = ["unsupported"] if (row.op, row.variant) in support.refused else allowed
        told = f"{row.case} in {row.variant} on {target} is {row.status}: {row.message}; {MEND}"
        assert row.status in allowed, told
        assert (row.target, row.time_us) == (target, None)
        if row.status == "ok":
            assert row.checked in (("simulation", "final-ir") if "-sim" in target else ("binary",))
        else:
            assert row.message


@pytest.mark.parametrize("name", RUN)
def test_every_variant_and_baseline_passes_on_the_cpu(name):
    rows = check(EXAMPLES[name], baselines=True)
    variants, fills = SUPPORT["cpu"].variants(name), WORKLOADS[name].fills
    calls = math.ceil(10 / len(fills))
    assert list(rows)[: len(variants)] == variants
    assert "torch" in rows or name not in CPU_UKERNELS
    for row in rows.values():
        assert (row.status, row.op, row.target) == ("ok", name, "cpu")
        assert row.family == WORKLOADS[name].family
        assert_has_its_ukernels(row)
        # IREE's own code reads the sizes of the groups on the host, and so cannot replay.
        is_replayed = name != "grouped_matmul" or row.variant == "custom"
        if row.variant == "custom" and not row.ukernels_used:
            assert "left to IREE" in row.message
        else:
            assert bool(row.message) == bool(row.build and not is_replayed)
        assert [(x.fill, x.calls) for x in row.checks] == [(x, calls) for x in fills]
        assert row.build is None or row.build.replays_commands == is_replayed


# The shapes in a grouped matmul depend on its data.
STATIC = [case for name, case in RUN.items() if name != "grouped_matmul"]


@pytest.mark.parametrize("case", [*STATIC, f"{EXAMPLES['paged_attention']} cut=batch"])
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
@pytest.mark.full
def test_another_iree_release_runs_it(name):
    options = {"loads": 1, "loops": 2, "warmup": 0, "check_runs": 2}
    results = ukbench.run(EXAMPLES[name], ukernels="off,custom", iree_dir=OTHER_IREE, **options)
    assert [(row.status, row.timing) for row in results.rows] == [("ok", "measured")] * 2
    custom = results.rows[1]
    assert_has_its_ukernels(custom)
    assert "left to IREE: linalg" not in custom.message or name not in CPU_UKERNELS
