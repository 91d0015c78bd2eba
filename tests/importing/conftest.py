import shutil
from pathlib import Path

import pytest


@pytest.fixture
def sample():
    """Copies a file of samples/ to the working folder, and gives its name."""
    return lambda name: Path(shutil.copy(Path(__file__).with_name("samples") / name, ".")).name
