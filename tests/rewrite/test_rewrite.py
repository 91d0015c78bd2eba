import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ukbench
from support import TOOLS, check, check_module, reproduce
from support.guarded import AVX2
from ukbench.core.tensors import TensorType
from ukbench.ir.work.contraction import from_loops
from ukbench.ir.work.interface import LeftToCompilerError
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.matmul_plan import plan_matmul

CHOOSE = partial(plan_matmul, family=AVX2, threads=2)


def module(a, b, c, op="linalg.matmul"):
    a, b, c = (f"tensor<{each}>" for each in (a, b, c))
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %0 = {op} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %0 : {c}
    }}"""


def contract(*indices):
    loops = ", ".join(sorted(set("".join(indices))))
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in indices)
    return f"linalg.contract indexing_maps = [{maps}]"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (module("8x8xf64", "8x8xf64", "8x8xf64"), "no ukernel for f64"),
        (module("8x8xf16", "8x8xf16", "8x8xf16"), "f16 x f16 summed in f16"),
        (module("8x8xf16", "8x8xf32", "8x8xf32"), "too thin to repay writing its f16"),
        (module("8x0xf32", "0x8xf32", "8x8xf32"), "empty operand"),
        (module("8x8xi32", "8x8xi32", "8x8xf32"), "not a signed multiply"),
        (
            module("8x8xi8", "8x8xi8", "8x8xi32").replace(
                "matmul", "matmul {cast = #linalg.type_fn<cast_unsigned>}"
            ),
            "not a signed multiply",
        ),
        (module("2x2x4x4xf32", "2x2x4x4xf32", "2x2x4x4xf32", "linalg.mmt4d"), "too thin"),
        (module("4x4x2xf32", "4x4x2xf32", "4x4x2xf32", contract("mkb", "knb", "mnb")), "too thin"),
    ],
)
def test_what_no_kernel_computes_is_left_with_its_reason(text, reason):
    rewritten, kernels, left, _ = rewrite(text.encode(), CHOOSE, False)
    assert (kernels, "flow.dispatch" in rewritten) == ({}, False)
    assert len(left) == 1
    assert reason in left[0]
    assert "source.mlir:2" in left[0]


@given(st.data())
def test_strides_describe_the_same_contraction(data):
    sizes = {loop: data.draw(st.integers(1, 3)) for loop in "bmMnkK"}
    groups = (["b", "mM", "kK"], ["b", "kK", "n"], ["b", "mM", "n"])
    indices = ["".join(data.draw(st.permutations(each))) for each in groups]
    if data.draw(st.booleans()):
        indices[0] = "".join(data.draw(st.permutations(indices[0])))
    tensors = [TensorType(tuple(sizes[x] for x in each), "i32") for each in indices]
    try:
        work = from_loops(tensors, [[*map(ord, each)] for each in indices], False)
    except LeftToCompilerError:
        assume(False)
    work = work.transposed() if data.draw(st.booleans()) else work
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, each.shape) for each in tensors[:2])
    c = np.einsum(f"{indices[0]},{indices[1]}->{indices[2]}", a, b).copy()

    def view(array, strides, *shape):
        return np.lib.stride_tricks.as_strided(
            array, (work.batch, *shape), [8 * x for x in strides]
        )

    a, b = (b, a) if work.swapped else (a, b)
    product = view(a, work.a_strides, work.m, work.k) @ view(b, work.b_strides, work.k, work.n)
    assert product.size == c.size
    np.testing.assert_array_equal(product, view(c, work.c_strides, work.m, work.n))


CHAIN = """
func.func @chain(%x: T, %y: T) -> (T, tensor<40xf32>) {
  %zeros = arith.constant dense<0.0> : T
  %ones = arith.constant dense<1.0> : T
  %0 = linalg.matmul ins(%x, %y : T, T) outs(%zeros : T) -> T
  %1 = linalg.matmul ins(%0, %ones : T, T) outs(%zeros : T) -> T
  %2 = linalg.matmul ins(%x, %y : T, T) outs(%x : T) -> T
  %3 = TRANSPOSED ins(%2, %y : T, T) outs(%1 : T) -> T
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  %end = arith.constant 2 : index
  %4 = scf.for %i = %first to %end step %step iter_args(%sum = %3) -> T {
    %next = linalg.matmul ins(%x, %x : T, T) outs(%sum : T) -> T
    scf.yield %next : T
  }
  %row = tensor.extract_slice %y[3, 0] [1, 40] [1, 1] : T to tensor<40xf32>
  %5 = linalg.matvec ins(%x, %row : T, tensor<40xf32>) outs(%row : tensor<40xf32>) -> tensor<40xf32>
  return %4, %5 : T, tensor<40xf32>
}
func.func @untouched(%x: tensor<2xi32>) -> tensor<2xi32> {
  return %x : tensor<2xi32>
}
""".replace("TRANSPOSED", contract("mk", "kn", "nm")).replace("T", "tensor<40x40xf32>")


def test_a_compiled_module_keeps_its_functions_and_runs_on_stock_iree():
    Path("chain.mlir").write_text(CHAIN)
    artifact = ukbench.compile_mlir("chain.mlir", "chain.vmfb")
    # The first two matmuls share a kernel, as do the two that accumulate in the plain layout.
    assert (len(artifact.ukernels_used), artifact.note) == (4, "")
    x, y = np.random.default_rng(0).integers(-3, 4, (2, 40, 40)).astype(np.float32)
    np.save("x.npy", x)
    np.save("y.npy", y)
    run = [TOOLS / "iree-run-module", "--module=chain.vmfb", "--device=local-task"]
    files = ["--input=@x.npy", "--input=@y.npy", "--output=@0.npy", "--output=@1.npy"]
    subprocess.run([*run, "--function=chain", *files], check=True)
    expected = ((x @ y + x) @ y).T + x @ y @ np.ones_like(x) + 2 * x @ x
    np.testing.assert_array_equal(np.load("0.npy"), expected)
    np.testing.assert_array_equal(np.load("1.npy"), x @ y[3] + y[3])
    printed = subprocess.check_output([*run, "--function=untouched", "--input=2xi32=4 5"])
    assert b"2xi32=4 5" in printed


@pytest.mark.parametrize("accumulator", ["%x", "%y"])
def test_an_accumulator_that_is_also_an_operand_is_not_overwritten(accumulator):
    text = f"""func.func @main(%x: T, %y: T) -> T {{
      %0 = linalg.matmul ins(%x, %y : T, T) outs({accumulator} : T) -> T
      %1 = linalg.matmul ins(%0, %0 : T, T) outs(%0 : T) -> T
      return %1 : T
    }}"""
    Path("residual.mlir").write_text(text.replace("T", "tensor<300x300xi32>"))
    assert ukbench.compile_mlir("residual.mlir", "residual.vmfb").ukernels_used
    x, y = np.random.default_rng(0).integers(-3, 4, (2, 300, 300), np.int32)
    files = ["--output=@out.npy"]
    for name, array in (("x", x), ("y", y)):
        array.tofile(name)
        files.append(f"--input=300x300xi32=@{name}")
    run = [TOOLS / "iree-run-module", "--module=residual.vmfb", "--device=local-task"]
    subprocess.run([*run, "--function=main", *files], check=True)
    first = x @ y + (x if accumulator == "%x" else y)
    np.testing.assert_array_equal(np.load("out.npy"), first @ first + first)


def test_the_row_says_what_was_left_to_iree():
    row = check("matmul M=16 N=16 K=64 dtype=f16 acc=f16", ukernels="custom")["custom"]
    assert (row.status, row.ukernels_used) == ("ok", [])
    assert row.message.startswith("left to IREE: linalg.matmul")
    assert "summed in f16" in row.message


SLICED = """
func.func @main(%a: tensor<48x4096xf32>, %b: tensor<4096x40xf32>) -> tensor<48x40xf32> {
  %zeros = arith.constant dense<0.0> : tensor<48x40xf32>
  %x = tensor.extract_slice %a[0, 0] [48, 4095] [1, 1] : tensor<48x4096xf32> to tensor<48x4095xf32>
  %y = tensor.extract_slice %b[0, 0] [4095, 40] [1, 1] : tensor<4096x40xf32> to tensor<4095x40xf32>
  %0 = linalg.matmul ins(%x, %y : tensor<48x4095xf32>, tensor<4095x40xf32>)
      outs(%zeros : tensor<48x40xf32>) -> tensor<48x40xf32>
  %p = tensor.extract_slice %a[0, 4095] [48, 1] [1, 1] : tensor<48x4096xf32> to tensor<48x1xf32>
  %q = tensor.extract_slice %b[4095, 0] [1, 40] [1, 1] : tensor<4096x40xf32> to tensor<1x40xf32>
  %1 = linalg.matmul ins(%p, %q : tensor<48x1xf32>, tensor<1x40xf32>)
      outs(%0 : tensor<48x40xf32>) -> tensor<48x40xf32>
  return %1 : tensor<48x40xf32>
}
"""


@pytest.mark.full
def test_sliced_operands_overflow_irees_stack_but_not_ours():
    """Seen with IREE 3.14; it has no public report."""
    case = "matmul M=48 N=40 K=4096"
    assert check_module(SLICED, case, "custom").status == "ok"
    flags = ["--iree-llvmcpu-target-triple=x86_64-linux-gnu"]
    config = {"cpu": "znver3", "data_tiling": True}
    row = check_module(SLICED, case, "off", config=config, compile_flags=flags)
    assert row.status == "compile-error"
    assert "32768" in row.message
    assert "786240" in row.message
    assert "786240" in reproduce(row).stderr
