"""Calls a user's `build()`. This runs their code, so only child processes import it."""

import importlib.util
import random
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from ..core.errors import UsageError
from .flattening import Flat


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
    try:
        return Flat(module.eval(), arguments, keywords)
    except Exception as error:
        traceback.print_exc()
        raise UsageError(
            f"the model fails on its example inputs: {describe_error(error, path)}"
        ) from None


def describe_error(error: BaseException, path: Path) -> str:
    """At the last line of the user's file that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).absolute() == path.absolute()]
    lines += [error.lineno] if isinstance(error, SyntaxError) and not lines else []
    first_line = str(error).strip().partition("\n")[0]
    return f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {first_line:.500}"
