"""The examples in the docs work, and the docs name what exists."""

import re
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, command

QUICK = " --loads 2 --loops 2 --check-runs 2"
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.M | re.S)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize(
    "line", [x for block in blocks("sh") for x in block.splitlines() if x.startswith("ukbench ")]
)
def test_commands(line, capsys):
    arguments = line.removeprefix("ukbench ").partition("#")[0]
    # The full sizes and counts are for benchmarks.
    arguments = re.sub(r"=4096|=512", "=40", arguments) + QUICK * arguments.startswith("run")
    arguments += " --budget 0.01" * arguments.startswith("tune")
    assert command(arguments, capsys).status == 0


def test_the_python_example(capsys):
    exec(blocks("python")[0], {})
    assert capsys.readouterr().out.startswith("ok ")


def test_the_matrix_example():
    (example,) = (block for block in blocks("toml") if "[suites.nightly]" in block)
    Path("tracked.toml").write_text(example + next(x for x in blocks("toml") if "[[rules]]" in x))
    assert len(ukbench.list_jobs(suite="nightly")) == 6 * 2 * 2 + 3


def test_every_public_name_and_stored_field_is_documented():
    api, results = ((CHECKOUT / "docs" / f"{name}.md").read_text() for name in ("api", "results"))
    assert [name for name in ukbench.__all__ if f"`{name}" not in api] == []
    assert all(getattr(ukbench, name) for name in ukbench.__all__)
    fields = ukbench.Row.__struct_fields__ + ukbench.Results.__struct_fields__
    assert [name for name in fields if f"`{name}`" not in results] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
