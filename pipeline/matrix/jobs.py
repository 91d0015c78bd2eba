"""A job is what one row will hold: a case on a target, in one variant, config and runtime."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..core.forms import FORM, with_form, without_form
from ..core.parameters import Values
from ..core.runtimes import PREBUILT
from ..core.variants import STANDARD_VARIANTS, Variant
from ..targets import Target, find_target
from ..workloads import Op
from ..workloads.cases import Case

ROWS = "rows"
_MAX_FOLDER_NAME = 120


@dataclass(frozen=True)
class Job:
    case: Case
    target: str
    variant: Variant
    config: Values
    runtime: str = PREBUILT
    # Above 1 where the case's usual folder holds something that must stay.
    attempt: int = field(default=1, compare=False)

    def __hash__(self) -> int:
        return hash((self.case, self.target, self.variant, _text(self.config), self.runtime))

    @property
    def form(self) -> str | None:
        return self.config.get(FORM.name)

    @property
    def named_runtime(self) -> str:
        return find_target(self.target).named_runtime(self.runtime)

    @property
    def folder(self) -> str:
        """The row's folder within the results. A config may hold any text, so it is hashed."""
        case = re.sub(r"[^\w.]+", "-", self.case.id.replace("=", "_"), flags=re.ASCII)
        # Two paths may differ only in what this leaves out.
        if len(case) > _MAX_FOLDER_NAME or "file" in self.case.params:
            case = f"{case[:_MAX_FOLDER_NAME]}-{_short_digest(self.case.id)}"
        case += f"~{self.attempt}" if self.attempt > 1 else ""
        options = without_form(self.config)
        parts = [self.target, self.variant.name, self.form, self.named_runtime]
        parts.append(_short_digest(_text(options)) if options else None)
        return f"{ROWS}/{case}/{'-'.join(filter(None, parts))}"


def _text(config: Values) -> str:
    return json.dumps(config, sort_keys=True)


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def expand_jobs(
    cases: Iterable[Case],
    targets: Sequence[str],
    variants: Sequence[str] | None,
    configs: Sequence[Values],
    runtimes: Sequence[str] = (),
    kernels: Sequence[Variant] = (),
) -> list[Job]:
    """No `variants` means all that each target has, and no `runtimes` its default."""
    combinations = [
        (target, variant, config, runtime)
        for target in map(find_target, targets)
        for config in map(target.own_config, configs)
        for variant in _variants_of(target, variants or (), kernels)
        for runtime in runtimes or target.runtimes[:1]
    ]
    return [
        Job(case, target.name, variant, _config_for(op, target, variant, config), runtime)
        for case, op in ((case, case.spec) for case in cases)
        for target, variant, config, runtime in combinations
    ]


def _variants_of(target: Target, names: Sequence[str], kernels: Sequence[Variant]) -> list[Variant]:
    named = [*map(target.resolve_variant, names)] or target.variants
    return [*(x for x in named if x in STANDARD_VARIANTS.values()), *kernels]


def _config_for(op: Op, target: Target, variant: Variant, config: Values) -> Values:
    config = target.canonical_config({**target.implied_config(op, config), **config})
    return with_form(config, variant) if op.has_forms else without_form(config)
