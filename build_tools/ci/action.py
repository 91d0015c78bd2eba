"""The main step of action.yml: fetches the base of a GitHub event, and gates against it."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def git(*arguments: str) -> str:
    """What it prints, or nothing if it fails."""
    finished = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    return finished.stdout.strip() if finished.returncode == 0 else ""


def base_of_event() -> str:
    """Empty for an event that has none, such as the first push of a branch."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if request := event.get("pull_request"):
        # A pull request is checked out as a merge, and the event's base may be older than that.
        header = git("cat-file", "commit", "HEAD").partition("\n\n")[0].splitlines()
        parents = [line.split()[1] for line in header if line.startswith("parent ")]
        return str(
            parents[0] if parents[1:] == [request["head"]["sha"]] else request["base"]["sha"]
        )
    base = str(event.get("merge_group", {}).get("base_sha") or event.get("before") or "")
    return base if base.strip("0") else ""


def fetched(ref: str) -> str:
    """A checkout has only one commit by default. If the fetch fails, ukbench says what to do."""
    if git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"):
        return ref
    depth = ["--depth=1"] * (git("rev-parse", "--is-shallow-repository") == "true")
    line = ["git", "fetch", "--no-tags", *depth, "--", "origin", ref.removeprefix("origin/")]
    return ref if subprocess.run(line, check=False).returncode else git("rev-parse", "FETCH_HEAD")


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def main() -> int:
    try:
        given = shlex.split(os.environ["ARGS"])
    except ValueError as error:
        print(f"::error::The input `args` cannot be read: {error}")
        return 2
    out = Path(tempfile.mkdtemp(prefix="ukbench-results-", dir=os.environ["RUNNER_TEMP"]))
    shard, options = os.environ["SHARD"], [f"--out={out}", "--reports"]
    options += [f"--shard={shard}"] * bool(shard)
    if base := os.environ["BASE_REF"] or base_of_event():
        options.append(f"--base-ref={fetched(base)}")
    else:
        print("::notice::This event has no base commit, so speed is not compared.", flush=True)
    line = [sys.executable, "-P", "-m", "ukbench", "run", *given, *options]
    status = subprocess.run(line, check=False).returncode
    append("GITHUB_OUTPUT", f"status={status}\n")
    if (summary := out / "report.md").exists():
        append("GITHUB_STEP_SUMMARY", summary.read_text(encoding="utf-8"))
        words = f"{os.environ['ARTIFACT']} {shard.partition('/')[0]}".split()
        append("GITHUB_OUTPUT", f"results={out}\nartifact={'-'.join(words)}\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
