"""An IREE compiler with its own runtime: pip's, or a user's build."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shlex
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import RowError, UsageError
from ..core.files import digest_file
from ..core.packages import installed_version, package_folder
from ..process.processes import Processes

_VERSION_TIMEOUT_S = 60
_LINKER_VARIABLE = "IREE_LLVM_EMBEDDED_LINKER_PATH"


@dataclass(frozen=True)
class Toolchain:
    # Where iree-compile, iree-run-module and iree-benchmark-module are.
    folder: Path
    compiler: Path
    version: str
    # Changes whenever the compiler does.
    fingerprint: str
    # Only pip's runtime has Python bindings that this process can load.
    is_bundled: bool

    @property
    def compiles(self) -> bool:
        """A machine that only runs bundles has pip's runtime without its compiler."""
        return bool(self.version)

    @property
    def linker_environment(self) -> dict[str, str]:
        """IREE hands its linker's path and its temporary files to a shell, unquoted."""
        in_venv = self.folder.parent.glob("lib/*/site-packages/iree/compiler/_mlir_libs/iree-lld")
        found = (str(x) for x in (self.compiler.with_name("iree-lld"), *in_venv) if x.is_file())
        linker, scratch, environment = next(found, "iree-lld"), tempfile.gettempdir(), {}
        if shlex.quote(linker) != linker and _LINKER_VARIABLE not in os.environ:
            environment[_LINKER_VARIABLE] = shlex.quote(linker)
        return environment | ({"TMPDIR": "."} if shlex.quote(scratch) != scratch else {})

    @property
    def runtime_folder(self) -> Path:
        """pip's launchers cost a Python start, and `--user` puts them outside `folder`."""
        return package_folder("iree._runtime_libs") if self.is_bundled else self.folder

    def tool(self, name: str) -> Path:
        if not os.access(path := self.runtime_folder / name, os.X_OK):
            raise RowError("unavailable", f"{name} is missing from {path.parent}")
        return path


def bundled_toolchain() -> Toolchain:
    scripts, version = Path(sysconfig.get_path("scripts")), installed_version("iree-base-compiler")
    # The binary itself: its launcher costs a Python start for each compile.
    folder = package_folder("iree.compiler") / "_mlir_libs" if version else scripts
    return Toolchain(scripts, folder / "iree-compile", version or "", version or "", True)


def runtime_of(toolchain: Toolchain) -> dict[str, str]:
    """A build's runtime is linked into its tools. pip's is known by its version."""
    tools = [toolchain.folder / name for name in ("iree-run-module", "iree-benchmark-module")]
    digests = "".join(digest_file(tool) for tool in tools if tool.is_file())
    digest = hashlib.sha256(digests.encode()).hexdigest()
    is_pips = toolchain.is_bundled
    name = (
        importlib.metadata.version("iree-base-runtime")
        if is_pips
        else f"{toolchain.version} {digest}"
    )
    return {"id": name, "folder": str(toolchain.folder), "tools_sha256": digest}


def find_toolchain(root: Path, processes: Processes) -> Toolchain:
    """`root` is an install folder, a build folder or a virtual environment."""
    root = root.expanduser().absolute()
    folders = [root, root / "bin", root / "tools"]
    folder = next((each for each in folders if (each / "iree-compile").is_file()), None)
    if folder is None:
        raise UsageError(f"--iree-dir: there is no iree-compile in {root}, its bin or its tools")
    compiler = folder / "iree-compile"
    try:
        finished = processes.run([compiler, "--version"], _VERSION_TIMEOUT_S)
        banner = finished.require_success("unavailable", _VERSION_TIMEOUT_S).stdout
    except RowError as error:
        raise UsageError(f"--iree-dir: {compiler} --version failed: {error}") from None
    version = re.search(r"compiler version (.+)", banner)
    # A rebuild keeps the version, and often changes only the library behind the binary.
    binary = compiler.resolve()
    places = (binary.parent, binary.parent.parent / "lib", binary.parent.parent / "lib64")
    libraries = sorted(path for place in places for path in place.glob("libIREECompiler*"))
    stamps = [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in (binary, *libraries)]
    return Toolchain(
        folder, compiler, version[1] if version else "unknown", f"{banner}{stamps}", False
    )
