"""A sliding window, through flex attention."""

import torch
from torch.nn.attention.flex_attention import flex_attention


class Window(torch.nn.Module):
    def forward(self, q, k, v):
        return flex_attention(
            q, k, v, score_mod=lambda s, b, h, i, j: torch.where((i - j).abs() < 8, s, -torch.inf)
        )


def build():
    return Window(), tuple(torch.randn(1, 2, 32, 16) for _ in range(3))
