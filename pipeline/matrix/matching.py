"""Whether a case has the words that -k or a rule asks for."""

import contextlib
import itertools
import re
from urllib.parse import unquote

from ..core.dtypes import DTYPE_ALIASES, ELEMENT_TYPES
from ..core.errors import UsageError
from ..core.parameters import Values, find_parameter
from ..core.ranges import Choices
from ..workloads import Op, find_op
from ..workloads.cases import MAX_CASES, NAME, Case, parameters_of, split_values, split_words

# A shorthand stands in for at most this many parameters, as S does for Sq and Sk.
_MAX_REPLACED = 2


def matches(case: Case, keyword: str) -> bool:
    """Every word must hold. Of a list, as in M=1,16, any value will do."""
    return all(_has(case, word) for word in split_words(keyword))


def _has(case: Case, word: str) -> bool:
    name, _, value = word.partition("=")
    names = [label.name.lower() for label in case.labels]
    if value and name.lower() in (NAME.name, *NAME.aliases):
        return any(unquote(each).lower() in names for each in split_values(value))
    if name and value:
        return word.lower() in case.id.lower().split() or _has_value(case, name, value)
    text, word = " ".join([case.id, case.name or "", *names]).lower(), word.lower()
    if (dtype := DTYPE_ALIASES.get(word, word)) in ELEMENT_TYPES:
        # Or else f16 would be found in bf16.
        return re.search(rf"(?<![a-z0-9]){dtype}(?![0-9])", text) is not None
    return word in text or _is_op(word.replace("-", "_"), case)


def _has_value(case: Case, name: str, text: str) -> bool:
    """The pair is read as in a typed case, so aliases, shorthands and defaults all count."""
    kind = find_op(case.op)
    try:
        parameter = find_parameter("parameter", name, parameters_of(kind))
    except UsageError:
        return False
    values, is_name = split_values(text), parameter not in kind.parameters
    choices = Choices(name, [values] if parameter.takes_list else values, parameter.parse)
    if len(choices) > MAX_CASES:
        raise UsageError(f"{name}={text} is {len(choices)} values; the limit is {MAX_CASES}")
    for given in choices:
        with contextlib.suppress(UsageError):
            value = parameter.parse(given)
            if value == case.name if is_name else _is_implied(kind, case, {parameter.name: value}):
                return True
    return False


def _is_implied(kind: type[Op], case: Case, given: Values) -> bool:
    """Whether writing `given` into the case leaves it the same case."""
    own = case.spec.params
    for count in range(1 if given.keys() <= own.keys() else _MAX_REPLACED + 1):
        for replaced in itertools.combinations(own, count):
            rest = {name: value for name, value in own.items() if name not in replaced}
            with contextlib.suppress(UsageError):
                is_same = kind.create({**rest, **given}).params == own
                if is_same or not replaced:
                    return is_same
    return False


def _is_op(alias: str, case: Case) -> bool:
    kind = find_op(case.op)
    implied = kind.presets.get(alias)
    is_preset = implied is not None and implied.items() <= case.params.items()
    return is_preset or alias in (kind.name, kind.family, *map(str.lower, kind.aliases))
