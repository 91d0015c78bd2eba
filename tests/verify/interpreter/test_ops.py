"""Each handler gives what NumPy gives, with a bound that is tight."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from support.interpreting import function, mapped, mismatch, normal, outcome_of, type_of
from ukbench.core.errors import RowError
from ukbench.verify.interpreter.program import LackingError

A, B, V = normal(6, 10), normal(10, 4), normal(12)
IMAGE, FILTER = normal(2, 9, 9, 3), normal(2, 2, 3, 5)
WINDOWS = sliding_window_view(IMAGE.astype(float), (3, 3), (1, 2))[:, ::2, ::2]
WHOLE = np.array([-(2**31), -7, -1, 0, 3, 2**31 - 1], np.int32)
DIVISORS = np.array([3, 2, -5, 7, -2, 10], np.int32)
LARGE = np.random.default_rng(0).integers(-(2**31), 2**31, (5, 5), np.int32)
PICKS = np.array([4, 0, 4, 2], np.int32)
COMPLEX = (A + 1j * A[::-1]).astype(np.complex64)
ZEROS = "%zeros = arith.constant dense<0.0> : !r\n"
ROOM = "%room = tensor.empty() : !r\n"
BYTES = np.arange(-60, 60, 5, np.int8)


def f32(values):
    return np.asarray(values).astype(np.float32)


def region(arguments, op, result):
    return f"{{\n^bb0({arguments}):\n%v = {op}\niree_linalg_ext.yield %v : {result}\n}}"


GREATER = region("%x: f32, %y: f32", "arith.cmpf ogt, %x, %y : f32", "i1")
ADD = region("%x: f32, %y: f32", "arith.addf %x, %y : f32", "f32")
STARTS = "%low = arith.constant dense<-1.0e30> : !r\n%first = arith.constant dense<0> : !s\n"
ARGMAX = """%r, %s = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>,
  affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
  ins(%a : !a) outs(%low, %first : !r, !s) {
^bb0(%x: f32, %best: f32, %place: i64):
  %j = linalg.index 1 : index
  %here = arith.index_cast %j : index to i64
  %wins = arith.cmpf ogt, %x, %best : f32
  %value = arith.maximumf %x, %best : f32
  %index = arith.select %wins, %here, %place : i64
  linalg.yield %value, %index : f32, i64
} -> (!r, !s)"""
LONG = np.stack([normal(3000), np.sort(normal(3000))[::-1], np.round(normal(3000))])
PACKED = np.pad(A, ((0, 2), (0, 2)), constant_values=7).reshape(2, 4, 4, 3).transpose(2, 0, 3, 1)
TILES = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 4]"
SCATTERED = A.astype(float)
np.add.at(SCATTERED, PICKS, B.T)

CASES = {
    "matmul": (
        ZEROS + "%r = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !r) -> !r",
        [A, B],
        [f32(A.astype(float) @ B)],
    ),
    "a matmul of integers wraps": (
        "%r = linalg.matmul ins(%a, %a : !a, !a) outs(%a : !a) -> !r",
        [LARGE],
        [LARGE @ LARGE + LARGE],
    ),
    "a matmul of complex numbers": (
        "%zeros = arith.constant dense<(0.0, 1.0)> : !r\n"
        "%r = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !r) -> !r",
        [COMPLEX, COMPLEX.T],
        [(COMPLEX.astype(complex) @ COMPLEX.T + 1j).astype(np.complex64)],
    ),
    "a strided, dilated convolution": (
        ZEROS + "%r = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>, dilations = "
        "dense<2> : tensor<2xi64>} ins(%a, %b : !a, !b) outs(%zeros : !r) -> !r",
        [IMAGE, FILTER],
        [f32(np.einsum("nhwcij,ijcf->nhwf", WINDOWS[..., ::2, ::2], FILTER))],
    ),
    "pooling": (
        "%low = arith.constant dense<-9.0> : !r\n%w = tensor.empty() : tensor<3x3xf32>\n"
        "%r = linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>} "
        "ins(%a, %w : !a, tensor<3x3xf32>) outs(%low : !r) -> !r",
        [IMAGE],
        [f32(WINDOWS.max((-1, -2)))],
    ),
    "a product along an axis": (
        "%ones = arith.constant dense<1.0> : !r\n"
        "%r = linalg.reduce {arith.mulf} ins(%a : !a) outs(%ones : !r) dimensions = [0]",
        [A],
        [f32(A.prod(0, float))],
    ),
    "argmax takes the first of a tie": (STARTS + ARGMAX, [LONG], [LONG.max(1), LONG.argmax(1)]),
    "a reversed and a wrapped index": (
        ROOM + "%r = linalg.generic {indexing_maps = [affine_map<(i) -> (11 - i)>, "
        'affine_map<(i) -> (i mod 5)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} '
        "ins(%a, %b : !a, !b) outs(%room : !r) {\n^bb0(%x: f32, %y: f32, %o: f32):\n"
        "%v = arith.subf %x, %y : f32\nlinalg.yield %v : f32\n} -> !r",
        [V, V[:5]],
        [V[::-1] - V[np.arange(12) % 5]],
    ),
    "softmax": (
        "%r = linalg.softmax dimension(0) ins(%a : !a) outs(%a : !a) -> !r",
        [A],
        [f32(scipy.special.softmax(A.astype(float), 0))],
    ),
    "pack and unpack": (
        ROOM + "%seven = arith.constant 7.0 : f32\n"
        f"%r = linalg.pack %a padding_value(%seven : f32) {TILES} into %room : !a -> !r\n"
        f"%s = linalg.unpack %r {TILES} into %a : !r -> !s",
        [A],
        [PACKED, A],
    ),
    "slices and padding": (
        "%r = tensor.extract_slice %a[2, 1] [1, 4] [1, 2] : !a to !r\n"
        "%s = tensor.insert_slice %r into %b[0] [4] [3] : !r into !b\n"
        "%t = tensor.pad %r low[2] high[1] {\n^bb0(%i: index):\n"
        "%v = arith.constant 5.0 : f32\ntensor.yield %v : f32\n} : !r to !t",
        [A, V],
        [
            A[2, 1:9:2],
            np.where(np.arange(12) % 3, V, A[2, 1:9:2].repeat(3)),
            np.pad(A[2, 1:9:2], (2, 1), constant_values=5),
        ],
    ),
    "integer division": (
        "%r = arith.divsi %a, %b : !a\n%s = arith.floordivsi %a, %b : !a\n"
        "%t = arith.remsi %a, %b : !a\n%u = arith.divui %a, %b : !a",
        [WHOLE, DIVISORS],
        [
            np.trunc(WHOLE / DIVISORS).astype(np.int32),
            WHOLE // DIVISORS,
            np.fmod(WHOLE, DIVISORS),
            (WHOLE.view(np.uint32) // DIVISORS.view(np.uint32)).view(np.int32),
        ],
    ),
    "bits": (
        "%k = arith.constant dense<3> : !a\n%r = arith.shrui %a, %k : !a\n%s = math.ctlz %a : !a\n"
        "%u, %t = arith.mulsi_extended %a, %a : !a",
        [WHOLE],
        [
            (WHOLE.view(np.uint32) >> 3).view(np.int32),
            np.array([0, 0, 0, 32, 30, 1], np.int32),
            (WHOLE.astype(np.int64) ** 2 >> 32).astype(np.int32),
            WHOLE * WHOLE,
        ],
    ),
    "nibbles": (
        "%n = flow.tensor.bitcast %a : !a -> tensor<48xi4>\n"
        "%r = arith.extsi %n : tensor<48xi4> to !r",
        [BYTES],
        [np.stack([(BYTES << 4) >> 4, BYTES >> 4], 1).reshape(-1)],
    ),
    "a branch for each element": (
        mapped(
            "%zero = arith.constant 0.0 : f32\n%c = arith.cmpf ogt, %x, %zero : f32\n"
            "%v = scf.if %c -> f32 {\n%l = math.log %x : f32\nscf.yield %l : f32\n"
            "} else {\nscf.yield %x : f32\n}"
        ),
        [V],
        [f32(np.where(V > 0, np.log(np.abs(V.astype(float))), V))],
    ),
    "a parallel loop over tiles": (
        ROOM + "%r = scf.forall (%i) = (0) to (12) step (5) shared_outs(%o = %room) -> !r {\n"
        "%n = affine.min affine_map<(i) -> (5, 12 - i)>(%i)\n"
        "%p = tensor.extract_slice %a[%i] [%n] [1] : !a to tensor<?xf32>\n"
        "%q = arith.negf %p : tensor<?xf32>\nscf.forall.in_parallel {\n"
        "tensor.parallel_insert_slice %q into %o[%i] [%n] [1] : tensor<?xf32> into !r\n}\n}",
        [V],
        [-V],
    ),
    "a loop of blocks": (
        "%one = arith.constant 1 : i32\n%four = arith.constant 4 : i32\n"
        "cf.br ^loop(%one, %a : i32, !a)\n^loop(%n: i32, %r: !a):\n"
        "%twice = arith.addf %r, %r : !a\n%next = arith.addi %n, %one : i32\n"
        "%more = arith.cmpi slt, %n, %four : i32\n"
        "cf.cond_br %more, ^loop(%next, %twice : i32, !a), ^end\n^end:",
        [V],
        [8 * V],
    ),
    "gather": (
        ROOM + "%r = iree_linalg_ext.gather dimension_map = [0] ins(%a, %b : !a, !b) "
        "outs(%room : !r) -> !r",
        [A, PICKS],
        [A[PICKS]],
    ),
    "a scatter that adds to one row twice": (
        "%r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) "
        f"ins(%b, %c : !b, !c) outs(%a : !a) {ADD} -> !r",
        [A, B.T, PICKS],
        [f32(SCATTERED)],
    ),
    "sort": (
        ROOM
        + f"%r = iree_linalg_ext.sort dimension(1) ins(%a : !a) outs(%room : !r) {GREATER} -> !r",
        [A],
        [-np.sort(-A, 1)],
    ),
    "top-k": (
        STARTS + "%r, %s = iree_linalg_ext.topk dimension(1) ins(%a : !a) "
        f"outs(%low, %first : !r, !s) {GREATER} -> !r, !s",
        [A],
        [-np.sort(-A, 1)[:, :3], np.argsort(-A, 1)[:, :3].astype(np.int32)],
    ),
    "scan": (
        "%start = arith.constant dense<0.0> : !s\n%r, %s = iree_linalg_ext.scan dimension(1) "
        f"inclusive(true) ins(%a : !a) outs(%a, %start : !r, !s) {ADD} -> !r, !s",
        [A],
        [f32(A.cumsum(1, float)), f32(A.sum(1, float))],
    ),
    "stablehlo's fft": (
        "%r = stablehlo.fft %a, type = RFFT, length = [16] : (!a) -> !r",
        [normal(3, 16)],
        [np.fft.rfft(normal(3, 16).astype(float)).astype(np.complex64)],
    ),
    "stablehlo": (
        "%p = stablehlo.dot %a, %b : (!a, !b) -> !r\n%r = stablehlo.logistic %p : !r",
        [A, B],
        [f32(scipy.special.expit(A.astype(float) @ B))],
    ),
    "tosa": (
        "%r = tosa.reduce_sum %a axis(1) : (!a) -> !r",
        [A],
        [f32(A.sum(1, float, keepdims=True))],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_what_numpy_does(name):
    body, inputs, wanted = CASES[name]
    results = outcome_of(function(body, inputs, wanted), *inputs).results
    for result, expected in zip(results, wanted, strict=True):
        assert (result.undefined, mismatch(expected, result)) == ("", "")
        limit = 0 if expected.dtype.kind == "i" else 1e-4 * np.abs(expected).max()
        assert result.bound is None or result.bound.max() <= limit


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("bf16", ml_dtypes.bfloat16),
        ("f16", np.float16),
        ("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz),
        ("f4E2M1FN", ml_dtypes.float4_e2m1fn),
        ("i4", ml_dtypes.int4),
    ],
)
@pytest.mark.parametrize("count", [1, 5, 300])
def test_constants_of_every_type_and_length(element, dtype, count):
    """MLIR prints a splat, a short list and a long one in three ways."""
    values = (3 * normal(count)).clip(-6, 6).astype(dtype).astype(int if element == "i4" else float)
    tensor = f"tensor<{count}x{element}>"
    text = f"func.func @main() -> {tensor} {{\n%r = arith.constant dense<{values.tolist()}> : "
    (result,) = outcome_of(f"{text}{tensor}\nreturn %r : {tensor}\n}}").results
    assert (result.values.tolist(), result.bound) == (values.tolist(), None)


def test_a_resource_an_initialiser_and_a_global_that_changes():
    outcome = outcome_of(
        f"""!v = {type_of(V)}
        util.global private mutable @state : !v
        util.initializer {{
          %start = arith.constant dense_resource<start> : !v
          util.global.store %start, @state : !v
          util.return
        }}
        func.func @main(%a: !v) -> !v {{
          %old = util.global.load @state : !v
          util.global.store %a, @state : !v
          check.expect_almost_eq(%old, %a) : !v
          check.expect_eq(%a, %a) : !v
          return %old : !v
        }}
        {{-# dialect_resources: {{builtin: {{start: "0x04000000{V.tobytes().hex()}"}}}} #-}}""",
        -V,
    )
    assert np.array_equal(outcome.results[0].values, V)
    assert np.array_equal(outcome.globals["state"].values, -V)
    assert [(each.place[-2:], each.holds) for each in outcome.checks] == [
        ("11", False),
        ("12", True),
    ]


def attention(query, key, value, scale, mask):
    scores = np.where(mask, scale * query.astype(float) @ key.astype(float).mT, -np.inf)
    return scipy.special.softmax(scores, -1) @ value


def test_torchs_attention_is_read_before_its_conversion():
    query, key, value = normal(1, 4, 5, 8), normal(1, 2, 7, 8), normal(1, 2, 7, 8, seed=1)
    (result,) = outcome_of(
        """!q = !torch.vtensor<[1,4,5,8],f32>
        !k = !torch.vtensor<[1,2,7,8],f32>
        func.func @main(%q: !q, %k: !k, %v: !k) -> !q {
          %none = torch.constant.none
          %zero = torch.constant.float 0.0
          %scale = torch.constant.float 0.75
          %true = torch.constant.bool true
          %y = torch.aten.scaled_dot_product_attention
            %q, %k, %v, %none, %zero, %true, %scale, %true
            : !q, !k, !k, !torch.none, !torch.float, !torch.bool, !torch.float, !torch.bool -> !q
          return %y : !q
        }""",
        query,
        key,
        value,
    ).results
    wanted = attention(query, key.repeat(2, 1), value.repeat(2, 1), 0.75, np.tri(5, 7, dtype=bool))
    assert (mismatch(f32(wanted), result), result.bound.max() < 1e-4) == ("", True)


def test_onnx():
    (result,) = outcome_of(
        """!a = !torch.vtensor<[6,10],f32>
        func.func @main(%a: !a) -> !a attributes {torch.onnx_meta.opset_version = 17 : si64} {
          %r = torch.operator "onnx.Softmax"(%a) {torch.onnx.axis = 1 : si64} : (!a) -> !a
          return %r : !a
        }""",
        A,
    ).results
    assert mismatch(f32(scipy.special.softmax(A.astype(float), 1)), result) == ""


def test_online_attention_goes_on_from_its_running_results():
    query, keys, values = normal(5, 8), normal(2, 6, 8), normal(2, 6, 3)
    places = ("(m, d)", "(s, d)", "(s, n)", "()", "(m, n)", "(m)", "(m)")
    maps = ", ".join(f"affine_map<(m, d, s, n) -> {each}>" for each in places)

    def step(results, key, value, starts):
        return (
            f"{results} = iree_linalg_ext.online_attention <indexing_maps = [{maps}]> "
            f"ins(%a, {key}, {value}, %scale : !a, !b, !c, f32) outs({starts} : !r, !s, !t) {{\n"
            "^bb0(%x: f32):\niree_linalg_ext.yield %x : f32\n} -> !r, !s, !t\n"
        )

    inputs = [query, keys[0], values[0], keys[1], values[1]]
    wanted = f32(attention(query, keys.reshape(12, 8), values.reshape(12, 3), 0.5, True))
    body = (
        f"{ZEROS}%low = arith.constant dense<-1.0e30> : !s\n"
        "%none = arith.constant dense<0.0> : !s\n"
        "%scale = arith.constant 0.5 : f32\n"
        + step("%o, %m, %n", "%b", "%c", "%zeros, %low, %none")
        + step("%r, %s, %t", "%d", "%e", "%o, %m, %n")
    )
    text = function(body, inputs, [wanted, wanted[:, 0], wanted[:, 0]])
    sums, _, totals = outcome_of(text, *inputs).results
    np.testing.assert_allclose(sums.values / totals.values[:, None], wanted, atol=1e-6)
    assert sums.bound.max() < 1e-3


def test_affine_quantisation_rounds_to_even_and_clamps():
    real = f32([-70, -0.25, 0.25, 0.75, 1.1, 90])
    maps = "indexing_maps = [#all, #one, #one, #all]"
    body = (
        f"{ROOM}%step = arith.constant 0.5 : f32\n%zero = arith.constant -126 : i8\n"
        f"%r = iree_linalg_ext.quantize_affine <{maps}, quant_min = 0, quant_max = 255, "
        "storage_unsigned, zp_unsigned> "
        "ins(%a, %step, %zero : !a, f32, i8) outs(%room : !r) -> !r\n"
        f"%s = iree_linalg_ext.dequantize_affine <{maps}, input_unsigned, zp_unsigned> "
        "ins(%r, %step, %zero : !r, f32, i8) outs(%a : !a) -> !s"
    )
    codes = np.array([0, 130, 130, 132, 132, 255], np.uint8)
    text = function(body, [real], [codes, real])
    aliases = "#all = affine_map<(i) -> (i)>\n#one = affine_map<(i) -> ()>\n"
    results = outcome_of(aliases + text, real).results
    assert results[0].values.view(np.uint8).tolist() == codes.tolist()
    assert results[1].values.tolist() == [-65, 0, 0, 1, 1, 62.5]


def test_an_op_without_a_handler_is_named_with_its_line():
    with pytest.raises(LackingError, match=r"^vector\.print at line 4$"):
        outcome_of(function('vector.print str "x"\n%r = arith.negf %a : !a', [V], [V]), V)


def test_sizes_that_do_not_fit_are_the_programs_fault():
    text = (
        "!t = tensor<?x?xf32>\nfunc.func @main(%a: !t, %b: !t) -> !t {\n"
        "%r = linalg.matmul ins(%a, %a : !t, !t) outs(%b : !t) -> !t\nreturn %r : !t\n}"
    )
    with pytest.raises(RowError, match=r"do not fit each other in linalg\.matmul at line 3"):
        outcome_of(text, A, A)
