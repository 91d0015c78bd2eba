import shutil
import subprocess

import pytest

from support import CHECKOUT

WORKFLOWS = sorted(CHECKOUT.glob(".github/workflows/*.y*ml"))


@pytest.mark.full
@pytest.mark.parametrize("file", WORKFLOWS, ids=lambda file: file.name)
def test_a_workflow_passes_actionlint(file):
    assert shutil.which("actionlint"), "make test-full needs actionlint"
    subprocess.run(["actionlint", file], check=True)
