"""Markdown, CSV and JUnit, each read back by a parser."""

import csv
import re
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from msgspec.structs import replace

from ukbench.gate.findings import Finding
from ukbench.matrix.identity import identity_of

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def lines_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def properties_of(case):
    return {each.get("name"): each.get("value") for each in case.iter("property")}


def test_markdown_leads_with_what_changed(written):
    text = written(".md").read_text()
    expected = [
        *("The gate fails: 1 row is broken and 1 row is slower.", "tracked but absent"),
        *("+12.0% (+9.0 to +15.0)", "4.5%", "3 more dispatches"),
        *("no such tile\nline 2", "'out/rows/a b/reproduce.sh'", "commit40"),
        *("checked: binary", "1.50 ms 2.00x (1.90 to 2.10)"),
        *("Modelled, not measured", r"\~40.0 us", "checked: simulation"),
        *("Lower bounds, not times", "≥ 7.00 us", "checked: tiling"),
    ]
    places = [text.index(each) for each in expected]
    assert places == sorted(places)


def test_a_shape_names_only_the_setup_that_its_target_does_not_share(written, results):
    rows = [replace(results.rows[0], threads=threads) for threads in (1, 2)]
    text = written(".md", results=replace(results, rows=rows)).read_text()
    assert "`runtime=prebuilt cache=warm`" in text
    assert re.findall(r"^\| `matmul.*\[(.*)\]`", text, re.M) == ["threads=1", "threads=2"]


def test_markdown_keeps_stored_text_in_code(written, infested):
    blocks = GITHUB.parse(written(".md", **infested).read_text())
    tokens = [token for block in blocks for token in block.children or [block]]
    code = [x.content for x in tokens if x.type in ("code_inline", "fence")]
    rest = "".join(x.content for x in tokens if x.type not in ("code_inline", "fence"))
    assert not re.search(r"script|img|@|link|&amp|`|\|", rest)
    whole = [text for text in code if "=1+1 </script><script>" in text]
    assert len(whole) >= 10
    assert all("a|b \\| `c` ``` @someone" in text and r"\x1b[31m\x00" in text for text in whole)


def test_markdown_fits_a_comment_and_counts_what_it_left_out(written, results, comparison):
    rows = [replace(results.rows[5], case=f"fft N={n}", message="é" * 9000) for n in range(900)]
    findings = [Finding(row=identity_of(x), outcome="broken", message=x.message) for x in rows]
    results, comparison = replace(results, rows=rows), replace(comparison, findings=findings)
    text = written(".md", results=results, comparison=comparison).read_text()
    assert 60_000 < len(text.encode()) < 65_536
    left_out = {noun: int(n) for n, noun in re.findall(r"(\d+) (\w+)", text.splitlines()[-1])}
    shown = {
        "findings": text.count("| **broken**"),
        "failures": text.count("Reproduce:"),
        "shapes": text.count("\n| `fft"),
    }
    assert all(shown.values())
    assert {noun: 900 - count for noun, count in shown.items()} == left_out


def test_the_headline_claims_no_more_than_is_known(written, results, comparison):
    good = replace(results, rows=results.rows[:2])

    def headline(results, *outcomes):
        findings = [replace(comparison.findings[0], outcome=each) for each in outcomes]
        compared = replace(comparison, findings=findings) if outcomes else None
        return written(".md", results=results, comparison=compared).read_text().splitlines()[0]

    assert headline(good).endswith("✅ No row failed.")
    assert headline(good, "same", "faster").endswith(
        "✅ The gate passes: no row is slower, and 1 row is faster."
    )
    assert headline(good, "same", "undecided").endswith(
        "⚠️ No slowdown is confirmed, but 1 row is undecided."
    )
    assert "❌ The gate has no verdict" in headline(good, "new", "removed")
    assert headline(good, "new").endswith("since every row is new.")
    assert headline(replace(good, complete=False), "same").endswith("The run was interrupted.")
    assert headline(replace(good, rows=[])).endswith("No row ran.")


def test_a_junit_case_carries_its_measured_time_and_no_modelled_one(written):
    times = re.findall(r'<testcase .* time="(.*?)"', written(".xml").read_text())
    assert [float(times[place]) for place in (1, 3)] == [0.0015, 0]


def test_csv_keeps_the_kinds_of_figure_apart(written):
    lines = lines_of(written(".csv"))
    columns = ("time_us", "modelled_time_us", "lower_bound_us", "checked", "outcome")
    assert [[lines[place][name] for name in columns] for place in (1, 3, 4)] == [
        ["1500.0", "", "", "binary", "slower"],
        ["", "40.0", "", "simulation", ""],
        ["", "", "7.0", "tiling", ""],
    ]
    assert lines[5]["message"] == "no such tile\nline 2"


def test_csv_holds_no_formula(written, infested, results):
    (line,) = lines_of(written(".csv", **infested))
    assert {line[name][:5] for name in ("case", "op", "variant", "message", "commit")} == {"'=1+1"}
    messages = ["+1", "-1", "@SUM(A1)", "\t=1", " =1"]
    rows = [replace(results.rows[0], message=message) for message in messages]
    lines = lines_of(written(".csv", results=replace(results, rows=rows), comparison=None))
    assert [line["message"] for line in lines] == [f"'{message}" for message in messages]


def test_junit_properties(written):
    off, custom, numpy, modelled, tiled, unknown, *_ = map(
        properties_of, ElementTree.parse(written(".xml")).iter("testcase")
    )
    assert (off["op"], off["op_module"]) == ("matmul", "ukbench.workloads.matmul")
    assert [each["tag"] for each in (off, custom, numpy)] == ["off", "custom", "numpy"]
    assert (custom["custom_latency_ms"], custom["custom_speedup"]) == ("1.5", "2")
    assert (modelled["off_modelled_ms"], tiled["off_lower_bound_ms"]) == ("0.04", "0.007")
    assert "off_latency_ms" not in modelled | tiled
    assert unknown["op"] == "fft" and "op_module" not in unknown


def test_junit_fails_and_skips(written):
    suite = ElementTree.parse(written(".xml")).find("testsuite")
    verdicts = [[(x.tag, x.get("type")) for x in case[1:]] for case in suite.iter("testcase")]
    assert {place: verdict for place, verdict in enumerate(verdicts) if verdict} == {
        1: [("failure", "slower")],
        5: [("failure", "compile-error")],
        6: [("skipped", None)],
        7: [("failure", "broken")],
    }
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["8", "3", "1"]


def test_junit_is_not_green_after_an_interruption_or_an_unexpected_pass(written, results):
    rows = [replace(results.rows[0], unexpected_pass=True)]
    path = written(".xml", results=replace(results, rows=rows, complete=False), comparison=None)
    suite = ElementTree.parse(path).find("testsuite")
    assert (suite.get("failures"), suite.get("errors")) == ("1", "1")


def test_junit_spells_out_what_xml_forbids(written, infested, hostile):
    failure = ElementTree.parse(written(".xml", **infested)).find(".//failure")
    assert failure.text.startswith(hostile.replace("\x1b[31m\x00\ud800", r"\x1b[31m\x00\ud800"))
