"""Convolutions, poolings, work along rows and loops, in the forms that users write by hand."""

from pathlib import Path

import pytest

import ukbench
from support import check, full

POOL = """
func.func @main(%x: tensor<2x9x11x20xf32>) -> tensor<2x5x6x20xf32> {
  %fill = arith.constant FILL : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %y: index, %z: index, %c: index):
    tensor.yield %fill : f32
  } : tensor<2x9x11x20xf32> to tensor<2x11x13x20xf32>
  %window = tensor.empty() : tensor<3x3xf32>
  %start = arith.constant dense<0.25> : tensor<2x5x6x20xf32>
  %y = linalg.pooling_nhwc_KIND
      {strides = dense<2> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}
      ins(%padded, %window : tensor<2x11x13x20xf32>, tensor<3x3xf32>)
      outs(%start : tensor<2x5x6x20xf32>) -> tensor<2x5x6x20xf32>
  return %y : tensor<2x5x6x20xf32>
}"""
# The weights come first, the result has its filters in the middle, and the window has one tap.
GENERIC = """
func.func @main(%w: tensor<24x8xf32>, %x: tensor<8x13x15xf32>) -> tensor<7x24x5xf32> {
  %z = linalg.generic {indexing_maps = [affine_map<(h, f, w, c) -> (f, c)>,
      affine_map<(h, f, w, c) -> (c, 2 * h, w * 3)>, affine_map<(h, f, w, c) -> (h, f, w)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%w, %x : tensor<24x8xf32>, tensor<8x13x15xf32>) outs(%zeros : tensor<7x24x5xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<7x24x5xf32>
  return %z : tensor<7x24x5xf32>
}""".replace("  %z =", "  %zeros = arith.constant dense<0.0> : tensor<7x24x5xf32>\n  %z =")
SOFTMAX = """
!t = tensor<21x21x21xf32>
func.func @main(%x: !t) -> !t {
  %empty = tensor.empty() : !t
  %y = linalg.softmax dimension(AXIS) ins(%x : !t) outs(%empty : !t) -> !t
  return %y : !t
}"""
CENTRED = """
!t = tensor<21x21xf32>
func.func @main(%x: !t) -> !t {
  %start = arith.constant dense<1.5> : tensor<21xf32>
  %sums = linalg.reduce {arith.addf} ins(%x : !t) outs(%start : tensor<21xf32>)
      dimensions = [REDUCED]
  %empty = tensor.empty() : !t
  %wide = linalg.broadcast ins(%sums : tensor<21xf32>) outs(%empty : !t) dimensions = [SPREAD]
  %y = arith.subf %x, %wide : !t
  return %y : !t
}"""
LOOP = """
!t = tensor<8x8xi32>
func.func @main(%all: tensor<2000x8x8xi32>, %x: !t) -> !t {
  %first = arith.constant 2 : index
  %step = arith.constant 3 : index
  %end = arith.constant END : index
  %last = scf.for %turn = %first to %end step %step iter_args(%y = %x) -> !t {
    %w = tensor.extract_slice %all[%turn, 0, 0] [1, 8, 8] [1, 1, 1] : tensor<2000x8x8xi32> to !t
    %next = linalg.matmul ins(%y, %w : !t, !t) outs(%x : !t) -> !t
    scf.yield %next : !t
  }
  return %last : !t
}"""


def kernels_of(text):
    Path("m.mlir").write_text(text)
    row = check("m.mlir", ukernels="custom", check_runs=2)["custom"]
    assert row.status == "ok", row.message
    return [name.split("_")[1] for name in row.ukernels_used]


@pytest.mark.parametrize(
    ("kind", "fill"),
    [("max", "0xFF800000"), ("max", "0.5"), full("sum", "0.0"), full("sum", "1.0")],
)
def test_only_a_neutral_padding_is_left_out(kind, fill):
    assert kernels_of(POOL.replace("KIND", kind).replace("FILL", fill)) == ["pool"]


def test_a_generic_convolution_in_an_odd_layout():
    assert kernels_of(GENERIC) == ["conv", "pack"]


@pytest.mark.parametrize(
    "words",
    [
        "N=2 C=12 F=20 groups=2 bias=true",
        full("C=12 F=20 groups=2 layout=nhwc dtype=i8"),
        full("C=12 depthwise=true dtype=bf16 constant_weights=false"),
        full("C=3 F=20 layout=nhwc dtype=f16 bias=true"),
    ],
)
@pytest.mark.parametrize(
    "image", ["H=9 W=12 kernel=3x2 stride=2x1 dilation=1x2", full("W=30 kernel=4")]
)
def test_a_case_passes_in_every_variant_and_baseline(words, image):
    rows = check(f"conv {words} {image} padding=1", baselines=True, check_runs=2)
    assert {name: row.message for name, row in rows.items() if row.status != "ok"} == {}
    assert rows["custom"].rewrite.taken == 1


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("F=8 kernel=3 groups=4", "groups=4 must divide both C=6 and F=8"),
        ("F=8 kernel=3x2", "the image needs an H"),
        ("F=8 kernel=5 dilation=3", "larger than the padded image"),
        ("F=8 kernel=2 padding=same", "give a number"),
        ("kernel=3 depthwise=true groups=2", "depthwise means groups=6"),
    ],
)
def test_a_rule_that_is_broken_is_named(words, told):
    with pytest.raises(ukbench.UsageError, match=told):
        ukbench.parse_case(f"conv C=6 W=10 {words}")


def test_an_id_can_be_typed_back_in():
    case = ukbench.parse_case(
        "conv2d C=6 H=9 W=9 depthwise=true kernel=3x5 padding=same stride=2x2"
    )
    assert case.id == "conv C=6 H=9 W=9 F=6 kernel=3x5 stride=2 padding=1x2 groups=6 dtype=f32"
    assert ukbench.parse_case(case.id) == case


@pytest.mark.parametrize(("axis", "kernels"), [("2", ["softmax"]), ("1", [])])
def test_a_softmax_is_taken_along_its_rows_alone(axis, kernels):
    assert kernels_of(SOFTMAX.replace("AXIS", axis)) == kernels


@pytest.mark.parametrize(("reduced", "spread"), ["11", "01", "10", full(*"00")])
def test_a_square_does_not_pass_for_its_transpose(reduced, spread):
    text = CENTRED.replace("REDUCED", reduced).replace("SPREAD", spread)
    assert kernels_of(text) == ["norm"] * (reduced == spread == "1")


@pytest.mark.parametrize(("end", "loops"), [("20", 0), full("1999", 1)])
def test_a_loop_around_a_kernel_is_unrolled(end, loops):
    assert kernels_of(LOOP.replace("END", end)) == ["matmul"]
    lowered = next(Path().rglob("lowered.mlir")).read_text()
    assert (lowered.count("scf.for"), lowered.count("flow.dispatch") > 5) == (loops, True)
