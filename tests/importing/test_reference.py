"""Verdicts on users' files that IREE's own build, as the reference, would get wrong."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import check, command
from support.interpreting import function, mapped, normal

SAMPLES = Path(__file__).parent / "samples"
WINOGRAD = """\
!in = tensor<1x6x6x1xf32>
!out = tensor<8x8x1x1x1x1xf32>
func.func @main(%x: !in) -> !out {
  %room = tensor.empty() : !out
  %y = iree_linalg_ext.winograd.input_transform output_tile_size(6) kernel_size(3)
    image_dimensions([1, 2]) ins(%x : !in) outs(%room : !out) -> !out
  return %y : !out
}
"""


def checked(name, variants, **options):
    return check(
        shutil.copy(SAMPLES / f"{name}.mlir", "."), ukernels=variants, check_runs=2, **options
    )


def saved(text):
    Path("a.mlir").write_text(text)
    return "a.mlir"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("patterned", "got 0, expected"),
        ("few_keys_masked", "got nan, expected 0"),
        pytest.param("wide_head", "6144 of 6144", marks=pytest.mark.full),
    ],
)
def test_a_bug_of_irees_fails_and_the_right_ukernel_passes(name, words):
    rows = checked(name, ["off", "custom"])
    assert [(row.status, row.reference) for row in rows.values()] == [
        ("wrong", "numpy"),
        ("ok", "numpy"),
    ]
    assert (words in rows["off"].message, rows["off"].intermittent) == (True, False)


def test_a_score_region_is_given_the_plain_score():
    row = checked("soft_cap", "off")["off"]
    assert (row.status, 0.05 < row.checks[0].max_error < 0.2) == ("wrong", True)


@pytest.mark.parametrize("name", ["requantised", "half_sums", "two_experts", "unit_scale_f16"])
@pytest.mark.parametrize("variant", ["off", pytest.param("custom", marks=pytest.mark.full)])
def test_a_right_kernel_passes(name, variant):
    row = checked(name, variant)[variant]
    assert (row.status, "spread" in row.message, "independent" in row.message) == (
        "ok",
        False,
        False,
    )
    fills = ["integers", "real"] if name == "half_sums" else ["real"]
    assert [each.fill for each in row.checks] == fills


def test_a_tolerance_overrides_the_bound_and_one_output_for_each_input_is_not_intermittent():
    """Some seeds have a value that rounds to the other step, and each has it in every call."""
    shutil.copy(SAMPLES / "requantised.mlir", ".")
    row = check("requantised.mlir tolerance=1e-4", ukernels="off")["off"]
    assert (row.status, row.intermittent, "intermittent" in row.message) == ("wrong", False, False)


def test_sums_that_start_undefined_are_reported_with_their_line():
    row = checked("unfilled_sums", "off")["off"]
    assert row.status == "unsupported"
    assert "the sums of linalg.matmul at line 4 start undefined" in row.message
    assert "the empty tensor of line 3" in row.message


def test_a_result_that_is_all_nan_is_refused_though_another_is_not():
    x = normal(8)
    body = "%r = arith.negf %a : !a\n%z = arith.subf %a, %a : !a\n%s = arith.divf %z, %z : !a"
    row = check(saved(function(body, [x], [x, x])), ukernels="off")["off"]
    assert (row.status, "result 1 is all NaN" in row.message) == ("unsupported", True)


@pytest.mark.parametrize("option", ["", "tolerance=1e-3"])
def test_given_results_are_held_to_a_bound_for_each_element(option):
    s, mask = normal(512), np.float32(np.arange(512) % 2 * -10000)
    body = (
        "%h = arith.constant 0.5 : f32\n%p = arith.mulf %x, %h : f32\n%v = arith.addf %p, %y : f32"
    )
    saved(function(mapped(body, 2), [s, mask], [s]))
    arrays = {"s": s, "mask": mask, "right": 0.5 * s + mask, "wrong": -0.25 * s + mask}
    for name, array in arrays.items():
        np.save(name, array)
    cases = [
        f"a.mlir inputs=[s.npy,mask.npy] expected={x}.npy {option}" for x in ("right", "wrong")
    ]
    rows = ukbench.run(cases, ukernels="off", check_only=True, check_runs=2, out="out").rows
    assert [(row.status, row.reference) for row in rows] == [("ok", "given"), ("wrong", "given")]


def test_an_op_that_the_interpreter_lacks_is_named_and_marked_in_every_report(capsys):
    line = f"run {saved(WINOGRAD)} --ukernels off --check-only --check-runs 2 --out out --reports"
    outcome = command(line, capsys)
    (row,) = ukbench.load_results("out").rows
    assert (outcome.status, row.status, row.reference) == (0, "ok", "iree")
    assert "lacks iree_linalg_ext.winograd.input_transform at line 5" in row.message
    texts = [Path(f"out/report.{suffix}").read_text() for suffix in ("html", "md", "csv", "xml")]
    assert all("not independently checked" in text for text in (outcome.out, *texts))


def test_a_bundle_carries_the_bounds(capsys):
    """Under the tolerance that a bundle without bounds gets, its sums in f16 would fail."""
    shutil.copy(SAMPLES / "half_sums.mlir", ".")
    assert command("bundle half_sums.mlir --ukernels off -o b.ukb", capsys).status == 0
    Path("half_sums.mlir").unlink()
    assert command("run b.ukb --check-only --out out", capsys).status == 0
    (row,) = ukbench.load_results("out").rows
    assert (row.status, row.reference, row.checks[0].max_error > 0.3) == ("ok", "numpy", True)
