"""Programs that were written from the docs of release 0.1.0 keep working.

The lists are what those docs show. A later release adds to them, and never edits or removes a line.
"""

import inspect
import runpy
import shlex
import signal
import sys
from pathlib import Path

import click
import pytest

import ukbench
from support import CHECKOUT, SMALL, command

FILE = "--function f --input 8x4 --input a.npy --expected c.npy --static --tolerance 0.1"
CASES = f"matmul M=1 {FILE} --suite smoke,llm -k bf16 --matrix m.toml"
CONFIG = "--config cpu=generic --compile-flag=--iree-opt-level=O3"
ROWS = f"{CASES} {CONFIG} --target cpu,cuda --ukernels off,on --runtime streamed --shard 1/2"
TOOLS = "--iree-dir iree --peano-dir peano --vitis-dir vitis"
BUILD = f"{TOOLS} --threads 2 --cache-dir cache --timeout 60 --rebuild --no-tuning"
COMMANDS = [
    f"run {ROWS} {BUILD}",
    "run --baselines --check-only --mlir edited.mlir --out out --seed 1 --check-runs 4",
    "run --compile-only --require-targets --optional-targets a2a3-sim,a5-sim",
    "run --budget 6 --loads 48 --warmup 1 --loops 2 --phases --dispatches --no-roofline",
    "run --cache cold",
    "run --cache warm",
    "run lab.ukb --resume --scheduler ADDRESS --base base --history history --reports",
    f"list {ROWS} --rows",
    "list --suites",
    "list --coverage",
    f"add kernel.mlir {FILE} --suite mine --matrix m.toml",
    "add model.py:build --shapes",
    f"compile kernel.mlir -o out.vmfb --target cpu --ukernels custom {CONFIG} {BUILD}",
    f"bundle {ROWS} {BUILD} --seed 1 -o lab.ukb",
    f"tune {CASES} --budget 45",
    "tune --list",
    "compare base new --threshold 10 --budget 2 --retime-identical --matrix m.toml",
    "history add ukbench-results/latest --history history",
    "history import results_history.json --history history",
    "history steps --json --metric all --history history",
    "report out --history history -o report.html -o summary.md -o rows.csv -o junit.xml",
    *(f"report out -o file --format {name}" for name in ("html", "markdown", "csv", "junit")),
    "merge shard1 shard2 -o results",
    "roofline",
    "data matmul M=1 N=1 K=1 -o data",
    # Every stored reproduce.sh has this form.
    "data 'matmul M=1 N=1 K=1' --fill=real --seed=0 -o data",
    "export out --format iree-amd-aie -o file",
    "export out --format superbench -o file",
    f"doctor {TOOLS}",
]
CI_SCRIPT_LINES = [
    "",
    "--out results --base base-results --history history",
    "out iree-install --peano_dir=llvm-aie --target_device=npu4 --tests=Performance",
    "out iree-install --target_device=npu1_4col --vitis_dir=vitis --xrt_dir=xrt -v --matrix m.toml",
]

# api.md named the keywords after the options of each command.
SELECTING = "cases suite keyword matrix target ukernels runtime config compile_flags shard"
BUILDING = "threads cache_dir timeout iree_dir peano_dir vitis_dir rebuild tuning progress"
KEYWORDS = {
    "run": f"{SELECTING} {BUILDING} out mlir baselines check_only compile_only cache roofline "
    "dispatches budget loads warmup loops check_runs seed resume scheduler",
    "bundle": f"{SELECTING} {BUILDING} output mlir seed",
    "tune": "cases suite keyword matrix config compile_flags budget threads cache_dir timeout "
    "progress finished",
    "list_jobs": SELECTING,
    "add_cases": "cases suite matrix shapes",
    "compile_mlir": f"file output target ukernels runtime config compile_flags {BUILDING}",
    "compare": "base new matrix threshold budget retime_identical progress",
    "merge": "folders out",
    "parse_case": "text",
    "load_results": "path",
    "speedup": "row over",
}
POSITIONAL = {
    **dict.fromkeys(("run", "bundle", "tune", "list_jobs", "add_cases"), "cases"),
    **{name: KEYWORDS[name] for name in ("merge", "parse_case", "load_results", "speedup")},
    "compile_mlir": "file output",
    "compare": "base new",
}

TYPED_CASES = [
    "matmul M=1,16 N=4096 K=4096 dtype=bf16,float32,int8",
    "matmul B=2 M=8 N=8 K=8 dtype=f16 acc=f16 transpose_a=true transpose_b=true bias=row",
    "matmul M=8 N=8 K=8 dtype=i8 out=i8 shift=5 bias=full",
    "matmul M=64 N=64 K=64 layout=blocked M0=32 N0=32 K0=64",
    "matmul4d M=64 N=64 K=64",
    "attention B=1 H=8 Hkv=2 Sq=8 Sk=16 D=64 dtype=bf16 causal=true,bottom_right",
    "attention H=12 S=512 D=64 mask=bool,additive form=fused,decomposed",
    "paged_attention B=2 H=8 Hkv=2 D=16 P=16 lengths=[33,17] max_model_len=256 dtype=f16",
    "paged_attention H=8 D=16 P=16 context=64 cut=spmd,unroll,batch,unroll_manual_scope",
    "paged_attention case=Case1,Case2,Case3,SpmdSmall1,ManualSmall1,ManualSmall2",
    "paged_attention case=CaseSmall1,CaseSmall2,CaseSmall3,CaseVarSeq2,CaseVarSeq4",
    *(f"{name}_paged_attention case=Case1" for name in ("spmd", "batch")),
    *(f"paged_attention_unroll{end} case=Case1" for end in ("", "_manual_scope")),
    "bgemm tasks=4 T=16 L=2 Gk=2",
    "benchmark_bgemm case=Case0,Case1,Case2,Case3,Case4,Bgemm64",
    "alternating_matmul_add batch=4 M=2 N=3 matmul_batch=2 add_batch=3",
    "alternating_matmul_add case=default,Case1,Case2",
    "qwen3_decode B=3 context=150 hidden=192 mlp=416 H=6 Hkv=2 D=32 P=16 capacity=200 layers=2",
    "qwen3_14b_decode case=StressBatch16Seq3500,small",
    *(f"{op} n=8" for op in ("add", "sub", "mul", "div", "maximum", "minimum", "MaximumFwdOp")),
    *(f"{op} a=[4,1,8] b=[2,8]" for op in ("eq", "ne", "gt", "lt", "ge", "le", "cmp_eq", "equal")),
    *(f"{kind}_{op} n=8" for kind in ("logical", "bitwise") for op in ("and", "or", "xor")),
    "stream kernel=copy,scale,add,triad size=1MiB dtype=f32,f64",
]
AIE = (
    "pipeline=4-level rows=2 cols=2 peano_level=2 core_compiler=chess ukernel_compiler=chess "
    "ukernel_set=matmul outline=none control_packets=false packet_flow=none stack_size=2048 "
    "repeats=1 call_replication=0"
)
ASCEND = "tile_m=16 tile_n=16 tile_k=16 multi_buffer=true sync=barriers bisheng_flags=--x"
TARGET_OPTIONS = {
    "cpu": "cpu=generic data_tiling=false family=portable flags=--x",
    "cuda": "arch=sm_80 block=128",
    **dict.fromkeys(("npu1", "npu4"), f"{AIE} hal=amdxdna device_rows=4 device_cols=4 flags=--x"),
    **dict.fromkeys(("npu1-sim", "npu4-sim"), f"{AIE} clock_ghz=1 bandwidth_gbs=10"),
    **dict.fromkeys(("a2a3-sim", "a5-sim"), ASCEND),
}
SUITES = "default smoke llm graphs-small graphs stream elementwise aie aie-sim ascend cuda ci"


@pytest.fixture
def parsed(monkeypatch):
    """Commands parse their arguments and do nothing. Holds each that got so far."""
    commands = []
    monkeypatch.setattr(click.Command, "invoke", lambda self, _: commands.append(self))
    Path("history").mkdir()
    return commands


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line[:40])
def test_a_command_line_is_accepted(line, parsed, capsys):
    assert command(line, capsys) == (0, "", "")
    assert parsed[-1].name in line.split()[:2]


def test_an_unknown_option_is_not(parsed, capsys):
    assert command("run --load 2", capsys).status == 2


@pytest.mark.parametrize("line", CI_SCRIPT_LINES, ids=lambda line: line[:40])
def test_a_line_of_the_ci_script_is_accepted(line, parsed, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["run.py", *shlex.split(line)])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(CHECKOUT / "build_tools/ci/run.py"), run_name="__main__")
    assert (stopped.value.code, bool(parsed)) == (0, True)


@pytest.mark.parametrize("name", KEYWORDS)
def test_a_function_has_its_keywords(name):
    parameters = inspect.signature(getattr(ukbench, name)).parameters
    # A catch-all would accept any name here, and fail only when it is called.
    assert [x for x in parameters.values() if x.kind is x.VAR_KEYWORD] == []
    assert [word for word in KEYWORDS[name].split() if word not in parameters] == []
    positional = POSITIONAL[name].split()
    assert [x.name for x in parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD][
        : len(positional)
    ] == positional
    required = {x.name for x in parameters.values() if x.default is x.empty}
    assert required <= {*positional, "output"}


def test_the_records_have_their_attributes():
    def lacking(record, names):
        return [name for name in names.split() if not hasattr(record, name)]

    assert lacking(ukbench.parse_case(SMALL), "id op params name") == []
    assert lacking(ukbench.list_jobs(SMALL)[0], "case target variant config runtime") == []
    addition = ukbench.add_cases(SMALL, matrix="m.toml")
    assert lacking(addition, "path suite added already_tracked targets") == []
    assert lacking(ukbench.Results, "folder rows") + lacking(ukbench.Row, "status time_us") == []
    assert "require_targets" in inspect.signature(ukbench.Results.exit_status).parameters
    assert issubclass(ukbench.Interrupted, KeyboardInterrupt)
    assert issubclass(ukbench.UsageError, Exception)
    assert issubclass(ukbench.RowError, Exception)


@pytest.mark.parametrize("text", TYPED_CASES, ids=lambda text: text[:40])
def test_a_case_is_accepted(text):
    assert ukbench.list_jobs(text)


@pytest.mark.parametrize("target", TARGET_OPTIONS)
def test_a_target_has_its_options(target):
    config = dict(word.split("=") for word in TARGET_OPTIONS[target].split())
    assert ukbench.list_jobs(SMALL, target=target, config=config)


def test_the_suites_are_there():
    assert all(ukbench.list_jobs(suite=name) for name in SUITES.split())
