"""Values that the user states: expected results of narrow sums, and complex constants."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support import check
from support.interpreting import function, normal

MATMUL = """\
%zero = arith.constant dense<0.0> : !r
%r = linalg.matmul ins(%a, %b : !a, !b) outs(%zero : !r) -> !r"""
SQUARES = """\
!t = tensor<2xcomplex<f32>>
util.global private @table = dense<[(1.0, 2.0), (3.0, 4.0)]> : !t
func.func @main() -> !t {
  %a = util.global.load @table : !t
  %b = util.unfoldable_constant dense<[(1.0, 2.0), (3.0, 4.0)]> : !t
  %y = stablehlo.multiply %a, %b : !t
  check.expect_eq_const(%y, dense<[(-3.0, 4.0), (-7.0, LAST)]> : !t) : !t
  return %y : !t
}
"""


@pytest.mark.parametrize(
    ("dtype", "depth", "dropped"), [(np.float16, 1280, 8), (ml_dtypes.bfloat16, 2048, 1024)]
)
def test_given_results_of_narrow_sums_show_a_dropped_tail(dtype, depth, dropped):
    a, b = normal(16, depth, dtype=dtype), normal(depth, 32, dtype=dtype)
    Path("a.mlir").write_text(function(MATMUL, [a, b], [normal(16, 32, dtype=dtype)]))
    a, b = a.astype(np.float32), b.astype(np.float32)
    for name, x in {"a": a, "b": b, "right": a @ b, "short": a[:, dropped:] @ b[dropped:]}.items():
        np.save(name, x)
    cases = [
        f"mlir file=a.mlir inputs=[a.npy,b.npy] expected=[{x}.npy]" for x in ("right", "short")
    ]
    rows = [check(case, ukernels="off", check_runs=2)["off"] for case in cases]
    assert [row.status for row in rows] == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("last", "status"), [("24.0", "ok"), pytest.param("25.0", "wrong", marks=pytest.mark.full)]
)
def test_complex_constants_are_read(last, status):
    Path("a.mlir").write_text(SQUARES.replace("LAST", last))
    row = check("a.mlir", ukernels="off", check_runs=2)["off"]
    assert (row.status, row.reference) == (status, "numpy")


def test_the_reproducer_holds_each_element_to_its_own_bound():
    a, b = normal(4, 8), normal(8, 4)
    a[0] *= 1e6
    Path("a.mlir").write_text(function(MATMUL, [a, b], [a @ b]))
    expected = a @ b
    expected[3] += 0.01
    for name, x in {"a": a, "b": b, "c": expected}.items():
        np.save(name, x)
    case = "mlir file=a.mlir inputs=[a.npy,b.npy] expected=[c.npy]"
    assert check(case, ukernels="off", check_runs=2, out="run")["off"].status == "wrong"
    (script,) = Path("run").resolve().rglob("reproduce.sh")
    finished = subprocess.run([script], capture_output=True, text=True, check=False)
    assert (finished.returncode, "4 of 16 elements are wrong" in finished.stdout) == (1, True)
