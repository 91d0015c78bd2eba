"""Each library gets its best call, and that call is checked like any kernel."""

from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import check
from ukbench.verify.checking import compare
from ukbench.workloads.libraries import LIBRARIES

PAGED = "paged_attention H=4 Hkv=2 D=16 P=512"


@pytest.mark.parametrize(
    ("case", "variant"),
    [
        ("matmul M=9 N=7 K=20 bias=row", "torch-addmm"),
        ("matmul B=3 M=9 N=7 K=20 dtype=bf16 bias=full out=bf16 transpose_b=true", "torch-addmm"),
        ("matmul B=3 M=20 N=8 K=24 dtype=i8 transpose_a=true", "torch-native"),
        (f"{PAGED} B=9 lengths=[700,30,2500]", "torch-chunked"),
        (f"{PAGED} B=9 lengths=[700,30,2500]", "torch-native-chunked"),
        (f"{PAGED} B=6 lengths=[40,513]", "torch-native-chunked"),
    ],
)
def test_it_is_right(case, variant):
    op, library = ukbench.parse_case(case).workload, LIBRARIES["torch"]()
    (baseline,) = (each for each in op.baselines() if each.variant == variant)
    for fill in op.fills:
        inputs = op.inputs(fill, np.random.default_rng(0))
        (result,), (expected,) = baseline.results, op.reference(inputs, fill)
        output = np.zeros(result.shape, result.numpy)
        baseline.prepare(library, [*map(library.wrap, inputs)])([library.wrap(output)])
        assert compare(output, expected).mismatch == ""


def test_a_model_runs_on_onnx_runtime():
    """It has two results, a constant argument and an unused one."""
    Path("m.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Linear):\n"
        "    def forward(self, unused, x, factor):\n"
        "        return super().forward(x) * factor, x.relu()\n"
        "def build():\n"
        "    return Model(8, 5), (torch.ones(1), torch.randn(2, 8), 3)\n"
    )
    row = check("m.py:build", ukernels="off", baselines=True)["onnxruntime"]
    assert (row.status, row.checked) == ("ok", "binary"), row.message
