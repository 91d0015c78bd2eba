"""JUnit XML, a testcase for each row. Properties are named `<tag>_<field>`, as in TileOPs."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..gate.findings import Finding
from ..matrix.identity import Identity, identity_of
from ..results.rows import NOT_INDEPENDENT, Row
from ..workloads import OPS
from . import labels
from .contents import Contents

_SKIPPED = ("unsupported", "unavailable", "known-failure")
_FAILED = ("broken", "slower")


def _add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    spelled = {name: labels.printable(str(value)) for name, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, spelled)
    element.text = labels.printable(text) or None
    return element


def _add_properties(parent: Element, properties: dict[str, object]) -> None:
    holder = _add(parent, "properties")
    for name, value in properties.items():
        if value is not None:
            spelled = f"{value:.6g}" if isinstance(value, float) else value
            _add(holder, "property", name=name, value=spelled)


def _thousandth(value: float | None) -> float | None:
    return None if value is None else value / 1000


def _seconds(row: Row | None) -> float:
    """One call's time, which a CI server then plots. A modelled one must not pass for that."""
    return (row.time_us or 0) / 1e6 if row and row.timing == "measured" else 0


def _fields(row: Row) -> dict[str, object]:
    fields: dict[str, object] = {
        "status": labels.status_of(row),
        "checked": row.checked,
        "note": labels.extent_of_check(row) or None,
        "caveat": NOT_INDEPENDENT if row.lacks_independence else None,
        "timing": row.timing,
        "flops": row.flops or None,
        "bytes": row.bytes or None,
        "ukernels": " ".join(row.ukernels_used) or None,
        "lower_bound_ms": _thousandth(row.lower_bound.time_us) if row.lower_bound else None,
    }
    ratio = row.speedup.ratio if row.speedup else None
    if row.timing == "modelled":
        return fields | {"modelled_ms": _thousandth(row.time_us), "modelled_speedup": ratio}
    return fields | {
        "latency_ms": _thousandth(row.time_us),
        "host_total_ms": _thousandth(row.host_total_us),
        "tflops": _thousandth(row.gflops),
        "bandwidth_tbs": _thousandth(row.gbs),
        "percent_of_limit": row.roofline.percent if row.roofline else None,
        "limit": row.roofline.limit if row.roofline else None,
        "speedup": ratio,
    }


def _explanation(finding: Finding) -> list[str]:
    words = ((x.metric, labels.size_of(x), labels.times_of(x)) for x in finding.changes)
    changes = [" ".join(filter(None, each)) for each in words]
    return [text for text in (finding.message, *changes, *finding.differences) if text]


def _add_testcase(suite: Element, contents: Contents, identity: Identity, row: Row | None) -> None:
    op, finding = contents.op_of(identity), contents.finding_of.get(identity)
    case = _add(suite, "testcase", classname=f"ukbench.{identity.target}.{op}", name=identity)
    case.set("time", f"{_seconds(row):.9f}")
    fields = _fields(row) if row else {}
    _add_properties(
        case,
        {
            "op": op,
            "op_module": OPS[op].__module__ if op in OPS else None,
            "op_family": OPS[op].family if op in OPS else None,
            "case": identity.case,
            "target": identity.target,
            "runtime": identity.runtime,
            "threads": identity.threads,
            "tag": identity.variant,
            "outcome": finding.outcome if finding else None,
            **{f"{identity.variant}_{name}": value for name, value in fields.items()},
        },
    )
    if row and labels.has_failed(row):
        status, script = labels.status_of(row), labels.reproducer_of(contents.results, row)
        text = row.message + (f"\nreproduce: {script}" if script else "")
        _add(case, "failure", text, type=status, message=row.message.partition("\n")[0] or status)
    elif finding and finding.outcome in _FAILED:
        lines = _explanation(finding) or [finding.outcome]
        _add(case, "failure", "\n".join(lines), type=finding.outcome, message=lines[0])
    elif row and row.status in _SKIPPED:
        _add(case, "skipped", message=f"{row.status}: {row.message}")


def render_junit(contents: Contents) -> str:
    results = contents.results
    root = Element("testsuites")
    suite = _add(root, "testsuite", name="ukbench")
    _add_properties(
        suite, {"commit": results.revision, "created": results.created, **results.tools}
    )
    for row in results.rows:
        _add_testcase(suite, contents, identity_of(row), row)
    for finding in contents.findings:
        if finding.outcome in _FAILED and finding.row not in contents.rows:
            _add_testcase(suite, contents, finding.row, None)
    if not results.complete:
        case = _add(suite, "testcase", classname="ukbench", name="the run finished", time=0)
        _add(case, "error", message=labels.INTERRUPTED)
    if contents.comparison and contents.comparison.exit_status() == 2:
        case = _add(
            suite, "testcase", classname="ukbench", name="the gate compared something", time=0
        )
        _add(case, "error", message=contents.comparison.why_inconclusive())
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in counted.items():
        suite.set(name, str(len(suite.findall(f".//{tag}"))))
    suite.set("time", f"{sum(map(_seconds, results.rows)):.9f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
