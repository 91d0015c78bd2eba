"""The element types, shapes and parameters that real files have, and the files that give them."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from iree.runtime import ParameterIndex

import ukbench
from support import OTHER_IREE, QUICK, check, command, reproduce
from ukbench.core.errors import UsageError
from ukbench.importing.arguments import bind_tensor
from ukbench.ir.entry import DeclaredValue
from ukbench.workloads.imported import Given

TYPES = """\
!z = tensor<5xcomplex<f32>>
func.func @main(%w: tensor<4x8xi4>, %f: tensor<16xf8E4M3FN>, %z: !z,
    %none: tensor<0x4xf32>, %out: tensor<4x8xi4>)
    -> (tensor<4x8xi4>, tensor<4x8xi32>, tensor<16xf8E5M2>, !z, tensor<0x4xf32>) {
  %sum = arith.addi %w, %out : tensor<4x8xi4>
  %wide = arith.extsi %w : tensor<4x8xi4> to tensor<4x8xi32>
  %single = arith.extf %f : tensor<16xf8E4M3FN> to tensor<16xf32>
  %other = arith.truncf %single : tensor<16xf32> to tensor<16xf8E5M2>
  %empty = tensor.empty() : !z
  %square = linalg.map { complex.mul } ins(%z, %z : !z, !z) outs(%empty : !z)
  return %sum, %wide, %other, %square, %none
      : tensor<4x8xi4>, tensor<4x8xi32>, tensor<16xf8E5M2>, !z, tensor<0x4xf32>
}
"""
SCOPES = """\
util.global private @a = #flow.parameter.named<"one"::"w"> : tensor<6xf32>
util.global private @b = #stream.parameter.named<"two"::"w"> : tensor<6xf32>
func.func @main() -> tensor<6xf32> {
  %a = util.global.load @a : tensor<6xf32>
  %b = util.global.load @b : tensor<6xf32>
  %c = arith.subf %a, %b : tensor<6xf32>
  return %c : tensor<6xf32>
}
"""
EITHER_RUNTIME = pytest.mark.parametrize(
    "iree_dir", [None, pytest.param(OTHER_IREE, marks=pytest.mark.full)]
)


def run_one(case, **options):
    options = {"ukernels": "off", "out": "out", "roofline": False, **QUICK, **options}
    (row,) = ukbench.run(case, check_runs=2, **options).rows
    assert row.status == "ok", row.message
    return row


@EITHER_RUNTIME
def test_narrow_complex_and_empty_tensors_go_in_and_come_out(iree_dir):
    Path("a.mlir").write_text(TYPES)
    assert "[SUCCESS]" in reproduce(run_one("a.mlir", iree_dir=iree_dir)).stdout


@EITHER_RUNTIME
def test_buffer_views_are_the_tensors_that_are_imported(sample, iree_dir):
    row = run_one(sample("buffer_views.mlir"), ukernels="custom", iree_dir=iree_dir)
    assert (row.flops, row.rewrite.taken) == (2 * 12 * 40 * 56, 1)


@pytest.mark.parametrize("static", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_torch_function_takes_its_sizes(sample, static):
    case = f"{sample('torch_open_rows.mlir')} inputs=[12x40] static={static}"
    row = run_one(case, ukernels="custom")
    assert (row.flops, row.rewrite.taken) == (53_760, 1)


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["fp8_operands", "nibble_weights", "named_weights", "dequantised_pair", "generic_conv"]
)
def test_a_sample_passes_in_every_variant(sample, name):
    rows = check(sample(f"{name}.mlir"), check_runs=2).values()
    assert [(row.status, row.flops > 0) for row in rows] == [("ok", True)] * 3


def test_a_ukernel_that_only_packs_is_said_to(sample, capsys):
    line = f"run {sample('mixed_floats.mlir')} --ukernels builtin,custom --check-only --out out"
    outcome = command(f"{line} --check-runs 2", capsys)
    builtin, custom = ukbench.load_results("out").rows
    assert (outcome.status, "packing only" in outcome.out) == (0, True)
    assert "only the packing uses a ukernel" in builtin.message
    assert custom.ukernels_used[0].startswith("ukbench_matmul")


@pytest.fixture
def parameter_files():
    Path("a.mlir").write_text(SCOPES)
    one, two = np.arange(6, dtype=np.float32), np.full(6, 0.5, np.float32)
    index = ParameterIndex()
    index.add_buffer("w", one)
    index.create_archive_file("my one.irpa")
    for name, key, values in (("two", "w", two), ("short", "w", two[:4]), ("other", "v", two)):
        table = {key: {"dtype": "F32", "shape": [values.size], "data_offsets": [0, values.nbytes]}}
        header = json.dumps(table).encode().ljust(120)
        content = struct.pack("<Q", len(header)) + header + values.tobytes()
        Path(f"{name}.safetensors").write_bytes(content)
    np.save("c.npy", one - two)


@pytest.mark.usefixtures("parameter_files")
def test_parameters_come_from_files_and_stay_with_the_row(capsys):
    options = "--parameters 'one=my one.irpa' --parameters two=two.safetensors --expected c.npy"
    Path("tracked.toml").write_text("format = 1\n")
    assert command(f"add a.mlir {options}", capsys).status == 0
    row = run_one(None)
    assert "parameters=[one@my%20one.irpa,two@two.safetensors]" in row.case
    assert ukbench.parse_case(row.case).id == row.case
    for name in ("my one.irpa", "two.safetensors"):
        Path(name).unlink()
    assert "[SUCCESS]" in reproduce(row).stdout
    again = ukbench.compare("out", "out", retime_identical=True, budget=0.1, threshold=1000)
    assert [(x.method, x.outcome != "broken") for x in again.findings] == [("re-timed", True)]


@pytest.mark.usefixtures("parameter_files")
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--parameters three=two.safetensors", "its scopes are 'one', 'two'"),
        ("--parameters one=gone.irpa", "cannot read gone.irpa"),
        ("--parameters one=c.npy", "c.npy is no parameter file"),
        ("--parameters one=other.safetensors", "no parameter 'w' in other.safetensors"),
        ("--parameters one=short.safetensors", "has 16 bytes, where the module's tensor<6xf32>"),
        ("--parameters one=two.safetensors --expected c.npy", "--parameters for each scope"),
    ],
)
def test_parameters_that_do_not_fit_exit_2(options, cause, capsys):
    outcome = command(f"run a.mlir {options}", capsys)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


def bound(name, content, shape, dtype="f32"):
    Path(name).write_bytes(content)
    return bind_tensor(DeclaredValue("", dtype, shape), Given("", name), Path())[1].tolist()


def test_a_table_is_read_as_text_even_if_its_size_fits():
    assert bound("a.csv", b"1.0,2.0\n3.0,4.5\n", (2, 2)) == [[1, 2], [3, 4.5]]
    assert bound("a.csv", b"\xef\xbb\xbf1,2,3\r\n", (None,), "i32") == [1, 2, 3]
    assert bound("a.txt", b"1 2\n3 9007199254740993\n", (2, 1, 2), "i64")[1] == [[3, 2**53 + 1]]


def test_four_bit_values_are_packed_in_a_raw_file_and_plain_in_a_table():
    assert bound("a.bin", b"\xe1\x07", (3,), "i4") == [1, -2, 7]
    assert bound("a.csv", b"1,14,-8", (3,), "i4") == [1, -2, -8]
    with pytest.raises(UsageError, match="values that i4 cannot"):
        bound("a.csv", b"1,16,0", (3,), "i4")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"x,y,z\n1,2,3\n4,5,6\n", "is no .csv file of numbers"),
        ("a.csv", b"1,2\n3,4\n5,6\n", r"has shape \[3, 2\]"),
        ("a.json", b"[[1, 2, 3], [4, 5, 6.0]]", "is a .json file"),
        ("a.dat", b"1.0 2.0 3.0 4.0 5.0 6.0\n", "is text, not raw bytes"),
    ],
)
def test_a_file_of_another_kind_is_not_taken_for_raw_bytes(name, content, cause):
    with pytest.raises(UsageError, match=cause):
        bound(name, content, (2, 3))


def test_an_older_spelling_of_attention_is_answered_with_todays(sample, capsys):
    text = Path(sample("soft_cap.mlir")).read_text()
    Path("old.mlir").write_text(text.replace("<{", "{").replace("]}>", "]}"))
    outcome = command("run old.mlir", capsys)
    assert (outcome.status, "<{indexing_maps = ...}>" in outcome.err) == (2, True)


@pytest.mark.full
def test_a_results_storage_may_be_a_bare_buffer():
    Path("a.mlir").write_text("""
func.func @main(%x: tensor<4xf32>, %out: !hal.buffer {iree.abi.output = 0 : index})
    -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}""")
    assert run_one("a.mlir").outputs == "caller-owned"


@pytest.mark.full
@pytest.mark.usefixtures("parameter_files")
def test_a_resumed_run_follows_an_edited_parameter_file():
    case = "a.mlir parameters=[two@two.safetensors]"
    run_one(case)
    file = Path("two.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + struct.pack("<f", 9))
    row = run_one(case, resume=True)
    assert struct.pack("<f", 9) in Path("out", row.folder).with_name("weights1.irpa").read_bytes()
    assert "[SUCCESS]" in reproduce(row).stdout
