"""The data that ships with the package: MLIR templates, kernel sources and the tracked matrix."""

import re
from pathlib import Path

import jinja2

from .dtypes import ELEMENT_TYPES
from .sizes import ceil_div
from .tensors import TensorType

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
_TEMPLATES.globals["ELEMENT_TYPES"] = ELEMENT_TYPES
_TEMPLATES.globals["ceil_div"] = ceil_div
# The names in an affine expression.
_TEMPLATES.filters["variables"] = lambda expression: sorted(
    {*re.findall(r"[a-z_]+", expression)} - {"floordiv", "ceildiv", "mod"}
)


def render_mlir(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.mlir.jinja").render(values)
