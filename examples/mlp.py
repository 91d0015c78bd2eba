"""A small PyTorch model. docs/how-to/run-a-model.md runs it."""

import torch


def build() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """ukbench calls this for the module, and for example inputs that fix its sizes."""
    model = torch.nn.Sequential(
        torch.nn.Linear(256, 1024),
        torch.nn.GELU(),
        torch.nn.Linear(1024, 256),
    )
    return model, (torch.randn(64, 256),)
