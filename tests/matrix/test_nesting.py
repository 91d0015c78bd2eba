"""Any matrix that is refused is refused in one line."""

from pathlib import Path

import pytest

from support import command

BAD = {
    "one rule": ('[rules]\nmin_speedup = "x"', "toml:2: rules[0].min_speedup: must be a number"),
    "one known failure": ('[known_failures]\ncase = "x"\nerror = "e"', "toml:2: known_fail"),
    "one group": ("[suites.a.groups]\ntargets = 3", "toml:2: suites.a.groups[0].targets"),
    "a number for a rule": ("rules = 3", "toml:1: rules[0]: must be a table"),
    "dotted rule": ("rules.min_speedup = 0\nrules.match = 1", "min_speedup: must be a number"),
    "brackets": (f"format = 1\nrules = {'[' * 150}{']' * 150}", "toml:2: brackets nest"),
    "braces": (f"rules = {'{a=' * 150}1{'}' * 150}", "brackets nest"),
    "dotted key": (f"{'a.' * 20_000}a = 1", "a dotted key nests"),
    "quoted header": ("[" + '"a" . ' * 20_000 + "a]", "a dotted key nests"),
    "many dotted keys": ("".join(f"a.b.c.k{i} = 1\n" for i in range(9000)), "toml: a: unknown"),
    "long key": (f"{'a' * 40_000} = 1", "unknown key"),
    "key of two lines": ('"a\\nb" = 1', "unknown key"),
    "open strings": ('x = "' + '\\"' * 500_000, "not valid TOML"),
}


@pytest.mark.parametrize(("text", "told"), BAD.values(), ids=BAD)
def test_a_bad_matrix_gets_one_line(text, told, capsys):
    Path("tracked.toml").write_text(text)
    status, _, err = command("list", capsys)
    assert (status, told in err, err.count("\n"), len(err) < 500) == (2, True, 1, True), err[:500]


@pytest.mark.parametrize("quote", ['"', "'", '"' * 3, "'" * 3])
def test_texts_and_comments_may_hold_anything(quote, capsys):
    text = "[{." * 50
    Path("tracked.toml").write_text(f"# {text}\n[suites.a]\ndescription = {quote}{text}{quote}\n")
    assert text in command("list --suites", capsys).out
