import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ukbench
from support import check, check_module, full
from ukbench.verify.checking import compare
from ukbench.workloads.libraries import LIBRARIES


@st.composite
def cases(draw, depth):
    dtype = draw(st.sampled_from(["f32", "bf16", "f16", "i8", "i32"]))
    narrow = ["out=i8", "out=i8 shift=0", "out=i8 shift=20"] if dtype[0] == "i" else ["out=bf16"]
    words = [f"{name}={draw(st.integers(1, 5))}" for name in "BMN"]
    words += [f"K={draw(depth)}", f"dtype={dtype}", draw(st.sampled_from(["", "", *narrow]))]
    words += [f"transpose_{side}={draw(st.booleans())}" for side in "ab"]
    words.append(f"bias={draw(st.sampled_from(['none', 'row', 'full']))}")
    return ukbench.parse_case(f"matmul {' '.join(words)}").workload


@given(cases(st.integers(1, 40)), st.sampled_from(["integers", "real"]))
def test_the_reference_matches_plain_python_arithmetic(op, fill):
    inputs = op.inputs(fill, np.random.default_rng(0))
    wide = np.int64 if op.acc == "i32" else np.float64
    a, b, *bias = (each.astype(wide).astype(object) for each in inputs)
    total = (a.mT if op.transpose_a else a) @ (b.mT if op.transpose_b else b) + sum(bias)
    values = op.reference(inputs, fill)[0].values
    if op.acc == "i32":
        half = 128 if op.out == "i8" else 2**31
        shifted = ((total + 2**31) % 2**32 - 2**31) >> op.shift
        assert values.tolist() == ((shifted + half) % (2 * half) - half).tolist()
    else:
        np.testing.assert_allclose(values, total.astype(np.float64), rtol=0, atol=1e-12)


@settings(max_examples=60)
@given(cases(depth=st.integers(1, 40) | st.integers(1020, 2100)))
def test_every_baseline_computes_the_case(op):
    inputs = op.inputs("real", np.random.default_rng(0))
    (expected,) = op.reference(inputs, "real")
    for baseline in op.baselines():
        library = LIBRARIES[baseline.library]()
        output = np.zeros(baseline.results[0].shape, baseline.results[0].numpy)
        call = baseline.prepare(library, [library.wrap(each) for each in inputs])
        for _ in range(2):
            call([library.wrap(output)])
        assert compare(output, expected).mismatch == "", baseline.variant


@pytest.mark.parametrize("k", [1, 2, 3, 17, 512, 4096])
def test_the_bound_has_room_for_the_worst_order_but_not_for_lost_bits(k):
    op = ukbench.parse_case(f"matmul M=64 N=64 K={k}").workload
    a, b = op.inputs("real", np.random.default_rng(k))
    (expected,) = op.reference([a, b], "real")
    # Rounded products, added one by one: the largest error that f32 can give.
    in_order = np.cumsum(a[:, :, None] * b[None], axis=1, dtype=np.float32)[:, -1]
    assert 0 < compare(in_order.copy(), expected).max_share_of_bound < 0.5
    as_tf32 = [(each.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32) for each in (a, b)]
    assert compare(as_tf32[0] @ as_tf32[1], expected).mismatch


def test_a_shift_does_not_hide_a_dropped_term():
    op = ukbench.parse_case("matmul M=16 N=16 K=64 dtype=i8 out=i8").workload
    a, b = op.inputs("integers", np.random.default_rng(0))
    short = (a[:, :-1].astype(np.int32) @ b[:-1].astype(np.int32) >> op.shift).astype(np.int8)
    assert compare(short, op.reference([a, b], "integers")[0]).mismatch.startswith("256 of 256")


@pytest.mark.parametrize(
    "case",
    [
        full("M=1 N=1 K=1"),
        full("M=35 N=1 K=70 dtype=i8 bias=row"),
        "B=3 M=34 N=9 K=11 dtype=f16 transpose_a=true bias=row",
        "B=2 M=3 N=19 K=300 dtype=i8 transpose_b=true bias=full out=i8",
        full("M=37 N=19 K=23 dtype=i32 transpose_a=true transpose_b=true"),
        "M=37 N=19 K=600 bias=full out=bf16",
    ],
)
def test_each_form_of_the_template_is_right_in_every_variant(case):
    rows = check(f"matmul {case}")
    assert {variant: row.message or row.status for variant, row in rows.items()} == dict.fromkeys(
        ("off", "builtin", "custom"), "ok"
    )
    assert rows["custom"].ukernels_used


def test_the_bound_follows_the_accumulator():
    """https://github.com/iree-org/iree/issues/14142"""
    case = "matmul M=16 N=16 K=4096 dtype=f16"
    # Without this, IREE sums in f32 and rounds once.
    flags = ["--iree-llvmcpu-skip-intermediate-roundings=false"]
    options = {"compile_flags": flags, "config": {"data_tiling": False}}
    wide, narrow = (check(case + acc, ukernels="off", **options)["off"] for acc in ("", " acc=f16"))
    assert (wide.status, narrow.status) == ("ok", "ok")
    assert narrow.checks[1].max_error > 100 * wide.checks[1].max_error
    text = """
    func.func @main(%a: tensor<16x4096xf16>, %b: tensor<4096x16xf16>) -> tensor<16x16xf32> {
      %zeros = arith.constant dense<0.0> : tensor<16x16xf16>
      %0 = linalg.matmul ins(%a, %b : tensor<16x4096xf16>, tensor<4096x16xf16>)
          outs(%zeros : tensor<16x16xf16>) -> tensor<16x16xf16>
      %1 = arith.extf %0 : tensor<16x16xf16> to tensor<16x16xf32>
      return %1 : tensor<16x16xf32>
    }"""
    row = check_module(text, case, **options)
    assert row.status == "wrong"
    assert "on real data" in row.message


@pytest.mark.full
def test_a_blocked_matmul_is_the_product_of_its_blocks():
    case = ukbench.parse_case("matmul4d M=6 N=20 K=21 M0=2 N0=4 K0=3 dtype=i8")
    assert case == ukbench.parse_case("matmul M=6 N=20 K=21 M0=2 N0=4 K0=3 dtype=i8")
    a, b = case.workload.inputs("real", np.random.default_rng(0))
    assert (a.shape, b.shape) == ((3, 7, 2, 3), (5, 7, 3, 4))
    (expected,) = case.workload.reference([a, b], "real")
    assert (expected.values == np.einsum("MKmk,NKkn->NMmn", a.astype(int), b.astype(int))).all()
    rows = check(case.id.replace("i8", "bf16"), baselines=True)
    assert {row.status for row in rows.values()} == {"ok"}


@pytest.mark.parametrize(
    ("rest", "told"),
    [
        ("M0=5", "M=64 is not a multiple of M0=5"),
        ("layout=plain K0=8", "are the block of layout=blocked"),
        ("layout=blocked B=2", "takes no batch"),
        ("layout=blocked bias=row", "takes no bias"),
    ],
)
def test_an_impossible_block_is_refused(rest, told):
    with pytest.raises(ukbench.UsageError, match=told):
        ukbench.parse_case(f"matmul M=64 N=64 K=64 {rest}")
