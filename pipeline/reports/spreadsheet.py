"""CSV, a line for each row. Measured, modelled and bounding figures never share a column."""

import csv
import io
import json
from collections.abc import Iterable

from msgspec.structs import asdict

from ..core.parameters import format_value
from ..gate.findings import Finding
from ..matrix.identity import identity_of
from ..results.rows import Row
from .contents import Contents
from .labels import printable, script_of, status_of
from .parameters import implied_values

COLUMNS = (
    *("case", "op", "target", "variant", "runtime", "threads", "cache", "config"),
    *("status", "checked", "timing"),
    *("time_us", "host_total_us", "gflops", "speedup", "speedup_low", "speedup_high"),
    *("modelled_time_us", "modelled_speedup", "lower_bound_us"),
    *("outcome", "device_wall_percent", "host_total_percent", "modelled_time_percent"),
    *("ukernels_used", "message", "reproducer", "commit"),
    *("gbs", "percent_of_limit", "limit"),
)


def as_text(value: object) -> object:
    """A spreadsheet evaluates a cell that begins like a formula, quoted or not."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _figures(row: Row) -> dict[str, float | None]:
    ratio = row.speedup.ratio if row.speedup else None
    if row.timing == "modelled":
        return {"modelled_time_us": row.time_us, "modelled_speedup": ratio}
    low, high = (row.speedup and row.speedup.interval) or (None, None)
    return {
        "time_us": row.time_us,
        "host_total_us": row.host_total_us,
        "gflops": row.gflops,
        "gbs": row.gbs,
        "percent_of_limit": row.roofline.percent if row.roofline else None,
        "speedup": ratio,
        "speedup_low": low,
        "speedup_high": high,
    }


def _compared(finding: Finding | None) -> dict[str, object]:
    if finding is None:
        return {}
    changes = {f"{x.metric.replace(' ', '_')}_percent": x.percent for x in finding.changes}
    return {"outcome": finding.outcome, **changes}


def _parameters(row: Row, names: Iterable[str]) -> dict[str, object]:
    values = {
        x: y if isinstance(y, int | float) and not isinstance(y, bool) else format_value(y)
        for x, y in {**row.params, **implied_values(row, names)}.items()
    }
    values["name"] = "; ".join(filter(None, (label.name for label in row.labels)))
    values["count"] = sum(label.count or 0 for label in row.labels) or ""
    return {f"case_{x}" if x in COLUMNS else x: y for x, y in values.items() if y != ""}


def render_csv(contents: Contents) -> str:
    text = io.StringIO()
    given = dict.fromkeys(name for row in contents.results.rows for name in row.params)
    parameters = [_parameters(row, given) for row in contents.results.rows]
    names = dict.fromkeys(name for each in parameters for name in each)
    writer = csv.DictWriter(text, [*COLUMNS, *names])
    writer.writeheader()
    plain = ("case", "op", "target", "variant", "runtime", "threads", "cache", "checked", "timing")
    for row, own in zip(contents.results.rows, parameters, strict=True):
        fields = {
            **own,
            **{name: getattr(row, name) for name in plain},
            **_figures(row),
            **_compared(contents.finding_of.get(identity_of(row))),
            "config": json.dumps(row.config, sort_keys=True),
            "status": status_of(row),
            "lower_bound_us": row.lower_bound.time_us if row.lower_bound else None,
            "limit": row.roofline.limit if row.roofline else None,
            "ukernels_used": " ".join(row.ukernels_used),
            "message": row.message,
            "reproducer": script_of(contents.results, row),
            "commit": contents.results.revision,
        }
        writer.writerow({name: as_text(value) for name, value in fields.items()})
    for finding in contents.findings:
        if finding.outcome == "broken" and finding.row not in contents.rows:
            fields = {name: x for name, x in asdict(finding.row).items() if name in COLUMNS}
            fields |= {"config": finding.row.config_json, "op": contents.op_of(finding.row)}
            fields |= {"outcome": finding.outcome, "message": finding.message}
            writer.writerow({name: as_text(value) for name, value in fields.items()})
    return text.getvalue()
