"""Gives a user's repository a matrix of its own, and a workflow that gates it."""

import importlib.metadata
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.assets import OFFICIAL_MATRIX
from ..core.errors import UsageError
from .tracked import FORMAT, LOCAL_MATRIX, find_own_matrix

WORKFLOW = Path(".github/workflows/ukbench.yml")
UNKNOWN_ACTION = "OWNER/ukbench@main"
_ACTION = re.compile(r"[\w.-]+(/[\w.-]+)+@[\w./-]+|\./[\w./-]*", re.ASCII)
_ON_GITHUB = re.compile(r"\w+://(?:[^/@]+@)?github\.com/(?P<name>[\w.-]+/[\w.-]+?)(?:\.git)?/?")

_MATRIX = f"""\
# The cases that ukbench tracks. Its commands find this file from this folder and those below it.
#   ukbench run                            checks and times the default suite
#   ukbench run --base-ref origin/main     and fails if a case has become slower
#   ukbench add matmul M=64 N=64 K=64      adds a case, and `ukbench remove` takes one out
#   ukbench add --from FILE                adds the shapes in a CSV, a config.json or an MLIR file
format = {FORMAT}

[suites.default]
cases = [
    # An example to replace. Lists multiply out, so this is two cases.
    "matmul M=256 N=256 K=256 dtype=f32,bf16",
    # "attention H=8 S=512 D=64 causal=true",
    # "kernels/mine.mlir",
]

# Another suite, for `ukbench run --suite nightly`:
# [suites.nightly]
# include = ["default"]
# cases = ["matmul M=1:1024:x4 N=4096 K=4096 dtype=bf16"]
"""

_WORKFLOW = """\
# Checks the cases of tracked.toml, and fails a pull request that breaks one or makes it slower.
name: ukbench

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: {action}
"""


@dataclass(frozen=True)
class Setup:
    written: list[Path]
    # Those that were there before, and are as they were.
    kept: list[Path]
    # The matrix that commands used in this folder until now, if it was the user's own.
    hidden: Path | None
    # What a workflow that was written uses.
    action: str | None


def set_up(workflow: bool, action: str | None, all_suites: bool) -> Setup:
    if action and not _ACTION.fullmatch(action):
        raise UsageError(f"the action {action!r} is neither OWNER/REPOSITORY@REF nor ./FOLDER")
    earlier, action = find_own_matrix(), action or _installed_from() or UNKNOWN_ACTION
    files = {LOCAL_MATRIX: OFFICIAL_MATRIX.read_text() if all_suites else _MATRIX}
    if workflow:
        files[workflow_path()] = _workflow(action)
    written = [path for path, text in files.items() if _create(path, text)]
    return Setup(
        written,
        kept=[path for path in files if path not in written],
        hidden=earlier if LOCAL_MATRIX in written else None,
        action=action if workflow_path() in written else None,
    )


def workflow_path() -> Path:
    """GitHub reads workflows only at the top of a repository."""
    return Path(os.path.relpath(_top() / WORKFLOW))


def _top() -> Path:
    here = Path.cwd()
    return next((x for x in (here, *here.parents) if (x / ".git").exists()), here)


def _workflow(action: str) -> str:
    text, folder = _WORKFLOW.format(action=action), Path.cwd().relative_to(_top())
    if not folder.parts:
        return text
    if "${{" in str(folder):
        raise UsageError(f"a workflow cannot name {folder}: GitHub would evaluate its ${{{{")
    # A JSON string is also one of YAML's.
    return f"{text}        with:\n          working-directory: {json.dumps(str(folder))}\n"


def _installed_from() -> str | None:
    """The repository and the commit, if pip took ukbench from GitHub."""
    for package in importlib.metadata.distributions(name="ukbench"):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin and (found := _ON_GITHUB.fullmatch(origin["url"])):
            return f"{found['name']}@{origin['vcs_info']['commit_id']}"
    return None


def _create(path: Path, text: str) -> bool:
    """Returns False if anything has that name, even a broken link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
