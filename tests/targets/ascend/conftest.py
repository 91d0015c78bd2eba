import pytest

from support import has_ascend_compiler


@pytest.fixture(autouse=True)
def a_platform_with_the_wheel():
    if not has_ascend_compiler():
        pytest.skip("Huawei's compiler has no wheel for this platform")
