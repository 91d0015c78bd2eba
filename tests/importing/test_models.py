"""`ukbench run model.py:build`."""

from pathlib import Path

import pytest

import ukbench
from support import QUICK, check, command, full, reproduce

BLOCK = """
import torch
from torch.nn.functional import gelu, scaled_dot_product_attention as attend

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5000, 64)
        self.qkv, self.out = torch.nn.Linear(64, 192), torch.nn.Linear(64, 50, bias=False)
        self.drop = torch.nn.Dropout(0.5)
        self.register_buffer("shift", torch.randn(64), persistent=False)

    def forward(self, tokens, *, mask, scale):
        x = self.drop(self.table(tokens) + self.shift)
        q, k, v = self.qkv(x).view(2, 40, 3, 4, 16).permute(2, 0, 3, 1, 4)
        y = attend(q, k, v, is_causal=True) + attend(q, k, v, mask, scale=scale)
        y = y + attend(q, k[:, :2], v[:, :2], enable_gqa=True)
        return {"logits": self.out(gelu(y.transpose(1, 2).flatten(2))), "x": x, "none": None}

def build():
    options = {"mask": torch.rand(2, 1, 1, 40) > 0.3, "scale": 0.1}
    return Block(), (torch.randint(5000, (2, 40)),), options
"""


def saved(text):
    Path("my model.py").write_text(text)
    return "my model.py:build"


@pytest.mark.parametrize("variants", ["custom", full("off,builtin,custom")])
def test_a_model_reaches_the_ukernels_and_is_held_to_eager_pytorch(variants):
    options = {"ukernels": variants, "baselines": True, "roofline": False, **QUICK}
    results = ukbench.run(saved(BLOCK), out="out", **options)
    rows = {row.variant: row for row in results.rows}
    # PyTorch's exporter takes no grouped heads, which must cost only the rows that need it.
    assert [rows.pop(name).status for name in ("onnxruntime", "openvino")] == ["unsupported"] * 2
    assert [(name, row.status, row.reference) for name, row in rows.items()] == [
        (name, "ok", "torch") for name in (*variants.split(","), "torch")
    ], [row.message for row in results.rows]
    custom = rows["custom"]
    assert (custom.rewrite.taken, custom.rewrite.left) == (5, [])
    kinds = sorted(name.split("_")[2] for name in custom.ukernels_used if "matmul" in name)
    assert kinds == ["prepacked"] * 2
    assert any("attention" in name for name in custom.ukernels_used)

    timed = [each.name for each in custom.dispatch_times]
    assert all(any(name in each for each in timed) for name in custom.ukernels_used)
    assert [name for name in timed if "pack_" in name] == [], "weights are packed at each call"
    folder = Path("out", custom.folder)
    weights = (folder.parent / "weights.irpa").stat().st_size
    assert (
        (folder / "source.mlir").stat().st_size
        < weights / 10
        > (folder / "module.vmfb").stat().st_size / 3
    )
    assert "[SUCCESS]" in reproduce(custom).stdout
    again = ukbench.compare("out", "out", retime_identical=True, budget=0.2, threshold=1000)
    assert [each.method for each in again.findings].count("re-timed") == len(variants.split(","))


@pytest.mark.full
def test_a_model_in_bf16_with_no_attention():
    text = """
import torch
def build():
    layers = torch.nn.Linear(48, 70), torch.nn.ReLU(), torch.nn.Linear(70, 9)
    return torch.nn.Sequential(*layers).bfloat16(), torch.randn(40, 48).bfloat16()
"""
    *others, row = check(saved(text)).values()
    assert [(x.variant, x.status) for x in others] == [("off", "ok"), ("builtin", "ok")]
    assert (row.status, row.rewrite.taken, row.flops) == ("ok", 2, 2 * 40 * 70 * (48 + 9)), (
        row.message
    )


def test_add_tracks_the_shapes_that_a_model_uses(capsys):
    saved(BLOCK)
    assert command("add 'my model.py:build' --shapes --matrix m.toml", capsys).status == 0
    attention = "attention B=2 H=4 Sq=40 Sk=40 D=16"
    assert list(dict.fromkeys(job.case for job in ukbench.list_jobs(matrix="m.toml"))) == [
        ukbench.parse_case(each)
        for each in (
            "matmul M=80 N=192 K=64 transpose_b=true",
            f"{attention} causal=true",
            f"{attention} mask=bool",
            f"{attention} Hkv=2",
            "matmul M=80 N=50 K=64 transpose_b=true",
        )
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def build(:", "my model.py:1: SyntaxError"),
        ("def build():\n    import no_such_package", "my model.py:2: ModuleNotFoundError"),
        ("def make(): pass", "has no function build"),
        ("def build(): return 3", "must return a torch.nn.Module and its example inputs"),
        (
            "import torch\ndef build(): return torch.nn.Linear(4, 4), torch.ones(5)",
            "fails on its example inputs",
        ),
    ],
)
def test_a_broken_script_exits_2_with_its_line(text, cause, capsys):
    outcome = command(["run", saved(text)], capsys)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


def test_a_model_that_cannot_be_exported_costs_only_its_rows():
    text = """
import torch
class Branch(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x
def build(): return Branch(), torch.ones(3)
"""
    cases = [saved(text), "add n=4"]
    failed, other = ukbench.run(cases, ukernels="off", check_only=True, out="out").rows
    assert (failed.status, other.status) == ("compile-error", "ok")
    assert "torch.export failed: my model.py:5" in failed.message


@pytest.mark.full
def test_masks_of_any_rank_padding_and_f64_inside_all_match_eager_pytorch():
    text = """
import torch
from torch.nn.functional import scaled_dot_product_attention as attend
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(16, 2, 8, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 1)
    def forward(self, x, padding, mask):
        q = x.view(2, 1, 12, 16)
        kept = ((x.double() + 1e8) - 1e8).float()
        encoded = self.encoder(x, src_key_padding_mask=padding)
        return encoded, attend(q, q, q), attend(q, q, q, mask), kept
def build():
    padding = torch.arange(12) > torch.tensor([[7], [11]])
    return Net(), (torch.randn(2, 12, 16), padding, torch.randn(12, 12))
"""
    rows = check(saved(text), ukernels="custom", baselines=True)
    assert {row.status for row in rows.values()} == {"ok"}, [x.message for x in rows.values()]
    source = Path("out", rows["custom"].folder, "lowered.mlir").read_text()
    assert source.count("flow.dispatch @ukbench_attention") == 3
