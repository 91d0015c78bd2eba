import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ukbench
from support import OTHER_IREE, SMALL, command, full, stand_in_toolchain
from support.records import made_up_row
from ukbench.diagnose.shrink.programs import windows
from ukbench.diagnose.shrink.sizes import smallest
from ukbench.diagnose.shrink.trials import Trials
from ukbench.diagnose.symptoms import fails_alike
from ukbench.ir.resizing import list_sizes, resize
from ukbench.ir.slicing import list_ops, slice_function
from ukbench.results.rows import Check

KERNEL = """
#include "ukbench.h"
static int calls;
void uk_matmul(const uk_a_t *a, const uk_b_t *b, uk_c_t *c, int part, int parts) {{
  if (part) return;
  ++calls;
  for (int m = 0; m < UK_M; ++m)
    for (int n = 0; n < UK_N; ++n) {{
      uk_c_t sum = 0;
      for (int k = 0; k < UK_K - ({when}); ++k) sum += (uk_c_t)a[m * UK_K + k] * b[k * UK_N + n];
      c[m * UK_N + n] = sum;
    }}
}}"""


def dropping_a_term(when):
    Path("mine.c").write_text(KERNEL.format(when=when))
    return {"kernels": "mine.c", "ukernels": "mine", "threads": 1, "out": "out"}


def chain(count, odd):
    """Square matmuls and tanhs. Only the matmul at `odd` has 3 columns."""
    lines = ["%zero = arith.constant 0.0 : f32", "%empty = tensor.empty() : !t"]
    lines.append("%zeros = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t")
    lines.append("%none = linalg.fill ins(%zero : f32) outs(%narrow : !n) -> !n")
    for i in range(count):
        op = f"linalg.matmul ins(%v{i}, %w : !t, !t) outs(%zeros : !t) -> !t"
        if i == odd:
            op = f"linalg.matmul ins(%v{i}, %narrow : !t, !n) outs(%none : !n) -> !n"
        elif i == odd + 1:
            op = f"tensor.concat dim(1) %v{i}, %one : (!n, tensor<4x1xf32>) -> !t"
        elif i % 2:
            op = f"math.tanh %v{i} : !t"
        lines.append(f"%v{i + 1} = {op}")
    return "\n".join(
        [
            "!t = tensor<4x4xf32>\n!n = tensor<4x3xf32>",
            "func.func @f(%v0: !t, %w: !t, %narrow: !n, %one: tensor<4x1xf32>) -> !t {",
            *lines,
            f"return %v{count} : !t\n}}",
        ]
    )


def script_of(folder):
    """In another place, with only IREE's tools."""
    copy, tools = shutil.copytree(folder, "elsewhere"), stand_in_toolchain(Path("tools"))
    environment = {"PATH": f"{tools.absolute()}{os.pathsep}{os.defpath}"}
    line = ["sh", f"{copy}/reproduce.sh"]
    return subprocess.run(line, env=environment, capture_output=True, text=True, check=False)


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_a_fault_from_some_size_on_is_found_at_that_size(one, other):
    first, size = sorted((one, other))
    assert smallest(size, lambda each: each >= first) == first


@given(st.sampled_from([4, 8, 16, 64]), st.integers(1, 70), st.integers(1, 63))
def test_a_fault_in_one_rest_after_a_whole_tile_is_found_within_two_tiles(tile, tiles, rest):
    def fails(size):
        return size > tile and size % tile == rest % tile

    assert smallest(tile * (tiles + 1) + rest % tile, fails) <= 2 * tile


@given(
    st.integers(1, 60).flatmap(
        lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=3))
    )
)
def test_the_windows_lead_to_just_the_ops_that_matter(given):
    ops, needed = [*range(given[0])], given[1]
    while kept := next((x for x in windows(len(ops)) if needed <= {ops[i] for i in x}), None):
        ops = [ops[i] for i in kept]
    assert {*ops} == needed


def failed(status, message, share=0.0):
    check = Check(fill="real", calls=1, wrong_calls=1, max_error=1, max_share_of_bound=share)
    fields = {"case": "", "op": "", "params": {}, "target": "cpu", "variant": "off", "config": {}}
    return made_up_row(**fields, threads=1, status=status, message=message, checks=[check])


VALUES = "in 5 of 5 calls on real data: 6 of 90 elements are wrong, in [0:2]"
PACK = "{}: error: 'linalg.pack' op expected {} but got: 'i1'"
GUARD = "the kernel reads past the end of a"


@pytest.mark.parametrize(
    ("original", "smaller", "is_alike"),
    [
        (("wrong", f"{VALUES}; 2 are NaN or infinite"), ("wrong", VALUES), True),
        (("wrong", VALUES), ("wrong", f"{VALUES}; 6 are NaN or infinite"), False),
        (("wrong", VALUES, 900), ("wrong", VALUES, 1.5), False),
        (("wrong", VALUES, 3), ("wrong", VALUES, 900), True),
        (("wrong", f"{GUARD}; {VALUES}"), ("wrong", f"{GUARD}; its results are right"), False),
        (("wrong", f"{GUARD}; {VALUES}"), ("wrong", VALUES), False),
        (("wrong", VALUES), ("run-error", "killed by SIGSEGV"), False),
        (("run-error", "killed by SIGILL"), ("run-error", "killed by SIGSEGV"), False),
        (
            ("compile-error", PACK.format("a b.mlir:45:11", "tensor<8x?xi8>")),
            ("compile-error", PACK.format("shrunk/module.mlir:2:1", "tensor<1xi8>")),
            True,
        ),
        (
            ("compile-error", PACK.format("a:1:1", "x")),
            ("compile-error", "a:1:1: error: no"),
            False,
        ),
    ],
)
def test_what_counts_as_the_same_failure(original, smaller, is_alike):
    assert fails_alike(failed(*smaller), failed(*original)) == is_alike


def test_a_slice_takes_what_it_lacks_as_arguments_and_a_size_changes_wherever_it_is_tied():
    text = chain(8, odd=4).encode()
    cut = slice_function(text, "f", {4}, False, False)
    assert (list_ops(cut.module, "main"), cut.origins) == (["linalg.matmul"], [2, None])
    assert (len(list_ops(cut.probe, "main")), cut.probe_origins) == (4, [0, 1])
    sizes = list_sizes(cut.module, "main")
    columns = next(index for index, size in enumerate(sizes) if size.value == 3)
    assert b"-> tensor<4x2xf32>" in resize(cut.module, columns, 2, False)


def test_an_edge_bug_keeps_its_edge_and_loses_all_else():
    options = dropping_a_term("n >= 2 && UK_K > 1")
    shrunk = ukbench.shrink(
        "matmul M=20 N=35 K=30 bias=row", compile_flags="--iree-opt-level=O1", **options
    )
    (row,) = ukbench.load_results("out").rows
    assert (row.case, row.config, row.status) == ("matmul M=1 N=3 K=2 dtype=f32", {}, "wrong")
    assert (shrunk.ended, shrunk.script_fails) == ("smallest", True)
    assert "[FAILED] result[0]: element at index 2" in script_of("out/bug-report").stdout
    texts = [Path("out/bug-report", name).read_text() for name in ("README.md", "reproduce.sh")]
    assert "iree-compile: 3.14" in texts[0] and "ukbench" not in texts[1]


@pytest.mark.parametrize(
    ("count", "more"), [(8, {}), full(50, {}), full(8, {"iree_dir": OTHER_IREE})]
)
def test_a_module_comes_down_to_its_wrong_op(count, more, monkeypatch):
    Path("chain.mlir").write_text(chain(count, odd=count - 4))
    shrunk = ukbench.shrink("chain.mlir", **dropping_a_term("UK_N == 3"), **more)
    assert (shrunk.ops_before, shrunk.ops) == (count, ["linalg.matmul"])
    (row,) = shrunk.results.rows
    monkeypatch.chdir("out")
    again = ukbench.run(
        row.case, kernels="../mine.c", ukernels="mine", check_only=True, out="../again"
    )
    assert again.rows[0].status == "wrong"


def test_a_failure_to_compile_keeps_the_flag_that_causes_it(capsys):
    flags = "--compile-flag=--iree-opt-level=O1 --compile-flag=--no-such-flag"
    line = f"shrink {SMALL} --ukernels off {flags} --check-only --budget 3 -o out"
    assert command(line, capsys).status == 0
    (row,) = ukbench.load_results("out").rows
    assert (row.params["K"], row.config) == (1, {"flags": ["--no-such-flag"]})


def test_a_failure_in_one_call_of_thirty_is_followed():
    shrunk = ukbench.shrink("matmul M=4 N=2 K=4", **dropping_a_term("calls % 30 == 0 && n"))
    assert (shrunk.is_intermittent, shrunk.results.rows[0].params["M"]) == (True, 1)


@pytest.mark.parametrize("ended", ["interrupted", "time limit"])
def test_the_best_case_so_far_is_kept(ended, monkeypatch):
    require_time = Trials.require_time

    def stopping(trials):
        if trials.best is not trials.original:
            if ended == "interrupted":
                raise KeyboardInterrupt
            trials._deadline = 0
        require_time(trials)

    monkeypatch.setattr(Trials, "require_time", stopping)
    assert ukbench.shrink("matmul M=9 N=8 K=7", **dropping_a_term("1")).ended == ended
    assert ukbench.load_results("out").rows[0].case == "matmul M=1 N=8 K=7 dtype=f32"
    assert Path("out/bug-report/README.md").exists()


def test_a_case_that_passes_is_refused_and_nothing_is_written(capsys):
    refused = command(f"shrink {SMALL} --ukernels off -o out", capsys)
    assert (refused.status, "passes" in refused.err, Path("out").exists()) == (2, True, False)


def test_an_edge_that_the_kernel_never_handled_is_another_failure():
    options = dropping_a_term("UK_K > 32")
    whole_tiles = "for (int n = 0; n < UK_N; ++n) if (n >= UK_N / 4 * 4) c[m * UK_N + n] = 0; else"
    text = Path("mine.c").read_text().replace("for (int n = 0; n < UK_N; ++n)", whole_tiles)
    Path("mine.c").write_text(text)
    (row,) = ukbench.shrink("matmul M=2 N=8 K=40", **options).results.rows
    assert row.case == "matmul M=1 N=4 K=33 dtype=f32"
