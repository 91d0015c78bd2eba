"""Choosing a report's format, and writing it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import UsageError, look_up
from ..core.ownership import Output
from ..results.file import COMPARISON_FILE, RESULTS_FILE
from .contents import Contents
from .junit import render_junit
from .markdown import TABLE_TITLE, render_markdown, render_table
from .page import render_page
from .spreadsheet import render_csv


class Format(NamedTuple):
    render: Callable[[Contents], str]
    suffix: str
    signature: bytes


FORMATS = {
    "html": Format(render_page, ".html", rb"\s*<!doctype html>.*<title>ukbench"),
    "table": Format(render_table, ".md", TABLE_TITLE.encode()),
    "markdown": Format(render_markdown, ".md", rb"## ukbench: "),
    "csv": Format(render_csv, ".csv", rb"case,op,target,"),
    "junit": Format(render_junit, ".xml", rb'<\?xml.*<testsuite name="ukbench"'),
}
_SUFFIXES = {each.suffix: name for name, each in FORMATS.items() if name != "table"}


def _format_of(output: Path, format: str | None) -> Format:
    format = format or _SUFFIXES.get(output.suffix.lower())
    if format is None:
        suffixes = ", ".join(_SUFFIXES)
        raise UsageError(f"cannot tell the format of {output}: use {suffixes}, or give --format")
    return look_up("format", format, FORMATS)


def write_reports(
    contents: Contents,
    paths: Sequence[Path],
    format: str | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> None:
    """A bad name stops all of them before any is written."""
    formats = [_format_of(path, format) for path in paths]
    outputs = [Output(x, y.signature, report) for x, y in zip(paths, formats, strict=True)]
    folder = Path(contents.results.folder or "")
    for output in outputs:
        output.require_free([folder / RESULTS_FILE, folder / COMPARISON_FILE])
    for output, each in zip(outputs, formats, strict=True):
        output.write(each.render(contents).encode())
