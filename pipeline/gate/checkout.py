"""A copy of the user's repository as it was at a commit. Their own checkout is only read."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.errors import UsageError

_SUBMODULE_MODE = "160000"


def git(folder: Path, *arguments: str, **environment: str) -> str:
    try:
        finished = subprocess.run(
            ["git", "--no-optional-locks", "-C", str(folder), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, **environment},
            check=False,
        )
    except FileNotFoundError:
        raise UsageError("this needs git, which is not installed") from None
    if finished.returncode:
        raise UsageError(f"git {arguments[0]}: {os.fsdecode(finished.stderr).strip()}")
    return os.fsdecode(finished.stdout)


def find_commit(ref: str, option: str = "--base-ref") -> tuple[Path, str]:
    """The root of the repository that holds the current folder, and the hash of `ref` in it."""
    try:
        root = Path(git(Path(), "rev-parse", "--show-toplevel").removesuffix("\n"))
    except UsageError as error:
        raise UsageError(f"{option} {ref}: this must be run in a git checkout; {error}") from None
    try:
        commit = git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except UsageError:
        advice = _how_to_fetch(root, ref)
        raise UsageError(f"{option} {ref}: this clone has no such commit{advice}") from None
    return root, commit.strip()


def _how_to_fetch(root: Path, ref: str) -> str:
    remotes = git(root, "remote").split()
    if not remotes:
        return ""
    is_shallow = git(root, "rev-parse", "--is-shallow-repository").strip() == "true"
    name = re.split("[~^]", ref)[0]
    steps = sum(int(n or 1) for n in re.findall("~([0-9]*)", ref)) + ref.count("^")
    remote, _, branch = name.removeprefix("refs/remotes/").partition("/")
    depth = [f"--depth={steps + 1}"] * is_shallow
    if name in ("HEAD", "@"):
        if not is_shallow:
            return ""
        words = [f"--deepen={steps}"]
    elif remote in remotes:
        words = [*depth, remote, f"{branch}:refs/remotes/{remote}/{branch}"]
    else:
        remote = "origin" if "origin" in remotes else remotes[0]
        if re.fullmatch("[0-9a-f]{40}", name):
            words = [*depth, remote, name]
        elif re.fullmatch("[0-9a-f]{4,39}", name):
            # A server gives out no commit by a part of its hash.
            words = [*["--unshallow"] * is_shallow, remote]
        else:
            is_tag = re.fullmatch("v?[0-9]+([.].*)?", name)
            words = [*depth, remote, *(("tag", name) if is_tag else (f"{name}:{name}",))]
    return f". Fetch it with: {shlex.join(['git', 'fetch', *words])}"


def submodules_at(root: Path, commit: str) -> dict[Path, str]:
    """The commit that each is pinned to."""
    entries = git(root, "ls-tree", "-r", "-z", commit).split("\0")
    links = (x.partition("\t") for x in entries if x.startswith(_SUBMODULE_MODE))
    return {Path(name): fields.split()[2] for fields, _, name in links}


@dataclass(frozen=True)
class Checkout:
    """`tree` is the copy of the user's `root`."""

    root: Path
    commit: str
    tree: Path

    def write(self) -> None:
        """What git does not track, such as downloaded weights, is linked from the user's files."""
        _export(self.root, self.commit, self.tree)
        for name in self._untracked:
            link = self.tree / name
            is_free = not os.path.lexists(link) and not any(map(Path.is_file, link.parents))
            # Python would write the base's bytecode through that link.
            if is_free and link.name != "__pycache__" and not self.is_borrowed(link.parent):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(self.root / name)

    def write_submodules(self) -> None:
        """Those that the user has checked out, since a model may import from any."""
        for folder in [*self._submodules]:
            if (self.root / folder / ".git").exists():
                self._with_submodule(folder)

    @property
    def working_folder(self) -> Path:
        """Never one of the user's own, which the base could write to."""
        place = self.place_of(Path())
        return place if place.is_dir() and not self.is_borrowed(place) else self.tree

    @cached_property
    def _untracked(self) -> list[str]:
        names = git(self.root, "ls-files", "--others", "--directory", "-z").split("\0")
        return [*filter(None, names)]

    def place_of(self, path: Path) -> Path:
        """Where the base has this path of the user's. One outside the repository is the same."""
        path = Path(os.path.normpath(path.absolute()))
        for form in (path, path.parent.resolve() / path.name, path.resolve()):
            if form.is_relative_to(self.root):
                return self._with_submodule(form.relative_to(self.root))
        return path

    def is_borrowed(self, place: Path) -> bool:
        """Whether it is one of the user's present files, and not of the commit."""
        return not place.resolve().is_relative_to(self.tree)

    @cached_property
    def _submodules(self) -> dict[Path, str]:
        return submodules_at(self.root, self.commit)

    def _with_submodule(self, relative: Path) -> Path:
        """A submodule may be all of LLVM, so it is written only once a path leads into it."""
        for folder in {relative, *relative.parents} & self._submodules.keys():
            try:
                _export(self.root / folder, self._submodules.pop(folder), self.tree / folder)
            except UsageError as error:
                advice = shlex.join(["git", "-C", str(self.root / folder), "fetch"])
                raise UsageError(
                    f"the base's commit of the submodule {folder} is missing ({error}). "
                    f"Fetch it with: {advice}"
                ) from None
        return self.tree / relative


def _export(repository: Path, commit: str, folder: Path) -> None:
    """Through an index of its own. `git archive` would drop what is marked export-ignore."""
    index = folder.with_name(f".{folder.name}.index")
    folder.mkdir(parents=True, exist_ok=True)
    # A split index would leave its shared part in the user's repository.
    own = {"GIT_INDEX_FILE": str(index), "GIT_CONFIG_PARAMETERS": "'core.splitIndex=false'"}
    git(repository, "read-tree", commit, **own)
    git(repository, "checkout-index", "--all", "--force", f"--prefix={folder}/", **own)
    index.unlink()
