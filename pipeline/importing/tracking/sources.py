"""Tells the kinds of file that `add --from` takes apart, by their names."""

from pathlib import Path

from ...core.errors import UsageError
from ...matrix.adding import Candidate
from ...workloads.imported import file_entry
from .spreadsheet import read_spreadsheet
from .transformer import Usage, read_transformer


def is_program(name: str) -> bool:
    return file_entry(name) is not None


def read_shapes(path: Path, usage: Usage) -> tuple[list[Candidate], list[str]]:
    """Of a file that is no program. Also returns what it leaves out."""
    path = path / "config.json" if path.is_dir() else path
    if path.suffix.lower() == ".json":
        return read_transformer(path, usage)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_spreadsheet(path, usage.dtype)
    raise UsageError(f"--from takes a CSV file, a config.json, an MLIR file or a model, not {path}")
