"""A job is what one row will hold: a case on a target, in one variant and one config."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .cases import Case
from .parameters import Values
from .targets import find_target

ROWS = "rows"
_MAX_FOLDER_NAME = 120


@dataclass(frozen=True)
class Job:
    case: Case
    target: str
    variant: str
    config: Values

    def __hash__(self) -> int:
        return hash((self.case, self.target, self.variant, self._config_text))

    @property
    def _config_text(self) -> str:
        return json.dumps(self.config, sort_keys=True)

    @property
    def folder(self) -> str:
        """Below the results folder. A config is a digest here, since it may hold any text."""
        case = re.sub(r"[^\w.]+", "-", self.case.id.replace("=", "_"))
        if len(case) > _MAX_FOLDER_NAME:
            case = f"{case[:_MAX_FOLDER_NAME]}-{_short_digest(self.case.id)}"
        config = f"-{_short_digest(self._config_text)}" if self.config else ""
        return f"{ROWS}/{case}/{self.target}-{self.variant}{config}"


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def expand_jobs(
    cases: Iterable[Case],
    targets: Sequence[str],
    variants: Sequence[str] | None,
    configs: Sequence[Values],
) -> list[Job]:
    """No `variants` means all that each target has."""
    combinations = [
        (target.name, target.resolve_variant(variant), config)
        for target in map(find_target, targets)
        for config in (target.canonical_config(target.parse_config(c.items())) for c in configs)
        for variant in variants or target.variants
    ]
    return [Job(case, *combination) for case in cases for combination in combinations]
