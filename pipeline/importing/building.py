"""Calls a user's `build()`. This runs their code, so only child processes import it."""

import importlib.util
import random
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..core.errors import UsageError


class Flat(torch.nn.Module):  # type: ignore[misc]
    """A module that takes and gives only tensors. Any other example input is a constant."""

    def __init__(self, module: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = module
        self._leaves, self._layout = pytree.tree_flatten((tuple(arguments), dict(keywords)))
        self._places = [i for i, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]
        # Export would take one tensor that is passed twice for a single input.
        self.examples = tuple(self._leaves[i].detach().contiguous().clone() for i in self._places)
        self._leaves = [None if torch.is_tensor(leaf) else leaf for leaf in self._leaves]

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, tensors, strict=True):
            leaves[place] = tensor
        arguments, keywords = pytree.tree_unflatten(leaves, self._layout)
        returned = pytree.tree_leaves(self.model(*arguments, **keywords))
        return tuple(leaf for leaf in returned if torch.is_tensor(leaf))


def build(path: Path, function: str) -> Flat:
    """Seeded, so that the baseline's process draws the same weights."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    sys.path.insert(0, str(path.absolute().parent))
    spec = importlib.util.spec_from_file_location("ukbench_model", path)
    assert spec and spec.loader
    sys.modules[spec.name] = script = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(script)
        builder = getattr(script, function, None)
        built = builder() if callable(builder) else None
    except (Exception, SystemExit) as error:
        raise UsageError(describe_error(error, path)) from None
    if not callable(builder):
        raise UsageError(f"{path} has no function {function}; name one as in {path}:NAME")
    if (
        not isinstance(built, tuple | list)
        or not built
        or not isinstance(built[0], torch.nn.Module)
    ):
        raise UsageError(
            f"{path}: {function}() must return a torch.nn.Module and its example inputs, "
            f"not {type(built).__name__}"
        )
    module, *rest = built
    keywords = rest.pop() if rest and isinstance(rest[-1], Mapping) else {}
    arguments = rest[0] if len(rest) == 1 and isinstance(rest[0], tuple | list) else rest
    # Nested tensors turn padded positions to zero, which the exported graph does not.
    for part in module.modules():
        if isinstance(part, torch.nn.TransformerEncoder):
            part.use_nested_tensor = False
    return Flat(module, arguments, keywords).eval()  # type: ignore[no-any-return]


def describe_error(error: BaseException, path: Path) -> str:
    """At the last line of the user's file that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).absolute() == path.absolute()]
    lines += [error.lineno] if isinstance(error, SyntaxError) and not lines else []
    first_line = str(error).strip().partition("\n")[0]
    return f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {first_line:.500}"
