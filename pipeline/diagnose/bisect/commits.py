"""The user's commits, and a clone of our own to build them in. Their repository is only read."""

from pathlib import Path

from ...core.errors import UsageError
from ...gate.checkout import git, submodules_at


def line_of_commits(root: Path, good: str, bad: str) -> list[str]:
    """From `good` to `bad`, along the first parents that have `good` in them. So a merge stands
    for its branch."""
    listed = git(root, "rev-list", "--parents", "--ancestry-path", bad, f"^{good}").splitlines()
    parents = {commit: own for commit, *own in map(str.split, listed)}
    line = [bad]
    while line[-1] != good:
        line.append(next(x for x in parents[line[-1]] if x == good or x in parents))
    return line[::-1]


def require_order(root: Path, good: str, bad: str) -> None:
    if good == bad:
        raise UsageError("GOOD and BAD are the same commit")
    if not git(root, "rev-list", "-1", bad, f"^{good}"):
        raise UsageError("BAD comes before GOOD; give the older commit first")
    if git(root, "rev-list", "-1", good, f"^{bad}"):
        raise UsageError(
            "GOOD is no ancestor of BAD; take the commit that `git merge-base` names, or fetch "
            "more of a shallow clone"
        )


def merged_branch(root: Path, merge: str, before: str) -> list[str]:
    """The commits that it brought in, after the one that they began from. Empty if it is none."""
    tips = [x for x in git(root, "rev-parse", f"{merge}^@").split() if x != before]
    if len(tips) != 1:
        return []
    own = git(root, "rev-list", "--first-parent", "--reverse", tips[0], f"^{before}").split()
    start = git(root, "rev-parse", f"{own[0]}^@").split()[:1] if own else []
    return [*start, *own] if start else []


def subject_of(root: Path, commit: str) -> str:
    return git(root, "log", "-1", "--no-show-signature", "--format=%s", commit).strip()


def check_out(root: Path, commit: str, clone: Path) -> None:
    """Only files that differ are touched, so a build in `clone` is incremental."""
    if not (clone / ".git").exists():
        clone.mkdir(parents=True, exist_ok=True)
        git(clone, "init", "--quiet")
    # It reads the user's objects where they lie, which also works for a shallow clone.
    objects = git(root, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    (clone / ".git/objects/info/alternates").write_text(objects, errors="surrogateescape")
    # An interrupt may have left it.
    (clone / ".git/index.lock").unlink(missing_ok=True)
    git(clone, "read-tree", "--reset", "-u", commit)
    git(clone, "update-ref", "--no-deref", "HEAD", commit)
    own = {x: y for x, y in submodules_at(root, commit).items() if (root / x / ".git").exists()}
    for folder, pinned in own.items():
        check_out(root / folder, pinned, clone / folder)
    if own:
        # IREE's build asks git whether they are there.
        git(clone, "submodule", "init", "--", *map(str, own))
