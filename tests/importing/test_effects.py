"""Functions that update a global or an argument, and functions that check themselves."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import OTHER_IREE, QUICK, TOOLS, check, command, reproduce, stand_in_toolchain
from ukbench.executors.base import LoadRequest, finish
from ukbench.executors.resident import run_load
from ukbench.executors.resident_programs import ResidentModule
from ukbench.importing.kept import load_kept
from ukbench.process.child import limit_time

# Each call writes another row of the cache. `%step` reaches only the cache.
CACHE = """\
util.global private mutable @cache = dense<0.5> : tensor<4x8xf32>
util.global private mutable @position = 3 : index
util.global private mutable @last : tensor<8xf32>
func.func @main(%key: tensor<8xf32>) -> tensor<8xf32> {
  %old = util.global.load @cache : tensor<4x8xf32>
  %at = util.global.load @position : index
  %evicted = tensor.extract_slice %old[%at, 0] [1, 8] [1, 1] : tensor<4x8xf32> to tensor<8xf32>
  %sum = arith.addf %evicted, %key : tensor<8xf32>
  %step = arith.constant dense<2.0> : tensor<8xf32>
  %kept = arith.mulf %key, %step : tensor<8xf32>
  %new = tensor.insert_slice %kept into %old[%at, 0] [1, 8] [1, 1]
      : tensor<8xf32> into tensor<4x8xf32>
  %one = arith.constant 1 : index
  %next = arith.subi %at, %one : index
  util.global.store %new, @cache : tensor<4x8xf32>
  util.global.store %next, @position : index
  util.global.store %sum, @last : tensor<8xf32>
  return %sum : tensor<8xf32>
}
"""
CHECKS = """\
!t = tensor<2x2xf32> !h = tensor<2xbf16> !d = tensor<?xi32> func.func @main() {
  %a = util.unfoldable_constant dense<[[1.0, 2.0], [3.0, 0.0]]> : tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %c = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  check.expect_almost_eq_const(%c, dense<[[7.0, 2.0], [3.0, 6.00005]]> : !t) : !t
  check.expect_eq_const(%a, dense<[[1.0, 2.0], [3.0, 0.0]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %twice = arith.addf %c, %c : tensor<2x2xf32>
  %want = util.unfoldable_constant dense<[[14.0, 4.0], [6.0, 12.5]]> : tensor<2x2xf32>
  check.expect_almost_eq(%twice, %want, atol 0.0, rtol 0.05) : tensor<2x2xf32>
  %half = util.unfoldable_constant dense<[1.5, 3.0]> : tensor<2xbf16>
  check.expect_almost_eq_const(%half, dense<[1.5, 3.0]> : !h, atol 0.01) : !h
  %some = flow.tensor.dynamic_constant dense<2> : tensor<3xi32> -> tensor<?xi32>
  %more = flow.tensor.dynamic_constant dense<2> : tensor<3xi32> -> tensor<?xi32>
  check.expect_eq(%some, %more) : tensor<?xi32>
  %flag = util.unfoldable_constant 1 : i32
  check.expect_true(%flag) : i32
  return
}
"""


def saved(text):
    Path("a.mlir").write_text(text)
    return "a.mlir"


def test_globals_are_reset_before_each_call_and_the_row_can_be_repeated():
    (row,) = ukbench.run(saved(CACHE), ukernels="off", out="out", roofline=False, **QUICK).rows
    assert (row.status, row.timing, row.reference) == ("ok", "measured", "numpy"), row.message
    Path("a.mlir").unlink()
    assert "[SUCCESS]" in reproduce(row).stdout
    (finding,) = ukbench.compare(
        "out", "out", retime_identical=True, budget=0.1, threshold=1000
    ).findings
    assert (finding.method, finding.outcome != "broken") == ("re-timed", True), finding.message


IN_A_TENSOR = {
    "@position = 3 : index": "@position = dense<3> : tensor<i64>",
    "%at = util.global.load @position : index": """%held = util.global.load @position : tensor<i64>
        %wide = tensor.extract %held[] : tensor<i64>
        %at = arith.index_cast %wide : i64 to index""",
    "constant 1 : index": "constant dense<1> : tensor<i64>",
    "%at, %one : index": "%held, %one : tensor<i64>",
    "%next, @position : index": "%next, @position : tensor<i64>",
}
WITH_STORAGE = {"xf32>) ->": "xf32>, %out: !hal.buffer {iree.abi.output = 0 : index}) ->"}


@pytest.mark.parametrize(
    "edits",
    [{}, IN_A_TENSOR, WITH_STORAGE, {"func.func": "util.func public", "return": "util.return"}],
    ids=["scalar", "tensor", "storage", "util"],
)
def test_a_builds_tools_do_not_run_a_position_off_the_end_of_its_cache(edits):
    text = CACHE
    for old, new in edits.items():
        text = text.replace(old, new)
    options = {"iree_dir": OTHER_IREE, "roofline": False, "check_runs": 2, **QUICK, "loops": 200}
    (row,) = ukbench.run(saved(text), ukernels="off", out="out", **options).rows
    assert (row.status, row.timing) == ("ok", "measured"), row.message
    assert reproduce(row).returncode == 0


STEP = """!p = tensor<2xi32> !r = tensor<8xf32> !v = !hal.buffer_view
func.func @main(%cache: tensor<4x8xf32>, {arguments}) -> ({results}) {{
  {before}
  %c0 = arith.constant 0 : index
  %held = tensor.extract %position[%c0] : !p
  %at = arith.index_cast %held : i32 to index
  %row = tensor.extract_slice %cache[%at, 0] [1, 8] [1, 1] : tensor<4x8xf32> to !r
  %sum = arith.addf %row, %row : !r
  %far = util.unfoldable_constant dense<100000> : tensor<2x64xi32>
  %ones = util.unfoldable_constant dense<1> : tensor<64xi32>
  %next = linalg.matvec ins(%far, %ones : tensor<2x64xi32>, tensor<64xi32>)
      outs(%position : !p) -> !p
  {after}
}}"""
MARKED = {
    "arguments": """%position: !p {iree.abi.output = 0 : index},
      %out: !r {iree.abi.output = 1 : index}""",
    "results": "!p, !r",
    "before": "",
    "after": "return %next, %sum : !p, !r",
}
VIEW = {
    "arguments": "%view: !v",
    "results": "!r",
    "before": "%position = hal.tensor.import %view : !v -> !p",
    "after": """%stored = hal.tensor.alias %next : !p to %view : !v
      %done = util.optimization_barrier %stored : !p
      return %sum : !r""",
}
DYNAMIC = VIEW | {
    "before": """%n = hal.buffer_view.dim<%view : !v>[0] : index
      %position = hal.tensor.import %view : !v -> !p{%n}""",
    "after": VIEW["after"].replace("!p to", "!p{%n} to"),
}


@pytest.mark.parametrize(
    "text",
    [
        STEP.format(**MARKED),
        STEP.format(**VIEW),
        STEP.format(**DYNAMIC).replace("<2xi32", "<?xi32"),
        STEP.format(**VIEW).replace("!v -> !p", "!v -> tensor<2xui32> as !p"),
    ],
    ids=["storage", "view", "dynamic", "unsigned"],
)
def test_a_builds_tools_do_not_move_a_position_in_an_argument(text):
    np.save("at", [2, 0])
    options = {"iree_dir": OTHER_IREE, "roofline": False, "check_runs": 2, **QUICK, "loops": 200}
    case = f"{saved(text)} inputs=[_,at.npy]"
    config = {"data_tiling": False}
    (row,) = ukbench.run(case, ukernels="off", config=config, out="out", **options).rows
    assert (row.status, row.timing) == ("ok", "measured"), row.message
    assert reproduce(row).returncode == 0


def test_a_wrong_global_fails_although_the_result_is_right():
    miscompile = "[ -f source.mlir ] && sed -i 's/dense<2.000000e+00>/dense<2.5>/' source.mlir"
    tools = stand_in_toolchain(
        Path("tools").absolute(), compile=f'case "$*" in *vmfb*) {miscompile};; esac'
    )
    row = check(saved(CACHE), ukernels="off", iree_dir=tools, check_runs=2)["off"]
    assert row.status == "wrong"
    assert "the global @cache: 8 of 32 elements are wrong, in [3:4, 0:8]" in row.message
    assert "result 0" not in row.message
    repeated = reproduce(row)
    assert (repeated.returncode, "[FAILED] the global @cache" in repeated.stdout) == (1, True)


@pytest.mark.parametrize("iree_dir", [None, pytest.param(OTHER_IREE, marks=pytest.mark.full)])
def test_an_argument_that_iree_adds_into_is_reset(sample, iree_dir):
    a, b, c = (np.random.default_rng(0).integers(-4, 5, x) for x in ((16, 24), (24, 8), (16, 8)))
    for name, values in {"a": a, "b": b, "c": c, "sum": a @ b + c}.items():
        np.save(name, values)
    case = f"{sample('into_argument.mlir')} inputs=[a.npy,b.npy,c.npy] expected=[sum.npy]"
    options = {"config": {"data_tiling": False}, "iree_dir": iree_dir, **QUICK}
    (row,) = ukbench.run(case, ukernels="off", out="out", roofline=False, **options).rows
    assert (row.status, row.timing) == ("ok", "measured"), row.message
    assert row.checks[0].calls >= 10


def test_an_argument_that_is_written_is_the_result(sample, capsys):
    rng = np.random.default_rng(0)
    old, a, b = (rng.integers(-4, 5, x) for x in ((8, 4), (8, 16), (16, 4)))
    for name, values in {"old": old, "a": a, "b": b, "c": a @ b}.items():
        np.save(name, values)
    line = f"run {sample('out_argument.mlir')} --input old.npy --input a.npy --input b.npy"
    line += " --ukernels custom --check-only --check-runs 2"
    assert command(f"{line} --expected c.npy", capsys).status == 0
    failed = command(f"{line} --expected old.npy", capsys)
    assert (failed.status, "argument 0: " in failed.out) == (1, True)


def test_a_function_passes_by_its_own_checks():
    (row,) = ukbench.run(saved(CHECKS), ukernels="custom", out="out", roofline=False, **QUICK).rows
    assert (row.status, row.reference, row.rewrite.taken) == ("ok", "checks", 1), row.message
    assert "[SUCCESS]" in reproduce(row).stdout


def test_each_check_that_fails_is_named_with_its_line():
    faults = {
        "6.00005": "6.0002",
        "0.0]]> : tensor<2x2xf32>)": "-0.0]]> : tensor<2x2xf32>)",
        "rtol 0.05": "rtol 0.03",
        # The next bf16, which is what 3.01 rounds to.
        "(%half, dense<[1.5, 3.0]": "(%half, dense<[1.5, 3.015625]",
        "check.expect_eq(%some,": "%x = arith.addi %some, %some : !d check.expect_eq(%x,",
        "constant 1 : i32": "constant 0 : i32",
    }
    text = CHECKS
    for right, wrong in faults.items():
        text = text.replace(right, wrong)
    row = check(saved(text), ukernels="off", check_runs=2)["off"]
    assert row.status == "wrong"
    assert [line for line in range(20) if f"(a.mlir:{line})" in row.message] == [
        6,
        7,
        10,
        12,
        15,
        17,
    ]
    assert reproduce(row).returncode == 1


@pytest.mark.parametrize(("is_reached", "status"), [("true", "ok"), ("false", "wrong")])
def test_checks_that_are_never_reached_pass_nothing(is_reached, status):
    text = f"""func.func @main() {{
      %go = util.unfoldable_constant {is_reached}
      scf.if %go {{
        %ones = util.unfoldable_constant dense<1> : tensor<3xi32>
        check.expect_all_true(%ones) : tensor<3xi32>
      }}
      return
    }}"""
    row = check(saved(text), ukernels="off", check_runs=2)["off"]
    assert (row.status, "no check op was reached" in row.message) == (status, status == "wrong")


@pytest.mark.full
@pytest.mark.parametrize("iree_dir", [None, OTHER_IREE])
def test_effects_in_every_variant_on_either_runtime(sample, iree_dir):
    Path("checks.mlir").write_text(CHECKS)
    cases = [saved(CACHE), "checks.mlir", *map(sample, ("cache_global.mlir", "out_argument.mlir"))]
    rows = ukbench.run(cases, iree_dir=iree_dir, out="out", roofline=False, **QUICK).rows
    assert [row.status for row in rows] == ["ok"] * 12, [row.message for row in rows]


@pytest.mark.full
def test_a_bundle_carries_state_checks_and_parameters(sample, capsys):
    Path("sources").mkdir()
    Path("sources/checks.mlir").write_text(CHECKS)
    Path("sources/cache.mlir").write_text(CACHE)
    shutil.move(sample("named_weights.mlir"), "sources")
    files = " ".join(map(str, Path("sources").iterdir()))
    assert command(f"bundle {files} --ukernels off -o a.zip", capsys).status == 0
    shutil.rmtree("sources")
    outcome = command("run a.zip --check-only --check-runs 2 --out out", capsys)
    assert [row.status for row in ukbench.load_results("out").rows] == ["ok"] * 3, outcome


@pytest.mark.full
def test_a_global_may_grow_in_a_function_that_returns_nothing():
    text = """!k = tensor<?x4xf32>
    util.global private mutable @keys : !k
    util.initializer {
      %two = arith.constant dense<1.0> : tensor<2x4xf32>
      %keys = tensor.cast %two : tensor<2x4xf32> to !k
      util.global.store %keys, @keys : !k
      util.return
    }
    util.func public @step(%key: tensor<1x4xf32>) {
      %old = util.global.load @keys : !k
      %new = tensor.concat dim(0) %old, %key : (!k, tensor<1x4xf32>) -> !k
      util.global.store %new, @keys : !k
      util.return
    }"""
    (row,) = ukbench.run(saved(text), ukernels="off", out="out", roofline=False, **QUICK).rows
    assert (row.status, row.bytes) == ("ok", 16 + 3 * 16), row.message
    flags = [*row.build.flags, "--compile-to=stream"]
    source = Path("out", row.folder, "source.mlir")
    scheduled = subprocess.check_output([TOOLS / "iree-compile", source, *flags], text=True)
    step = scheduled.partition("util.func public @step")[2].partition("util.return")[0]
    assert "stream.timepoint.await" in step, "the timed call ends before the update does"


def test_a_device_with_its_own_memory_resets_and_checks_the_state():
    class HostClock:
        method = "a stand-in"
        settle = wait = lambda *_: None
        span_us = staticmethod(lambda call: call() or 1.0)

    row = check(saved(CACHE), ukernels="off", check_runs=2)["off"]
    folder = Path("out", row.folder)
    dataset, signature = load_kept(next(folder.parent.glob("data-*")), "real", 0)
    program = ResidentModule(folder / "module.vmfb", "local-sync", (), signature)
    try:
        loaded = finish(run_load(program, HostClock(), signature, LoadRequest(dataset, 3), 60))
    finally:
        limit_time(0)
    assert [each.mismatch for each in loaded.verdicts] == [""] * 3
