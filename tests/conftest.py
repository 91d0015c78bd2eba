import collections
import os
from pathlib import Path

import hypothesis
import numpy  # noqa: F401 - loads the BLAS library that is limited below
import pytest
import threadpoolctl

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


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Idle ones spin, on the core of another worker. Child processes are not affected."""
    with threadpoolctl.threadpool_limits(1, "blas"):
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


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "covering(*names): `make test` runs just enough of its cases to have each value of these "
        "parameters, or of all, and the other combinations are left to `make test-full`",
    )


def _not_needed_to_cover(items):
    names = items[0].get_closest_marker("covering").args or items[0].callspec.params
    left = {item: {(name, repr(item.callspec.params[name])) for name in names} for item in items}
    while any(left.values()):
        covered = left.pop(max(left, key=lambda item: len(left[item])))
        left = {item: values - covered for item, values in left.items()}
    return left


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    sweeps = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("covering") and not item.get_closest_marker("full"):
            sweeps[item.function].append(item)
    for item in (each for sweep in sweeps.values() for each in _not_needed_to_cover(sweep)):
        item.add_marker(pytest.mark.full)
    seen = collections.Counter()
    for item in (each for each in items if each.get_closest_marker("sampled")):
        if seen[item.function] % 2:
            item.add_marker(pytest.mark.full)
        seen[item.function] += 1
