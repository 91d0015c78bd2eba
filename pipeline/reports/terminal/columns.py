"""Lines up the cells of a table."""

import io
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# No line is ever wrapped or cut, so that the output is the same in a terminal and in a log.
_UNLIMITED = 1 << 20


def align(
    headings: Sequence[str], rows: Sequence[Sequence[str]], right_aligned: Collection[str] = ()
) -> list[str]:
    """A line for the headings, and then one for each row."""
    columns = (Column(Text(x), justify="right" if x in right_aligned else "left") for x in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for cells in rows:
        table.add_row(*(Text(cell.replace("\n", " ")) for cell in cells))
    Console(file=(text := io.StringIO()), width=_UNLIMITED, color_system=None).print(table)
    return [line.rstrip() for line in text.getvalue().splitlines()]
