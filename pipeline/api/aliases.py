"""The types of the API's arguments."""

from collections.abc import Sequence
from pathlib import Path

PathLike = Path | str
# A list of names, or one text with commas between them.
Names = str | Sequence[str]
