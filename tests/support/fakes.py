"""Holds what a faulty kernel would compute to a case's real check."""

from functools import cache

import numpy as np

import ukbench
from ukbench.verify.checking import compare


@cache
def datasets(case):
    op = ukbench.parse_case(case).workload
    drawn = {fill: op.inputs(fill, np.random.default_rng(7)) for fill in op.fills}
    return op, {fill: (inputs, op.reference(inputs, fill)) for fill, inputs in drawn.items()}


def fills_that_catch(case, kernel):
    """`kernel` takes the op and its inputs, and gives the first result."""
    op, data = datasets(case)
    dtype = op.signature.results[0].numpy
    return [
        fill
        for fill, (inputs, expected) in data.items()
        if compare(kernel(op, *inputs).astype(dtype), expected[0]).mismatch
    ]


def softmax_mean(scores, values, weight_type=np.float32):
    peaks = np.maximum(scores.max(axis=-1, keepdims=True), np.finfo(np.float32).min)
    weights = np.exp(scores - peaks).astype(weight_type).astype(np.float32)
    return weights @ values / np.maximum(weights.sum(axis=-1, keepdims=True), 1)
