import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from ukbench.cli.commands.report import report
from ukbench.core.errors import UsageError
from ukbench.gate.findings import write_comparison
from ukbench.history.store import store_run
from ukbench.results.file import write_results


def invoke(line):
    return CliRunner().invoke(report, line, catch_exceptions=False)


@pytest.fixture(autouse=True)
def out(outside_the_checkout, results):
    Path("out").mkdir()
    write_results(results, Path("out"))


def test_several_reports_with_the_comparison_and_history(results, comparison):
    write_comparison(comparison, Path("out/comparison.json"))
    store_run(results, Path("history"))
    assert invoke("out --history history -o a.html -o a.md").exit_code == 0
    assert 'data-chart="0"' in Path("a.html").read_text()
    assert "3 more dispatches" in Path("a.md").read_text()


def test_another_runs_comparison_is_left_out(comparison):
    write_comparison(replace(comparison, new_created="earlier"), Path("out/comparison.json"))
    invoke("out -o summary --format markdown")
    assert Path("summary").read_text().startswith("## ukbench: ❌ 1 row failed.\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o a.md -o a.pdf", "cannot tell the format of a.pdf"),
        ("-o out/results.json --format csv", "would overwrite results.json"),
        ("-o out/comparison.json --format csv", "would overwrite comparison.json"),
        ("-o link.csv", "would overwrite results.json"),
        ("-o pipe.md", "not a regular file"),
        ("-o missing/a.md", "cannot write"),
    ],
)
def test_bad_outputs_change_nothing(options, message):
    Path("link.csv").symlink_to("out/results.json")
    os.mkfifo("pipe.md")
    before = sorted(Path().rglob("*")), Path("out/results.json").read_bytes()
    with pytest.raises(UsageError, match=message):
        invoke(f"out {options}")
    assert (sorted(Path().rglob("*")), Path("out/results.json").read_bytes()) == before


def test_a_row_with_names_and_fields_from_a_later_release():
    row = {"case": "fft N=8", "op": "fft", "params": {}, "target": "tpu9", "variant": "vendor"}
    row |= {"threads": 1, "config": {"tile": [1, 2]}, "status": "ok", "not_yet_invented": 1}
    row |= {"runtime": "graphs", "cache": "warm"}
    stored = json.loads(Path("out/results.json").read_text())
    Path("out/results.json").write_text(json.dumps({**stored, "rows": [row]}))
    invoke("out -o a.html -o a.md -o a.csv -o a.xml")
    assert ["tpu9" in path.read_text() for path in Path().glob("a.*")] == [True] * 4
