"""Public models for `ukbench run benchmarks/public_models.py:NAME`. They need `transformers`.

`python benchmarks/public_models.py FOLDER/NAME.onnx` exports one to ONNX.
"""

import sys
from pathlib import Path
from typing import Any

import torch

Example = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]
TEXT = "A kernel that is fast and wrong is of no use, so every call is checked before it is timed. "


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class DecodeStep(torch.nn.Module):  # type: ignore[misc]
    """Takes a token and each layer's keys and values, and returns the logits and the new ones."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids=token, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def _pretrained(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def _classifier(name: str) -> Example:
    model = _pretrained("AutoModelForImageClassification", name)
    return FirstOutput(model, "pixel_values"), (torch.randn(1, 3, 224, 224),)


def minilm() -> Example:
    """A text that is a little shorter than the window, so that the mask hides some keys."""
    from transformers import AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    options = {"padding": "max_length", "max_length": 128, "return_tensors": "pt"}
    inputs = AutoTokenizer.from_pretrained(name)(5 * TEXT, truncation=True, **options)
    return FirstOutput(_pretrained("AutoModel", name), *inputs), (*inputs.values(),)


def vit() -> Example:
    return _classifier("google/vit-base-patch16-224")


def whisper() -> Example:
    encoder = _pretrained("AutoModel", "openai/whisper-tiny").encoder
    return FirstOutput(encoder, "input_features"), (torch.randn(1, 80, 3000),)


def resnet() -> Example:
    return _classifier("microsoft/resnet-50")


def mobilenet() -> Example:
    """MobileNetV2 1.0 with seeded weights. A batch of noise sets its batch norms' statistics."""
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    model = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000))
    for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return FirstOutput(model.eval(), "pixel_values"), (torch.randn(1, 3, 224, 224),)


def smollm() -> Example:
    """The 256th token."""
    model = _pretrained("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct")
    config = model.config
    shape = (1, config.num_key_value_heads, 255, config.head_dim)
    past = (torch.randn(shape) for _ in range(2 * config.num_hidden_layers))
    return DecodeStep(model), (torch.tensor([[42]]), *past)


if __name__ == "__main__":
    torch.manual_seed(0)
    module, inputs = globals()[Path(sys.argv[1]).stem]()
    torch.onnx.export(module.eval(), inputs, sys.argv[1], dynamo=False)
