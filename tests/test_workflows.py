import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, SMALL

WORKFLOWS = sorted([*CHECKOUT.glob(".github/workflows/*.y*ml"), *CHECKOUT.glob("examples/*.yml")])


@pytest.mark.full
@pytest.mark.parametrize("file", WORKFLOWS, ids=lambda file: file.name)
def test_a_workflow_passes_actionlint(file):
    """As a local action, action.yml is read too, and its inputs are checked."""
    assert shutil.which("actionlint"), "make test-full needs actionlint"
    subprocess.run(["git", "init", "--quiet"], check=True)
    shutil.copy(CHECKOUT / "action.yml", ".")
    Path(".github/workflows").mkdir(parents=True)
    Path(".github/workflows/a.yml").write_text(file.read_text().replace("OWNER/ukbench@main", "./"))
    subprocess.run(["actionlint"], check=True)


def test_the_action_fetches_the_base_of_a_shallow_checkout_and_writes_the_summary(tmp_path):
    def git(*words):
        line = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
        return subprocess.check_output(line, text=True).strip()

    git("init", "--quiet")
    Path("tracked.toml").write_text(f'[suites.default]\ncases = ["{SMALL}"]\n')
    git("add", "tracked.toml")
    git("commit", "--quiet", "--message=base")
    Path("event.json").write_text(json.dumps({"before": git("rev-parse", "HEAD")}))
    git("commit", "--quiet", "--allow-empty", "--message=change")
    git("clone", "--quiet", "--depth=1", tmp_path.as_uri(), "shallow")
    files = {"EVENT_PATH": "event.json", "OUTPUT": "outputs", "STEP_SUMMARY": "summary"}
    environment = {f"GITHUB_{name}": str(tmp_path / file) for name, file in files.items()}
    environment |= {"ARGS": "--ukernels off", "BASE_REF": "", "SHARD": "1/1", "ARTIFACT": "a"}
    subprocess.run(
        [sys.executable, CHECKOUT / "build_tools/ci/action.py"],
        cwd="shallow",
        env={**os.environ, **environment, "RUNNER_TEMP": str(tmp_path)},
        check=True,
    )
    assert Path("summary").read_text().startswith("## ukbench: ✅ The gate passes")
    assert "artifact=a-1\n" in Path("outputs").read_text()
