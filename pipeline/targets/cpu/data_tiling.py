"""Whether IREE's own code for a module is faster with data tiling, which packs every operand.

The rule depends on the module alone, so a row never flips between runs. It comes from
benchmarks/data_tiling.py, which also measures what it loses.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.errors import RowError, UsageError
from ...core.variants import Role
from ...ir.reader import call_reader, converted_text
from ...ir.sources import Source
from ...ir.work.sizes import ContractionSizes
from ...process.child import ChildModule
from ...toolchain.context import Context

if TYPE_CHECKING:
    from ...ir import contractions
else:
    contractions = ChildModule("ukbench.ir.contractions")

AUTO = "auto"
TILING_FLAG = "--iree-opt-data-tiling"
# Packing B is repaid by the rows that reuse it, and packing A by the columns.
_FEW_ROWS, _FEW_COLUMNS = 16, 64
# Below this many multiply-adds, the packing's own dispatches cost more than they save.
_MIN_PRODUCTS = 1 << 25
_SHALLOW = 128
# For a dynamic size. A wrong guess costs more where the size is large.
_ASSUMED_SIZE = 1024


def requested_tiling(option: bool | str, role: Role, user_flags: Sequence[str]) -> bool | None:
    """None if it is ours to choose."""
    if (flagged := setting_in(user_flags)) is not None:
        return flagged
    if isinstance(option, bool):
        return option
    # IREE's ukernels work on packed operands, so it uses none without data tiling.
    asks_for_ukernels = any(x.startswith("--iree-llvmcpu-enable-ukernels") for x in user_flags)
    return True if role == "builtin" or asks_for_ukernels else None


def suits_data_tiling(source: Source, context: Context) -> bool:
    try:
        content = converted_text(source, context) if source.needs_conversion else source.content
        found = call_reader(context, contractions.list_contractions, content, source.name)
    except (RowError, UsageError):
        # The compiler will say what is wrong, or it reads a syntax that our parser does not.
        return True
    return pays_off(found)


def pays_off(found: Sequence[ContractionSizes]) -> bool:
    """The flag holds for the whole module, so the contractions vote with their cost."""
    gaining = sum(_cost(each) for each in found if _gains(each))
    return 2 * gaining >= sum(map(_cost, found))


def _sizes(sizes: ContractionSizes) -> list[int]:
    given = (sizes.batch, sizes.m, sizes.n, sizes.k)
    return [_ASSUMED_SIZE if size is None else size for size in given]


def _gains(sizes: ContractionSizes) -> bool:
    # Constants are packed once, when the module loads.
    if sizes.has_weights:
        return True
    batch, m, n, k = _sizes(sizes)
    # Packing keeps the conversion from fusing into the product, which a shallow one cannot repay.
    if sizes.is_widened and min(n, k) <= _SHALLOW:
        return False
    return m > _FEW_ROWS and n > _FEW_COLUMNS and batch * m * n * k >= _MIN_PRODUCTS


def _cost(sizes: ContractionSizes) -> int:
    """A thin product is bound by reading its large operand, not by its arithmetic."""
    batch, m, n, k = _sizes(sizes)
    return batch * max(m, _FEW_ROWS) * max(n, _FEW_ROWS) * k


def setting_in(flags: Sequence[str]) -> bool | None:
    """What the last of these flags that speaks of data tiling says."""
    values = [value for name, _, value in (x.partition("=") for x in flags) if name == TILING_FLAG]
    return values[-1].lower() not in ("false", "0") if values else None
