"""Choosing a report's format, and writing it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..core.errors import UsageError, look_up
from ..core.files import write_atomically
from ..results.file import COMPARISON_FILE, RESULTS_FILE, Results
from .contents import Contents
from .junit import render_junit
from .markdown import render_markdown
from .page import render_page
from .spreadsheet import render_csv

Renderer = Callable[[Contents], str]

FORMATS: dict[str, Renderer] = {
    "html": render_page,
    "markdown": render_markdown,
    "csv": render_csv,
    "junit": render_junit,
}
_SUFFIXES = {".html": "html", ".md": "markdown", ".csv": "csv", ".xml": "junit"}


def _renderer(results: Results, output: Path, format: str | None) -> Renderer:
    for name in (RESULTS_FILE, COMPARISON_FILE):
        ours = Path(results.folder or "", name).resolve()
        if output.name == name or output.resolve() == ours:
            raise UsageError(f"the output would overwrite {name}: {output}")
    format = format or _SUFFIXES.get(output.suffix.lower())
    if format is None:
        suffixes = ", ".join(_SUFFIXES)
        raise UsageError(f"cannot tell the format of {output}: use {suffixes}, or give --format")
    return look_up("format", format, FORMATS)


def write_reports(contents: Contents, outputs: Sequence[Path], format: str | None = None) -> None:
    """A bad name stops all of them before any is written."""
    renderers = [_renderer(contents.results, output, format) for output in outputs]
    for output, render in zip(outputs, renderers, strict=True):
        write_atomically(output, render(contents).encode())
