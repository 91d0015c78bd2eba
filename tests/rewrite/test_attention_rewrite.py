"""iree_linalg_ext.attention and marked functions, in modules that ukbench did not write."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import check, full
from support.fakes import softmax_mean
from support.guarded import BEST
from support.stock import run_with_stock_iree
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.planning import plan_kernel

CHOOSE = partial(plan_kernel, family=BEST, threads=2)
SIZES = {"b": 2, "h": 3, "m": 21, "d": 10, "t": 19, "n": 12}
PLAIN = ("bmd", "btd", "btn", "bmn")


def tensor(indices, dtype="f32", sizes=SIZES):
    return f"tensor<{''.join(f'{sizes[x]}x' for x in indices)}{dtype}>"


def module(layout=PLAIN, mask=None, before="", region="", dtype="f32", scale="f32", sizes=SIZES):
    """`mask` is (indices, dtype): an argument, unless `before` defines it."""
    q, k, v, out = (tensor(each, dtype, sizes) for each in layout)
    loops = ", ".join(x for x in SIZES if x in "".join(layout))
    indices = [*layout[:3], "", *([mask[0]] if mask else []), layout[3]]
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in indices)
    masks = f"{tensor(*mask)}, " if mask else ""
    given = f", %mask: {tensor(*mask)}" if mask and not before else ""
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {v}, %out: {out}{given}) -> {out} {{
      %scale = arith.constant 0.25 : {scale}
      {before}
      %0 = "iree_linalg_ext.attention"(%q, %k, %v, %scale, {"%mask, " * bool(mask)}%out) ({{
      ^bb0(%score: f32):
        {region or "iree_linalg_ext.yield %score : f32"}
      }}) {{indexing_maps = [{maps}]}} : ({q}, {k}, {v}, {scale}, {masks}{out}) -> {out}
      return %0 : {out}
    }}"""


def generated_mask(body, dtype="i1"):
    return {
        "mask": ("mt", dtype),
        "before": f"""%empty = tensor.empty() : {tensor("mt", dtype)}
        %mask = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>],
            iterator_types = ["parallel", "parallel"]}} outs(%empty : {tensor("mt", dtype)}) {{
        ^bb0(%unused: {dtype}):
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          %two = arith.constant 2 : index
          {body}
          linalg.yield %r : {dtype}
        }} -> {tensor("mt", dtype)}""",
    }


def assert_right(text, layout=PLAIN, mask=None, visible=True, dtype="f"):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal([SIZES[x] for x in each]).astype(dtype) for each in layout]
    order = [x for x in "bhm" if x in layout[3]]

    def aligned(array, indices, axes):
        own = [x for x in axes if x in indices]
        moved = np.einsum(f"{indices}->{''.join(own)}", array.astype("f"))
        return moved.reshape([SIZES[x] if x in indices else 1 for x in axes])

    q, k, v = (
        aligned(*each)
        for each in zip(
            inputs,
            layout,
            ([*order, "d"], [*order[:-1], *"td"], [*order[:-1], *"tn"]),
            strict=False,
        )
    )
    scores = np.where(visible, q @ k.mT * 0.25, -np.inf)
    if mask:
        bias = rng.standard_normal([SIZES[x] for x in mask[0]]).astype("f")
        inputs.append(bias > 0 if mask[1] == "i1" else bias)
        bias = np.where(bias > 0, 0, -np.inf) if mask[1] == "i1" else bias
        scores = scores + aligned(bias, mask[0], [*order, "t"])
    artifact, out = run_with_stock_iree(text, inputs)
    assert (len(artifact.ukernels_used), artifact.note) == (1, "")
    tolerance = 1e-5 if dtype == "f" else 4e-3
    wanted = softmax_mean(scores, v)
    np.testing.assert_allclose(aligned(out, layout[3], [*order, "n"]), wanted, atol=tolerance)
    return artifact


@pytest.mark.parametrize(
    ("layout", "mask"),
    [
        (("md", "td", "tn", "mn"), None),
        # Sequence before head, with a padding mask.
        (("bmhd", "bthd", "bthn", "bmhn"), ("bt", "i1")),
        # One KV head, V transposed, and a bias for each head, itself transposed.
        (("bhmd", "btd", "bnt", "bhmn"), ("htm", "f32")),
        (("bdm", "bdt", "btn", "bnm"), ("bmt", "i1")),
    ],
)
@pytest.mark.sampled
def test_any_layout_is_taken(layout, mask):
    assert_right(module(layout, mask), layout, mask)


def test_f16_with_its_scale_in_f16_and_a_mask_in_f32():
    mask = ("mt", "f32")
    assert_right(module(mask=mask, dtype="f16", scale="f16"), mask=mask, dtype="e")


ROWS, KEYS = np.indices((SIZES["m"], SIZES["t"]))


@pytest.mark.parametrize(
    ("mask", "visible", "is_diagonal"),
    [
        (generated_mask("%r = arith.cmpi uge, %i, %j : index"), KEYS <= ROWS, True),
        (
            generated_mask(
                """%s = arith.subi %j, %i : index
                %hide = arith.cmpi sgt, %s, %two : index
                %zero = arith.constant 0.0 : f32
                %inf = arith.constant 0xFF800000 : f32
                %r = arith.select %hide, %inf, %zero : f32""",
                "f32",
            ),
            KEYS <= ROWS + 2,
            True,
        ),
        (generated_mask("%r = arith.cmpi slt, %i, %j : index"), KEYS > ROWS, True),
        # Unsigned, a negative difference is large: this is a window.
        (
            generated_mask("%s = arith.subi %i, %j : index\n%r = arith.cmpi ule, %s, %two : index"),
            (KEYS <= ROWS) & (KEYS >= ROWS - 2),
            False,
        ),
    ],
)
@pytest.mark.sampled
def test_a_mask_of_diagonals_is_never_computed_and_any_other_is(mask, visible, is_diagonal):
    artifact = assert_right(module(**mask), visible=visible)
    assert artifact.build.dispatches == (1 if is_diagonal else 2)


def test_a_region_may_hide_future_keys():
    region = """%i = iree_linalg_ext.index 1 : index
        %j = iree_linalg_ext.index 3 : index
        %past = arith.cmpi sgt, %i, %j : index
        %inf = arith.constant 0xFF800000 : f32
        %r = arith.select %past, %score, %inf : f32
        iree_linalg_ext.yield %r : f32"""
    assert_right(module(region=region), visible=KEYS < ROWS)


@pytest.mark.parametrize("mask", ["none", "bool", "additive"])
def test_the_causal_rule_of_a_case_reaches_the_kernel(mask):
    case = f"attention B=2 Sq=5 Sk=9 D=4 dtype=bf16 causal=bottom_right mask={mask}"
    text = ukbench.parse_case(case).workload.mlir("fused")
    (plan,) = rewrite(text.encode(), CHOOSE, False)[1].values()
    assert (plan.work.first_limit, plan.work.mask is None) == (5, mask == "none")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (module(dtype="f64"), "no ukernel for f64"),
        (module(mask=("mt", "f16")), "f16 mask on f32"),
        (module(sizes={**SIZES, "d": 5000}), "longer than 4096"),
        (
            module(region="%r = math.sin %score : f32\niree_linalg_ext.yield %r : f32"),
            "its region does more",
        ),
    ],
)
def test_what_no_kernel_computes_is_left_with_its_reason(text, reason):
    rewritten, kernels, (left,), _ = rewrite(text.encode(), CHOOSE, False)
    assert (kernels, "flow.dispatch" in rewritten) == ({}, False)
    assert reason in left and "source.mlir:4" in left


def test_a_dynamic_head_length_is_left_to_iree_which_passes_or_names_its_error():
    """https://github.com/iree-org/iree/issues/23277"""
    text = module(sizes=dict.fromkeys(SIZES, "?"))
    assert "length of its heads is dynamic" in rewrite(text.encode(), CHOOSE, False)[2][0]
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 3, 4), "f")
    _, out = run_with_stock_iree(text, [q, k, v, q])
    np.testing.assert_allclose(out, softmax_mean(q @ k.mT * 0.25, v), atol=1e-5)


@pytest.mark.parametrize(
    ("case", "right", "wrong", "reason"),
    [
        (
            "bgemm tasks=2",
            '"tile_products"',
            '"tile_product"',
            "there is no ukernel 'tile_product'",
        ),
        ("bgemm tasks=2", '"tile_products"', '"paged_merge"', "not those of paged_merge"),
        ("bgemm tasks=2", '"tile_products"', '"tile_products_into"', "not those of tile_products"),
        ("paged case=CaseSmall1", '"paged_attention"', '"tile_products"', "not those of"),
        ("paged case=CaseSmall1", "ukbench.pages = 3", "ukbench.pages = 0", "not those of"),
        ("paged case=CaseSmall1", "ukbench.pages = 3", "ukbench.pages", "is not a number"),
        ("paged case=CaseSmall1", "ukbench.scale", "ukbench.scael", "not those of"),
        ("alternating", "(%a, %b, %products0,", "(%a, %products0, %products0,", "updates twice"),
    ],
)
def test_a_marked_function_that_does_not_fit_keeps_its_body(case, right, wrong, reason):
    text = ukbench.parse_case(case).workload.mlir().replace(right, wrong)
    _, kernels, (left,), _ = rewrite(text.encode(), CHOOSE, False)
    assert reason in left
    assert kernels and all(name.startswith("ukbench_matmul") for name in kernels)


@pytest.mark.parametrize("operand", ["k", "v"])
def test_an_operand_may_be_the_storage_of_the_result(operand):
    sizes = {**SIZES, "b": 1, "m": 600, "t": 600, "d": 16, "n": 16}
    argument = f"%{operand}: {tensor('btd', sizes=sizes)}"
    text = module(sizes=sizes).replace(argument, f"{argument} {{iree.abi.output = 0 : index}}")
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 600, 16), "f")
    artifact, out = run_with_stock_iree(text, [q, k, v, q])
    assert artifact.ukernels_used
    np.testing.assert_allclose(out, softmax_mean(q @ k.mT * 0.25, v), atol=1e-5)


def test_a_matmul_may_store_into_its_operand_through_a_call_and_a_view():
    flat, square = "tensor<262144xf32>", "tensor<512x512xf32>"
    text = f"""func.func private @product(%a: {square}, %b: {square}) -> {square} {{
      %zeros = arith.constant dense<0.0> : {square}
      %c = linalg.matmul ins(%a, %b : {square}, {square}) outs(%zeros : {square}) -> {square}
      return %c : {square}
    }}
    func.func @main(%flat: {flat} {{iree.abi.output = 0 : index}}, %b: {square}) -> {flat} {{
      %a = tensor.expand_shape %flat [[0, 1]] output_shape [512, 512] : {flat} into {square}
      %c = func.call @product(%a, %b) : ({square}, {square}) -> {square}
      %result = tensor.collapse_shape %c [[0, 1]] : {square} into {flat}
      return %result : {flat}
    }}"""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 512, 512)).astype("f")
    artifact, out = run_with_stock_iree(text, [a.ravel(), b])
    assert artifact.ukernels_used
    np.testing.assert_array_equal(out, (a @ b).ravel())


def test_a_rewritten_module_has_nothing_left_to_rewrite():
    text = ukbench.parse_case("batch_paged_attention case=CaseSmall1").workload.mlir()
    once, kernels, left, _ = rewrite(text.encode(), CHOOSE, False)
    assert (len(kernels), left, "linalg" in once) == (4, [], False)
    assert rewrite(once.encode(), CHOOSE, False) == (once, {}, [], [])


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f16", -0.3), full("f16", 3e-6), full("f16", 2.5), full("bf16", -0.3)]
)
def test_a_16_bit_scale_that_is_known_only_at_run_time(dtype, scale):
    maps = (f"affine_map<(m, d, s, n) -> ({x})>" for x in ("m, d", "s, d", "s, n", "", "m, n"))
    Path("m.mlir").write_text(f"""!t = tensor<9x9x{dtype}>
func.func @main(%q: !t, %k: !t, %v: !t, %scales: tensor<1x{dtype}>) -> !t {{
  %c0 = arith.constant 0 : index
  %scale = tensor.extract %scales[%c0] : tensor<1x{dtype}>
  %empty = tensor.empty() : !t
  %out = "iree_linalg_ext.attention"(%q, %k, %v, %scale, %empty) ({{
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }}) {{indexing_maps = [{", ".join(maps)}]}} : (!t, !t, !t, {dtype}, !t) -> !t
  return %out : !t
}}""")
    Path("scale.txt").write_text(str(scale))
    row = check("m.mlir inputs=[_,_,_,@scale.txt]", ukernels="custom", check_runs=2)["custom"]
    assert (row.status, len(row.ukernels_used)) == ("ok", 1), row.message
