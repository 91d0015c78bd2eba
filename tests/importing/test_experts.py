"""A mixture of experts, as `transformers` writes it."""

from pathlib import Path

import pytest

from support import check

MODEL = """
import torch

class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.router = torch.nn.Linear(16, 4)
        self.weights = torch.nn.Parameter(torch.randn(4, 16, 24).bfloat16())

    def forward(self, x):
        experts, order = torch.sort(self.router(x).argmax(-1))
        ends = torch.histc(experts.float(), bins=4, min=0, max=3).cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(x[order].bfloat16(), self.weights, offs=ends)

def build():
    torch.manual_seed(0)
    return Experts(), (torch.randn(10, 16),)
"""


@pytest.mark.full
def test_a_grouped_matmul_lowers():
    Path("moe.py").write_text(MODEL)
    row = check("moe.py:build", ukernels="custom")["custom"]
    assert row.status == "ok", row.message
    assert row.rewrite.taken == 2
