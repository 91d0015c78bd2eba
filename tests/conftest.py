import collections
import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_locks(tmp_path_factory):
    """The workers share a cache. Each has its own device lock, since no test judges a time."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UKBENCH_CACHE_DIR", str(shared / "cache"))
        patch.setenv("UKBENCH_LOCK_DIR", str(own / "locks"))
        patch.setenv("ZIG_GLOBAL_CACHE_DIR", str(shared / "zig"))
        patch.setenv("ZIG_LOCAL_CACHE_DIR", str(shared / "zig"))
        # A machine with a GPU gives the same results as one without.
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        # An activated environment gives the same as one that is not.
        outside = (x for x in os.get_exec_path() if not Path(x, "..", "pyvenv.cfg").exists())
        patch.setenv("PATH", os.pathsep.join(outside))
        yield


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UKBENCH_TUNING_DIR", str(tmp_path / "tuning"))


@pytest.fixture(autouse=True)
def ceilings_only_where_asked(request, monkeypatch):
    """Measuring them takes longer than most tests, and again for each size and thread count."""
    if not request.node.get_closest_marker("roofline"):
        monkeypatch.setattr("ukbench.runner.running.with_roofline", lambda row, *_: row)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in (each for each in items if each.get_closest_marker("sampled")):
        if seen[item.function] % 2:
            item.add_marker(pytest.mark.full)
        seen[item.function] += 1
