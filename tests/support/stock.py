"""Runs a module with our kernels on IREE's own tool."""

import subprocess
from pathlib import Path

import numpy as np

import ukbench

from . import TOOLS


def run_with_stock_iree(text, inputs):
    Path("in.mlir").write_text(text)
    artifact = ukbench.compile_mlir("in.mlir", "out.vmfb", ukernels="custom")
    for index, array in enumerate(inputs):
        np.save(f"{index}.npy", array)
    flags = [f"--input=@{index}.npy" for index in range(len(inputs))]
    run = [TOOLS / "iree-run-module", "--module=out.vmfb", "--device=local-task", *flags]
    finished = subprocess.run([*run, "--output=@out.npy"], capture_output=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return artifact, np.load("out.npy")
