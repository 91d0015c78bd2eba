"""The cache keeps under its limit, and deletes nothing that is not its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp

import pytest

from support import SMALL, command
from ukbench.process.locks import lock_name
from ukbench.toolchain.cache import Cache

FOLDER = Path("cache")
LIMIT = 1 << 20


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setenv("UKBENCH_CACHE_SIZE", "1MiB")


def use(number, size=100_000):
    """Returns whether it was a hit."""
    binary, content = Path(mkdtemp(dir="."), "binary"), bytes([number]) * size
    is_hit = Cache(FOLDER).fill(binary.parent, number, lambda: binary.write_bytes(content))
    assert binary.read_bytes() == content
    return is_hit


def held_bytes():
    return sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file())


def entry_of(number):
    (binary,) = (x for x in FOLDER.glob("*/binary") if x.read_bytes()[0] == number)
    return binary.parent


def test_what_was_used_least_recently_goes_first():
    for number in range(8):
        use(number)
        os.utime(entry_of(number) / "manifest.json", (number, number))
    assert use(0)
    for number in range(8, 12):
        use(number)
        assert held_bytes() <= LIMIT
    assert [use(number) for number in (0, 7, 11, 1)] == [True, True, True, False]
    assert not list(FOLDER.glob("*.lock"))


def test_a_cache_with_room_is_not_looked_through(monkeypatch):
    use(0)
    monkeypatch.setattr(Cache, "_trim", None)
    assert [use(1), use(0)] == [False, True]


def test_a_lower_limit_holds_at_the_next_use_and_a_vast_build_is_not_kept(monkeypatch):
    for number in range(8):
        use(number)
    monkeypatch.setenv("UKBENCH_CACHE_SIZE", "300KB")
    assert (use(3), held_bytes() < 300_000) == (True, True)
    assert [use(9, size=400_000), use(9, size=400_000), use(3)] == [False, False, True]


def test_a_users_files_and_edits_stay():
    use(0), use(1), use(2)
    (FOLDER / ("a" * 32)).mkdir()
    mine = [FOLDER / "notes", FOLDER / ("a" * 32) / "manifest.json", entry_of(0) / "note"]
    mine += [entry_of(1) / "binary", entry_of(2) / "binary"]
    for file in mine:
        file.write_text("mine")
    assert not use(2)
    for number in range(3, 30):
        use(number)
    assert [file.read_text() for file in mine[:-1]] == ["mine"] * 4
    assert [file.read_text() for file in FOLDER.glob("*~/binary")] == ["mine"]


def test_an_entry_in_use_stays():
    use(0)
    with lock_name(entry_of(0).with_suffix(".lock")):
        for number in range(1, 20):
            use(number)
    assert use(0)


def test_runs_that_share_a_full_cache_each_get_their_own_build():
    with ThreadPoolExecutor(8) as pool:
        hits = list(pool.map(use, [number // 3 % 25 for number in range(300)]))
    assert (any(hits), held_bytes() <= LIMIT) == (True, True)


def test_a_bad_size_is_named(monkeypatch, capsys):
    monkeypatch.setenv("UKBENCH_CACHE_SIZE", "lots")
    status, _, err = command(f"run {SMALL}", capsys)
    assert (status, "UKBENCH_CACHE_SIZE=lots" in err) == (2, True)
