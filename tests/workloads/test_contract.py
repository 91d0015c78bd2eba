"""What every registered op must do, on every registered target."""

import numpy as np
import pytest

import ukbench
from support import check
from ukbench.targets import TARGETS
from ukbench.workloads import WORKLOADS

EXAMPLES = {"matmul": "matmul M=37 N=21 K=45 dtype=bf16"}


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("fill", ["integers", "real"])
def test_inputs_are_seeded_and_fit_the_signature(name, fill):
    workload = ukbench.parse_case(EXAMPLES[name]).workload
    first, again, other = (workload.inputs(fill, np.random.default_rng(s)) for s in (1, 1, 2))
    for tensor, *arrays in zip(workload.signature.inputs, first, again, other, strict=True):
        assert (arrays[0].shape, arrays[0].dtype) == (tensor.shape, tensor.numpy)
        assert arrays[0].tobytes() == arrays[1].tobytes() != arrays[2].tobytes()
    shapes = [each.values.shape for each in workload.reference(first, fill)]
    assert shapes == [tensor.shape for tensor in workload.signature.results]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_variant_passes(name, target):
    rows = check(EXAMPLES[name], target=target)
    assert tuple(rows) == TARGETS[target].variants
    for row in rows.values():
        assert (row.status, row.op, row.target) == ("ok", name, target), row.message
        assert [(each.fill, each.calls) for each in row.checks] == [("integers", 5), ("real", 5)]
        assert bool(row.ukernels_used) == (row.variant != "off")
