"""Facts about installed Python packages, found without importing them."""

import importlib.metadata
import importlib.util
from pathlib import Path

from .errors import UsageError


def installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise UsageError(f"the Python package {name} is missing; reinstall ukbench")
    return Path(spec.submodule_search_locations[0])
