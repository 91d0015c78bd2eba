"""Small networks with the layers of real ones, as the text of a user's model file."""

import subprocess
import sys

NETWORKS = """
import torch
from torch import nn
from torch.nn import functional as F

class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(
            nn.Conv2d(16, 24, 1), nn.ReLU6(), nn.Conv2d(24, 24, 3, 2, 1, groups=24), nn.Hardswish(),
            nn.Conv2d(24, 40, 3, padding=2, dilation=2, groups=2), nn.BatchNorm2d(40))
        self.shortcut, self.head = nn.Conv2d(16, 40, 1, 2), nn.Linear(40, 10)

    def forward(self, x):
        x = self.stem(x)
        x = F.relu(self.body(x) + self.shortcut(x))
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))

class Encoder(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(20, 64, 3, padding=1), nn.LayerNorm(64)
        self.q, self.k, self.v = (nn.Linear(64, x) for x in (128, 64, 64))
        self.attend = attend

    def forward(self, x, bias):
        b, _, s = x.shape
        x = self.norm(F.gelu(self.conv(x)).transpose(1, 2))
        q, k, v = (f(x).view(b, s, -1, 32).transpose(1, 2) for f in (self.q, self.k, self.v))
        k, v = (y[:, :, None].expand(b, 2, 2, s, 32).reshape(b, 4, s, 32) for y in (k, v))
        y = self.attend(q, k, v, bias).transpose(1, 2).reshape(b, s, 128)
        return y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)

def residual():
    return Residual(), (torch.randn(2, 3, 33, 31),)

def encoder(attend):
    return Encoder(attend), (torch.randn(2, 20, 37), torch.randn(2, 1, 1, 37))

def added():
    return encoder(lambda q, k, v, x: torch.softmax(q @ k.transpose(2, 3) / 5 + x, -1) @ v)

def filled():
    def attend(q, k, v, x):
        return (q @ k.transpose(2, 3) * 0.2).masked_fill(x > 1, -torch.inf).softmax(-1) @ v
    return encoder(attend)

def fused():
    return encoder(F.scaled_dot_product_attention)
"""


def export(name, **options):
    """Writes m.onnx."""
    script = f"""{NETWORKS}
torch.manual_seed(0)
model, inputs = {name}()
torch.onnx.export(model.eval(), inputs, "m.onnx", dynamo=False, **{options!r})"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    return "m.onnx"
