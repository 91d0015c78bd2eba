"""The tasks of paged attention: their arguments, and what their types and attributes say."""

import math
from dataclasses import replace

from ..core.tensors import TensorType
from ..ir.work.interface import Interface, ValueType
from ..ir.work.task import Task
from ..workloads.paged_attention.shapes import SCORING, PagedShapes

_PAGING = ("table", "lengths", "first", "first_page")
# The names of each task's arguments and results.
PAGED_TASKS = {
    "paged_attention": (("q", "keys", "values", "table", "lengths"), ("totals",)),
    "paged_scores": (("q", "keys", *_PAGING), ("scores",)),
    "paged_softmax": (("scores",), ("weights", "maxima", "sums")),
    "paged_values": (("weights", "values", *_PAGING), ("totals",)),
    "paged_merge": (
        ("totals", "maxima", "sums", "old_maxima", "old_sums", "out", "first"),
        ("new_maxima", "new_sums", "out"),
    ),
}
_ATTRIBUTES = {"paged_attention": ("scale", "pages"), "paged_scores": ("scale",)}
_ROUNDS = "rounds_weights"
# The kernels compare positions in 32-bit lanes.
_MAX_TOKENS = 2**31 - 1
# Each tensor has the PagedShapes property that gives its type, and the fields that give its
# dimensions.
_SCORES = ("scores", ("sequences", "Hkv", "tokens", "group"))
_POOL = ("pool", ("pool_pages", "P", "Hkv", "D"))
_ROWS = ("rows", ("sequences", "Hkv", "group"))
_TENSORS = {
    "q": ("q", ("B", "Hkv", "group", "D")),
    "out": ("out", ("B", "Hkv", "group", "D")),
    "totals": ("totals", ("sequences", "Hkv", "group", "D")),
    "table": ("table", ("B", "table_width")),
    "lengths": ("lengths", ("B",)),
    **dict.fromkeys(("keys", "values"), _POOL),
    **dict.fromkeys(("scores", "weights"), _SCORES),
    **{f"{age}{name}": _ROWS for age in ("", "old_", "new_") for name in ("maxima", "sums")},
}


def paged_interface(task: str, shapes: PagedShapes) -> Interface:
    names, result_names = PAGED_TASKS[task]
    types = {name: getattr(shapes, kind) for name, (kind, _) in _TENSORS.items()}
    arguments: dict[str, ValueType] = {name: types.get(name, "index") for name in names}
    results = {name: types[name] for name in result_names}
    return Interface(arguments, results, [*{**arguments, **results}])


def read_paged_task(task: Task) -> tuple[PagedShapes, float, bool]:
    """Its shapes, its scale, and whether it rounds the weights to the values' type."""
    numbers = dict(task.numbers)
    shapes, scale = _read_shapes(task), float(numbers.get("scale", 1))
    optional = numbers.keys() & {_ROUNDS, *SCORING}
    task.require(paged_interface(task.name, shapes), *_ATTRIBUTES.get(task.name, ()), *optional)
    is_whole = task.name != "paged_attention" or shapes.sequences == shapes.B
    if not is_whole or not math.isfinite(scale):
        raise task.signature_mismatch
    return shapes, scale, bool(numbers.get(_ROUNDS))


def _read_shapes(task: Task) -> PagedShapes:
    """Read the sizes from the task's types. A size that appears in none of them is set to 1."""
    sizes: dict[str, int] = {}
    dtype = "f32"
    names, result_names = PAGED_TASKS[task.name]
    for name, tensor in zip(names + result_names, task.arguments + task.results, strict=False):
        if isinstance(tensor, TensorType) and name in _TENSORS:
            sizes |= zip(_TENSORS[name][1], tensor.shape, strict=False)
            dtype = tensor.dtype if name in ("keys", "values") else dtype
    pages = dict(task.numbers).get("pages", 1)
    if "tokens" in sizes:
        pages = sizes.pop("tokens") // sizes.get("P", 1)
    if dtype not in ("f32", "bf16", "f16") or not isinstance(pages, int) or pages < 1:
        raise task.signature_mismatch
    fields = ("B", "Hkv", "group", "D", "P", "pool_pages", "table_width", "sequences")
    shapes = PagedShapes(**{x: sizes.get(x, 1) for x in fields}, dtype=dtype, pages=pages)
    return _with_scoring(shapes, task)


def _with_scoring(shapes: PagedShapes, task: Task) -> PagedShapes:
    queries, window, softcap = (dict(task.numbers).get(x, getattr(shapes, x)) for x in SCORING)
    if not isinstance(queries, int) or not isinstance(window, int) or not 0 <= softcap < math.inf:
        raise task.signature_mismatch
    if queries < 1 or shapes.group % queries or not 0 <= window <= _MAX_TOKENS:
        raise task.signature_mismatch
    return replace(shapes, queries=queries, window=window, softcap=softcap)
