import importlib.metadata

import pytest
from packaging.requirements import Requirement


@pytest.fixture(autouse=True)
def a_platform_with_the_wheel():
    """Where it has one, a missing compiler fails the tests."""
    (wheel,) = (x for x in importlib.metadata.requires("ukbench") if x.startswith("ascendnpu-ir"))
    if not Requirement(wheel).marker.evaluate({"extra": "ascend"}):
        pytest.skip("Huawei's compiler has no wheel for this platform")
