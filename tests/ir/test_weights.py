"""A model's exported function becomes a module of its own."""

import numpy as np

from support.interpreting import outcome_of
from ukbench.core.tensors import Signature, TensorType
from ukbench.ir.weights import bind_weights


def test_the_data_of_its_constants_is_kept():
    """Interpolation, for one, exports its indices as a resource."""
    values, tensor = np.float32([1.5, -2]), TensorType((2,), "f32")
    exported = f"""func.func @forward() -> {tensor} {{
      %c = arith.constant dense_resource<table> : {tensor}
      return %c : {tensor}
    }}
    {{-# dialect_resources: {{builtin: {{table: "0x04000000{values.tobytes().hex()}"}}}} #-}}"""
    text = bind_weights(exported, {}, Signature((), (tensor,)), False).decode()
    assert outcome_of(text, tensor).results[0].values.tolist() == [1.5, -2]
