"""ONNX models as cases."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import ukbench
from support import TOOLS, check, command, reproduce
from support.networks import export
from ukbench.results.dispatches import kind_of

TEXT = """
<ir_version: 8, opset_import: ["": OPSET]>
tokens (int64[batch, length] ids, int64[batch, length] attention_mask)
    => (float[batch, length, 24] y) {
  rows = Gather(table, ids)
  sums = MatMul(rows, weights)
  visible = Cast<to = 1>(attention_mask)
  sizes = Shape(ids)
  one = Constant<value = int64[1] {1}>()
  wide = Concat<axis = 0>(sizes, one)
  factor = Reshape(visible, wide)
  y = Mul(sums, factor)
}"""


def save(opset=17, **options):
    model, rng = parser.parse_model(TEXT.replace("OPSET", str(opset))), np.random.default_rng(0)
    for name, shape in (("table", (50, 40)), ("weights", (40, 24))):
        model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, "f"), name))
    onnx.save(model, "my model.onnx", **options)


def test_one_input_sizes_the_axes_of_all_and_external_weights_are_read(capsys):
    save(save_as_external_data=True, location="weights.data")
    words = ["my model.onnx", "--input", "2x7", "--baselines", "--budget", "0.05", "--no-roofline"]
    outcome = command(["run", *words, "--check-runs", "2", "--out", "out"], capsys)
    assert outcome.status == 0, outcome
    rows = {row.variant: row for row in ukbench.load_results("out").rows}
    assert {name: row.status for name, row in rows.items()} == dict.fromkeys(
        ("off", "builtin", "custom", "onnxruntime", "openvino"), "ok"
    )
    assert (rows["custom"].reference, rows["custom"].flops) == ("onnxruntime", 2 * 14 * 40 * 24)
    table = outcome.out[outcome.out.index("Where the time goes") :].splitlines()
    assert table[1].split() == ["op", "off", "builtin", "custom"]
    assert next(line for line in table if "matmul" in line).count("%") == 3
    command("report out -o page.html", capsys)
    assert "Where the time goes" in Path("page.html").read_text()
    Path("weights.data").unlink()
    assert "[SUCCESS]" in reproduce(rows["custom"]).stdout
    assert "weights.data, which is missing" in command(["run", *words], capsys).err


def test_an_old_opset_and_given_values():
    save(opset=11)
    np.save("ids.npy", np.array([[49, 0, 3]]))
    row = check("onnx file=my%20model.onnx inputs=[@ids.npy]", ukernels="custom")["custom"]
    assert (row.status, row.flops) == ("ok", 2 * 3 * 40 * 24), row.message


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "ids, is [batch, length] of i64: give its sizes"),
        (["--input", "2x7x3"], "it is given as 2x7x3"),
        (
            ["--input", "2x7"] * 3,
            "3 inputs are given, but my model.onnx takes 2: ids, attention_mask",
        ),
    ],
)
def test_bad_inputs_are_named(words, told, capsys):
    save()
    outcome = command(["run", "my model.onnx", *words], capsys)
    assert (outcome.status, told in outcome.err) == (2, True), outcome


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_no_model(content, capsys):
    Path("m.onnx").write_bytes(content)
    outcome = command("run m.onnx", capsys)
    assert (outcome.status, "m.onnx is no ONNX model" in outcome.err) == (2, True), outcome


@pytest.mark.full
def test_shapes_that_a_model_computes_become_static():
    axes = {"x": {0: "batch", 2: "length"}, "bias": {0: "batch", 3: "length"}}
    export("added", input_names=[*axes], dynamic_axes=axes)
    row = check("onnx file=m.onnx inputs=[3x20x50]", ukernels="custom")["custom"]
    assert (row.status, "attention" in row.ukernels_used[0]) == ("ok", True), row.message


@pytest.mark.parametrize(
    ("dispatch", "kind"),
    [
        ("main_dispatch_8_softmax_12x128x128xf32_generic", "softmax"),
        ("conv_net_dispatch_3_batch_matmul_transpose_b_2x8x8x8_f32", "matmul"),
        ("ukbench_matmul_prepacked_f32_6x64_avx2_dispatch", "matmul"),
        ("main_dispatch_2_unpack_f32", "packing and copies"),
        ("ukbench_depthwise_3x3x32_to_8x8x32_f32_avx2_dispatch", "convolution"),
        ("main_dispatch_0_elementwise_128x384_f32", "elementwise and other"),
    ],
)
def test_a_dispatch_counts_for_its_main_op(dispatch, kind):
    assert kind_of(dispatch) == kind


def test_a_compiled_model_runs_on_stock_iree(capsys):
    save()
    outcome = command(["compile", "my model.onnx", "--input", "1x3", "-o", "m.vmfb"], capsys)
    assert "--parameters=model=m.irpa" in outcome.out, outcome
    inputs = ["1x3xi64=49 0 3", "1x3xi64=1", "1x3x24xf32"]
    flags = ["--module=m.vmfb", "--parameters=model=m.irpa", "--output=@y.npy"]
    flags += [f"--input={each}" for each in inputs]
    subprocess.run([TOOLS / "iree-run-module", *flags], check=True, capture_output=True)
    table, weights = map(numpy_helper.to_array, onnx.load("my model.onnx").graph.initializer)
    np.testing.assert_allclose(np.load("y.npy")[0], table[[49, 0, 3]] @ weights, rtol=1e-5)
