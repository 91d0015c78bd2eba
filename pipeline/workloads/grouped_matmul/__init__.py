"""The matmul of a mixture of experts: each expert multiplies its own run of A's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ...core.assets import render_mlir
from ...core.dtypes import DTYPE_ALIASES
from ...core.errors import UsageError
from ...core.parameters import MAX_SIZE, Parameter, Values, boolean, choice, integer, integers
from ...core.tensors import Array
from ..base import Baseline, Expected, Fill, Workload
from ..fills import real_values, small_integers
from .baselines import grouped_baselines
from .problem import GROUPED_DTYPES, GroupedProblem
from .routing import ROUTINGS

# Far above real models, which have up to some hundreds.
MAX_EXPERTS = 4096
_DEFAULTS = {"transpose_b": False, "routing": "even"}


@dataclass(frozen=True)
class GroupedMatmul(GroupedProblem, Workload):
    name = "grouped_matmul"
    family = "experts"
    soak_sizes = ("E", "M", "N", "K")
    soak_defaults = "E=8 M=200 N=300 K=300 dtype=f32,bf16"
    aliases = ("grouped_mm", "grouped_gemm", "moe_matmul")
    parameters = (
        Parameter("E", integer(1, MAX_EXPERTS), ("experts", "num_experts")),
        Parameter("M", integer()),
        Parameter("N", integer()),
        Parameter("K", integer()),
        Parameter("dtype", choice("dtype", GROUPED_DTYPES, DTYPE_ALIASES), ("type",)),
        Parameter("transpose_b", boolean, ("trans_b", "transb")),
        Parameter("routing", choice("routing", ROUTINGS, {"uneven": "skewed", "zipf": "skewed"})),
        Parameter("groups", integers(MAX_EXPERTS, low=0), ("group_sizes",), takes_list=True),
    )

    # The number of rows of each expert.
    groups: tuple[int, ...]

    @classmethod
    def create(cls, given: Values) -> Self:
        values = {"dtype": "f32", **_DEFAULTS, **given}
        routing = values.pop("routing")
        if "groups" in given:
            values |= _sizes_of_groups(given)
        cls.require(values, "E", "M", "N", "K")
        groups = values.pop("groups", None) or ROUTINGS[routing](values["M"], values["E"])
        return cls(**values, groups=tuple(groups))

    @property
    def params(self) -> Values:
        routings = (name for name, x in ROUTINGS.items() if x(self.M, self.E) == self.groups)
        routing = next(routings, None)
        values = {name: value for name, value in vars(self).items() if name != "groups"}
        values |= {"routing": routing} if routing else {"groups": list(self.groups)}
        return {name: value for name, value in values.items() if value != _DEFAULTS.get(name)}

    @property
    def flops(self) -> int:
        return 2 * self.M * self.N * self.K

    @property
    def traffic_bytes(self) -> int:
        """Leaves out the weights of the experts that have no rows."""
        weights = self.signature.inputs[1].nbytes // self.E
        return self.signature.nbytes - weights * self.groups.count(0)

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/grouped_matmul", op=self)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        operands = self.signature.inputs[:2]
        if fill == "real":
            return [
                *(real_values(x, rng) for x in operands),
                np.cumsum(self.groups, dtype=np.int32),
            ]
        # These groups are not the case's own, so a kernel that does not read the offsets fails.
        ends = np.r_[np.sort(rng.integers(0, self.M + 1, self.E - 1)), self.M].astype(np.int32)
        return [*(small_integers(x, rng, 3) for x in operands), ends]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        a, b, ends = inputs
        parts = [
            self.expert(end - start).reference([a[start:end], weights], fill)[0]
            for (start, end), weights in zip(pairwise([0, *ends.tolist()]), b, strict=True)
            if start < end
        ]
        bounds = [part.bound for part in parts if part.bound is not None]
        values = np.concatenate([part.values for part in parts])
        return [Expected(values, np.concatenate(bounds) if bounds else None)]

    def working_bytes(self, baselines: bool) -> int:
        return self.expert(self.M).working_bytes(baselines)

    def baselines(self) -> list[Baseline]:
        return grouped_baselines(self)


def _sizes_of_groups(given: Values) -> Values:
    sizes = {"E": len(given["groups"]), "M": sum(given["groups"])}
    if "routing" in given:
        raise UsageError("give routing, a rule for the rows of each expert, or groups; not both")
    if not 0 < sizes["M"] <= MAX_SIZE:
        raise UsageError(f"the groups must hold from 1 to {MAX_SIZE} rows in all")
    for name, what in (("E", "experts"), ("M", "rows in all")):
        if given.get(name, sizes[name]) != sizes[name]:
            raise UsageError(f"{name}={given[name]}, but groups has {sizes[name]} {what}")
    return sizes
