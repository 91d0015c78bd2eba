"""The expected value of each result of an MLIR file, also of those added to show its effects.

The results come in this order: those it returns, the arguments it updates, its checks, its globals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import RowError
from ..core.tensors import Array, Signature
from ..ir.entry import AddedResult, EntryPoint
from ..verify.interpreter.calls import Bounded, Call, Outcome
from ..workloads.base import Reference
from .plain_build import PlainBuild
from .reference import Answer, Interpreter, call_of, computed_answer, given_answer


def stated_values(added: Sequence[AddedResult]) -> list[Bounded]:
    return [Bounded(x.expected.values, x.expected.bound) for x in added if x.expected]


def arranged(entry: EntryPoint, checks: Sequence[Bounded], outcome: Outcome, call: Call) -> Outcome:
    updated = [
        outcome.arguments.get(place) or Bounded(np.asarray(call.arguments[place]), None)
        for place in entry.updated
    ]
    if unset := [name for name in entry.state if name not in outcome.globals]:
        raise RowError("unsupported", f"the global @{unset[0]} has no value after the call")
    state = [outcome.globals[name] for name in entry.state]
    return replace(outcome, results=[*outcome.results, *updated, *checks, *state])


@dataclass(frozen=True)
class Answers:
    entry: EntryPoint
    checks: Sequence[Bounded]
    # The values of `entry.results`, if the user gave them.
    given: Sequence[Array]
    interpreter: Interpreter
    plain: PlainBuild

    @property
    def kind(self) -> Reference:
        if self.given:
            return "given"
        return "numpy" if self.entry.results or self.entry.state else "checks"

    def compute(self, signature: Signature, inputs: Sequence[Array]) -> Answer:
        if self.kind == "checks":
            return Answer(self.checks, self.kind)
        answer, own = Answer([], self.kind), len(self.entry.results)
        if self.entry.state or not self.given:
            answer = computed_answer(self.interpreter, self.plain, signature, inputs)
        state = answer.results[signature.returned_count :]
        results = answer.results[:own]
        if self.given:
            given = given_answer(
                self.given, "given", [self.interpreter], call_of(signature, inputs)
            )
            # The globals' values are not given, so they may still be only IREE's own.
            results, answer = given.results, answer if answer.kind == "iree" else given
        return replace(answer, results=[*results, *self.checks, *state])
