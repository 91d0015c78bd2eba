"""NVIDIA GPUs: IREE's generated code, and our kernels as PTX."""
