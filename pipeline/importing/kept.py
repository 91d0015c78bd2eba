"""Keeps a user's program's data with its rows, since its file may have changed by a comparison."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec

from ..core.errors import RowError
from ..core.tensors import Signature
from ..verify.datasets import Dataset
from ..workloads.base import Fill
from .exported import WEIGHTS_FILE

_SIGNATURE_FILE = "signature.json"


def keep(dataset: Dataset, signature: Signature, folder: Path) -> Signature:
    """Returns the signature for a row's folder, which lies beside `folder`."""
    if signature.weights:
        for archive in signature.archives.values():
            if not folder.with_name(archive.name).exists():
                shutil.copy(archive, folder.with_name(archive.name))
        signature = replace(signature, weights=f"../{WEIGHTS_FILE}")
    shutil.copytree(dataset.folder, folder, dirs_exist_ok=True)
    (folder / _SIGNATURE_FILE).write_bytes(msgspec.json.encode(signature))
    return signature


def load_kept(folder: Path, fill: Fill, seed: int) -> tuple[Dataset, Signature]:
    try:
        signature = msgspec.json.decode((folder / _SIGNATURE_FILE).read_bytes(), type=Signature)
    except (OSError, msgspec.DecodeError):
        raise RowError("unavailable", f"its data in {folder} is missing or damaged") from None
    folder = folder.resolve()
    weights = signature.weights and str(folder.with_name(WEIGHTS_FILE))
    signature = replace(signature, weights=weights)
    for archive in signature.archives.values():
        if not archive.exists():
            raise RowError("unavailable", f"{archive} is missing")
    labels = (*signature.labels.items(),)
    return Dataset(folder, fill, seed, signature.inputs, labels=labels), signature
