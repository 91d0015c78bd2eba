from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ukbench
from support import command
from ukbench.core.assets import OFFICIAL_MATRIX

NEW = "matmul M=1024 N=1024 K=1024 dtype=bf16"
OLD = "matmul M=1 N=2 K=3 dtype=f32"


def tracked(**selection):
    return list(dict.fromkeys(job.case.id for job in ukbench.list_jobs(**selection)))


def test_in_a_checkout_one_line_is_added_to_its_matrix(monkeypatch, capsys):
    before = OFFICIAL_MATRIX.read_text()
    matrix = Path("build_tools/ci/tracked.toml").absolute()
    matrix.parent.mkdir(parents=True)
    matrix.write_text(before)
    monkeypatch.chdir("build_tools")
    assert command("add matmul k=1024 m=1024 n=1024 dtype=bfloat16", capsys).status == 0
    assert matrix.read_text().replace(f'    "{NEW}",\n', "") == before
    assert tracked()[-1] == NEW
    assert "already in" in command(f"add {NEW}", capsys).out
    assert matrix.read_text().count(f'"{NEW}"') == 1


def test_elsewhere_a_matrix_is_started_and_the_installed_one_is_not_changed(capsys):
    before, official = OFFICIAL_MATRIX.read_bytes(), tracked()
    assert "takes the place of ukbench's own suites" in command(f"add {NEW}", capsys).err
    assert (tracked(), OFFICIAL_MATRIX.read_bytes()) == ([NEW], before)
    Path("tracked.toml").unlink()
    ukbench.init(all_suites=True)
    assert tracked() == official


@pytest.mark.parametrize(
    "text",
    [
        f'# kept\n[suites.default]\ncases = ["{OLD}"] # kept',
        f'# kept\r\n[suites.default]\r\ncases = [\r\n  "{OLD}" # kept\r\n]\r\n',
        f'\ufeff# kept\n[suites.default]\ncases = "{OLD}" # kept\n',
        f'# kept\nsuites.default.cases = ["{OLD}"] # kept\n',
        f'# kept\nsuites = {{ default = {{ cases = ["{OLD}"] }} }} # kept\n',
        '# kept\n[[suites.default.cases]]\nop = "matmul"\nM = 1 # kept\nN = 2\nK = 3\n',
        f'[suites.default]\ncases = ["{OLD}"] # kept\n[[known_failures]] # kept\n'
        f'case = "{OLD}"\nerror = "x"\n[suites.last]\n',
    ],
)
@pytest.mark.parametrize("suite", ["default", 'a "new" suite.é'])
def test_any_layout_keeps_its_comments(text, suite):
    Path("tracked.toml").write_bytes(text.encode())
    ukbench.add_cases(NEW, suite=suite)
    after = Path("tracked.toml").read_bytes().decode()
    assert after.count("# kept") == 2
    assert after.count("\r\n") == (after.count("\n") if "\r\n" in text else 0)
    assert tracked(suite=["default", suite]) == [OLD, NEW]


def test_a_bad_case_or_a_broken_file_changes_nothing(capsys):
    assert command("add matmul M=0 N=1 K=1", capsys).status == 2
    assert list(Path().iterdir()) == []
    Path("tracked.toml").write_text("[suites.default\n")
    assert command(f"add {NEW}", capsys).status == 2
    assert Path("tracked.toml").read_text() == "[suites.default\n"


def test_a_link_and_its_files_mode_survive():
    Path("real.toml").touch(0o600)
    Path("link.toml").symlink_to("real.toml")
    ukbench.add_cases(NEW, matrix="link.toml")
    assert tracked(matrix="real.toml") == [NEW]
    assert Path("real.toml").stat().st_mode & 0o777 == 0o600


def test_no_concurrent_addition_is_lost():
    cases = [f"matmul M={m} N=1 K=1 dtype=f32" for m in range(1, 17)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda case: ukbench.add_cases(case, matrix="new.toml"), cases))
    assert set(tracked(matrix="new.toml")) == set(cases)
