"""Models that keep state or use narrow types, the messages of those that fail, and their shapes."""

from pathlib import Path

import pytest
import torch

import ukbench
from support import check, reproduce
from ukbench.importing.flattening import Flat
from ukbench.importing.shapes import find_shapes

STEP = """
import torch

class Cache:
    def __init__(self):
        self.keys = [torch.randn(3, 8)]

class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(8))
        self.register_buffer("codes", torch.full((8, 8), 200, dtype=torch.uint8))
        self.calls = 1

    def forward(self, x, cache, slots):
        self.calls += 1
        self.total += x[0]
        slots[1] = x[0]
        cache.keys[0] = torch.cat([cache.keys[0], x])
        return (cache.keys[0] + self.total + slots.sum(0)) @ self.codes.float() * self.calls

def build():
    return Step(), (torch.randn(1, 8), Cache(), torch.randn(2, 8))
"""
WINDOWED_EXPERTS = """
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

class Layer(torch.nn.Module):
    def forward(self, q, k, experts, image):
        k, past = k.repeat_interleave(2, 1), torch.ones(12, 12, dtype=torch.bool).tril()
        x = attend(q, k, k, past) + attend(q, k, k, past.triu(-3))
        x = x + attend(q[:, :, :2], k, k, torch.where(past[-2:], 0, -torch.inf)).sum()
        rows = torch._grouped_mm(x.reshape(48, 16), experts, torch.tensor([8, 8, 48]).int())
        return rows, torch.nn.functional.conv2d(image, image)

def build():
    shapes = (1, 4, 12, 16), (1, 2, 12, 16), (3, 16, 32), (1, 1, 4, 4)
    return Layer(), tuple(torch.randn(shape) for shape in shapes)
"""


def test_every_call_starts_from_the_same_state_and_returns_the_next():
    script = {}
    exec(STEP, script)
    model, (x, cache, slots) = script["build"]()
    flat, old_keys = Flat(model, (x, cache, slots), {}), cache.keys[0]
    first, second = (flat(*flat.examples) for _ in range(2))
    assert all(map(torch.equal, first, second))
    after = torch.cat([old_keys, x]), torch.cat([slots[:1], x]), 1 + x[0]
    assert all(torch.equal(*pair) for pair in zip(first[1:], after, strict=True))
    assert (cache.keys[0] is old_keys, model.calls, model.total.sum()) == (True, 1, 8)


def test_a_decode_step_with_a_cache_and_byte_weights_passes():
    Path("step.py").write_text(STEP)
    row = check("step.py", ukernels="off", check_runs=2)["off"]
    assert row.status == "ok", row.message
    assert "[SUCCESS]" in reproduce(row).stdout


def test_shapes_keep_groups_masks_and_experts_and_name_the_rest():
    Path("layer.py").write_text(WINDOWED_EXPERTS)
    tables, notes = find_shapes(Path("layer.py"), "build")
    assert [(x["Hkv"], x["causal"], x["mask"]) for x in tables if x["op"] == "attention"] == [
        (2, True, "none"),
        (2, True, "bool"),
        (2, "bottom_right", "none"),
    ]
    assert [(x["M"], x["N"]) for x in tables if x["op"] == "matmul"] == [(8, 32), (40, 32)]
    window, convolution = notes
    assert ("window, so one of 4 keys" in window, "convolution" in convolution) == (True, True)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "cause"),
    [("upsample.py", "error: 'tensor.collapse_shape' op"), ("flex_window.py", "op flex_attention")],
)
def test_a_model_that_does_not_lower_names_the_op_and_keeps_the_log(sample, name, cause):
    row = check(sample(name), ukernels="off")["off"]
    (log,) = Path("out").glob("rows/*/import.log")
    assert (row.status, cause in row.message) == ("compile-error", True), row.message
    assert str(log.relative_to("out")) in row.message
    assert "Traceback" in log.read_text()


@pytest.mark.full
def test_a_failure_of_data_tiling_names_the_option(sample):
    row = check(sample("flag_mask.py"), ukernels="builtin")["builtin"]
    assert (row.status, "data_tiling=false" in row.message) == ("compile-error", True)
    (row,) = ukbench.run(
        "flag_mask.py", ukernels="off", config={"data_tiling": False}, check_only=True, out="plain"
    ).rows
    assert row.status == "ok"


@pytest.mark.full
def test_a_model_may_take_and_return_unsigned_fp8_and_empty_tensors():
    Path("narrow.py").write_text("""
import torch
class Net(torch.nn.Module):
    def forward(self, codes, narrow, past):
        return codes.flip(0), narrow[2:], torch.cat([past, codes.float()])
def build():
    codes = torch.tensor([250, 7], dtype=torch.uint8)
    return Net(), (codes, torch.randn(8).to(torch.float8_e4m3fn), torch.zeros(0))
""")
    rows = check("narrow.py", ukernels="off", baselines=True, check_runs=2)
    assert (rows["off"].status, rows["torch"].status) == ("ok", "ok"), rows["off"].message
    assert "[SUCCESS]" in reproduce(rows["off"]).stdout
