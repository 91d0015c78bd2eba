"""Writes a small ONNX model with a dynamic number of rows. docs/how-to/run-a-model.md runs it."""

import sys

import numpy as np
import onnx

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
mlp (float[rows, 256] x) => (float[rows, 256] y) {
  hidden = MatMul(x, up)
  active = Gelu(hidden)
  y = MatMul(active, down)
}"""

model = onnx.parser.parse_model(GRAPH)
random = np.random.default_rng(0)
for name, shape in {"up": (256, 1024), "down": (1024, 256)}.items():
    weights = random.standard_normal(shape, np.float32) / 16
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
onnx.save(model, sys.argv[1])
