"""A history's series as text, for reading and for other programs."""

import csv
import io
import json
from collections.abc import Callable, Iterator

from ..history.series import History, Series
from .labels import metric_of, printable, short_commit, value_of
from .spreadsheet import as_text


def _title(series: Series) -> str:
    return printable("; ".join(filter(None, [str(series.row), metric_of(series), series.machine])))


def _list(history: History) -> str:
    return "".join(
        f"{_title(x)}\n  {len(x.runs)} runs, the latest {value_of(x, x.values[-1])}\n"
        for x in history.series
        if len(x.runs)
    )


def _table(history: History) -> str:
    lines = []
    for series in history.series:
        lines.append(_title(series))
        for place, value in zip(series.runs, series.values, strict=True):
            run = history.runs[place]
            lines.append(f"  {short_commit(run.commit)}  {run.created}  {value_of(series, value)}")
    return "".join(f"{printable(line)}\n" for line in lines)


def _points(history: History) -> Iterator[dict[str, object]]:
    for series in history.series:
        row = {
            x: getattr(series.row, x) for x in ("case", "target", "variant", "runtime", "threads")
        }
        row |= {"cache": series.row.cache, "config": series.row.config_json}
        row |= {"machine": series.machine, "metric": series.metric, "timing": series.timing}
        for place, value in zip(series.runs, series.values, strict=True):
            run = history.runs[place]
            yield {**row, "commit": run.commit, "created": run.created, "value": float(value)}


def _csv(history: History) -> str:
    writer = csv.writer(text := io.StringIO())
    for index, point in enumerate(_points(history)):
        writer.writerows([[*point]] * (not index) + [[*map(as_text, point.values())]])
    return text.getvalue()


RENDERERS: dict[str, Callable[[History], str]] = {
    "list": _list,
    "table": _table,
    "csv": _csv,
    "json": lambda history: f"{json.dumps([*_points(history)], indent=1)}\n",
}
