"""The data that ships with the package: MLIR templates, kernel sources and the tracked matrix."""

import re
from pathlib import Path

import jinja2

from .dtypes import ELEMENT_TYPES
from .dynamic import SYMBOLS, factors_of
from .sizes import ceil_div
from .tensors import TensorType, size_name, transposed

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds these folders inside the package; a checkout holds them beside it.
_ROOT = PACKAGE if (PACKAGE / "mlir").is_dir() else PACKAGE.parent

MLIR = _ROOT / "mlir"
UKERNELS = _ROOT / "ukernels"
MATRIX_IN_CHECKOUT = Path("build_tools/ci/tracked.toml")
OFFICIAL_MATRIX = _ROOT / MATRIX_IN_CHECKOUT

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(MLIR),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["tensor"] = lambda *parts: TensorType(parts[:-1], parts[-1])
_TEMPLATES.globals["DYNAMIC"] = SYMBOLS[0]
_TEMPLATES.globals["ELEMENT_TYPES"] = ELEMENT_TYPES
_TEMPLATES.globals["ceil_div"] = ceil_div
_TEMPLATES.globals["transposed"] = transposed
_TEMPLATES.globals["factors_of"] = factors_of
_TEMPLATES.globals["size_name"] = size_name
# The names in an affine expression.
_TEMPLATES.filters["variables"] = lambda expression: sorted(
    {*re.findall(r"[a-z_]+", expression)} - {"floordiv", "ceildiv", "mod"}
)


def render_mlir(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.mlir.jinja").render(values)
