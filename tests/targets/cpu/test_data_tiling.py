"""`off` is built with the setting of data tiling that suits its module."""

import platform
from pathlib import Path

import pytest

import ukbench
from support import SMALL, check, command, stand_in_toolchain
from ukbench.ir.contractions import list_contractions
from ukbench.targets.cpu.data_tiling import pays_off

LINEAR = """
util.global private @w = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
func.func @main(%a: tensor<1x2xf32>, %c: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = util.global.load @w : tensor<2x2xf32>
  %d = linalg.matmul ins(%a, %w : tensor<1x2xf32>, tensor<2x2xf32>) outs(%c : tensor<1x2xf32>)
      -> tensor<1x2xf32>
  return %d : tensor<1x2xf32>
}
"""


@pytest.mark.parametrize(
    ("case", "is_tiled"),
    [
        ("matmul M=1 N=4096 K=4096 dtype=bf16 transpose_b=true", False),
        ("matmul M=16 N=14336 K=4096 dtype=i8 transpose_b=true", False),
        ("matmul M=2048 N=16 K=2048", False),
        ("matmul M=64 N=128 K=128", False),
        ("matmul M=256 N=4096 K=4096 dtype=bf16 transpose_b=true", True),
        ("matmul M=512 N=512 K=4096 transpose_a=true", True),
        ("attention H=12 S=512 D=64", True),
        ("attention H=12 S=512 D=64 dtype=bf16", False),
        ("attention H=32 Hkv=8 Sq=1 Sk=2048 D=128", False),
        ("stream kernel=add size=4096", True),
    ],
)
def test_the_rule(case, is_tiled):
    workload = ukbench.parse_case(case).workload
    text = workload.mlir("decomposed" if workload.has_forms else None)
    assert pays_off(list_contractions(text.encode(), case)) == is_tiled


def test_constant_weights_are_packed_even_for_one_row():
    assert pays_off(list_contractions(LINEAR.encode(), "linear"))


def test_the_row_says_which_and_keeps_its_identity(capsys):
    printed = command(f"run {SMALL} --check-only --out out", capsys).out
    off, builtin, _ = ukbench.load_results("out").rows
    assert (off.build.data_tiling, off.config) == (False, {})
    assert "none (no data tiling)" in printed
    assert builtin.build.data_tiling and builtin.ukernels_used


@pytest.mark.parametrize(
    "options", [{"config": {"data_tiling": True}}, {"compile_flags": "--iree-opt-data-tiling"}]
)
def test_the_user_decides_if_they_say(options):
    assert check(ukernels="off", **options)["off"].build.data_tiling


def test_only_our_own_choice_is_retried_when_it_does_not_compile():
    refuse = 'case "$*" in *data-tiling=false*) echo "error: no room" >&2; exit 1;; esac'
    build = stand_in_toolchain(Path("build"), compile=refuse)
    options = {"ukernels": "off", "iree_dir": build, "check_only": False, "compile_only": True}
    row = check(**options)["off"]
    assert (row.status, row.build.data_tiling) == ("compiled", True)
    assert "does not compile without data tiling: error: no room" in row.message
    assert "data-tiling=false" not in Path("out", row.folder, "build.sh").read_text()
    assert check(**options, config={"data_tiling": False})["off"].status == "compile-error"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="hides features of x86")
@pytest.mark.parametrize(
    ("cpu", "hidden", "gone"), [("host", "-avx2", "avx"), ("znver4", "-avx512f", "avx512")]
)
def test_a_hidden_feature_is_used_by_no_ukernel(cpu, hidden, gone):
    flag = f"--iree-llvmcpu-target-cpu-features={hidden}"
    options = {"check_only": cpu == "host", "compile_only": cpu != "host"}
    rows = check(ukernels="builtin,custom", config={"cpu": cpu}, compile_flags=flag, **options)
    for row in rows.values():
        assert row.status == ("ok" if cpu == "host" else "compiled"), row.message
        assert row.ukernels_used and gone not in " ".join(row.ukernels_used)
