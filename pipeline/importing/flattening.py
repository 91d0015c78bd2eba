"""Makes a model a pure function from tensors to tensors. Only child processes import it.

What a call changes, be it an input, a cache object or a module's own buffer, is passed in and
returned. So every call starts from the same state, and the state after it is checked.
"""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

# The attributes that every module has for PyTorch's own use.
_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# A module's attribute, by its name.
Slot = tuple[Any, str]


class _Values(NamedTuple):
    # The leaves of the example inputs, and then the values of the slots.
    values: Sequence[Any]
    # The tensors that each of those holds.
    held: Sequence[Sequence[Any]]
    slots: Sequence[Slot]


def tensors_in(value: Any, seen: set[int] | None = None) -> list[Any]:
    """Each tensor once, in containers and in the attributes of objects such as a KV cache."""
    seen = set() if seen is None else seen
    if id(value) in seen or callable(value):
        return []
    seen.add(id(value))
    if torch.is_tensor(value):
        return [value]
    parts: Iterable[Any]
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, tuple | list):
        parts = value
    else:
        parts = vars(value).values() if _is_plain_object(value) else ()
    return [tensor for part in parts for tensor in tensors_in(part, seen)]


def _is_plain_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, type(torch))


def _may_grow(value: Any) -> bool:
    """Whether a call could leave tensors in it, as in an empty cache."""
    return isinstance(value, list | dict) or (_is_plain_object(value) and not callable(value))


def _with_tensors(value: Any, old: Sequence[Any], new: Sequence[Any]) -> Any:
    """A copy of an object, which holds other tensors."""
    return copy.deepcopy(value, {id(x): y for x, y in zip(old, new, strict=True)})


def _fingerprint(value: Any) -> list[tuple[int, int]]:
    return [(id(x), 0 if x.is_inference() else x._version) for x in tensors_in(value)]


def _slots(model: Any) -> Iterator[Slot]:
    for module in model.modules():
        # A hook such as weight_norm's sets an attribute afresh before each call.
        own = () if module._forward_pre_hooks else vars(module).keys() - _BOOKKEEPING
        for name in sorted([*module._buffers, *own]):
            value = getattr(module, name)
            held = tensors_in(value)
            is_state = held or value is None or isinstance(value, int | float | list | dict)
            if is_state and not any(isinstance(x, torch.nn.Parameter) for x in held):
                yield module, name


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Any example input that holds no tensor is a constant."""

    def __init__(self, model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        leaves, self._layout = pytree.tree_flatten((tuple(arguments), dict(keywords)))
        self._count = len(leaves)
        slots = [*_slots(model)]
        self._plan(leaves, slots)
        changed, indices = self._probe()
        for owner, name in changed:
            # Export would insist on writing a buffer back.
            if name in owner._buffers:
                setattr(owner, name, owner._buffers.pop(name))
        written = {id(self._originals[index]) for index in indices}
        self._plan(leaves, changed)
        self._written = [i for i, x in enumerate(self._originals) if id(x) in written]
        # Export would take one tensor that is passed twice for a single input.
        self.examples = tuple(x.detach().contiguous().clone() for x in self._originals)

    def _plan(self, leaves: Sequence[Any], slots: Sequence[Slot]) -> None:
        values = [*leaves, *(getattr(*slot) for slot in slots)]
        held = [*map(tensors_in, values)]
        # In a function, so that export does not take these tensors for the module's constants.
        self._described: Callable[[], _Values] = lambda: _Values(values, held, slots)

    @property
    def _originals(self) -> list[Any]:
        return [tensor for tensors in self._described().held for tensor in tensors]

    def _rebuilt(self, tensors: Sequence[Any]) -> list[Any]:
        values, held, _ = self._described()
        fresh = iter(tensors)
        return [
            _with_tensors(value, old, [next(fresh) for _ in old])
            if old or _may_grow(value)
            else value
            for value, old in zip(values, held, strict=True)
        ]

    @contextlib.contextmanager
    def _installed(self, state: Sequence[Any]) -> Iterator[None]:
        slots = self._described().slots
        before = [getattr(*slot) for slot in slots]
        try:
            for slot, value in zip(slots, state, strict=True):
                setattr(*slot, value)
            yield
        finally:
            for slot, value in zip(slots, before, strict=True):
                setattr(*slot, value)

    def _call(self, values: Sequence[Any]) -> tuple[Any, list[Any]]:
        """What the model returns, and its slots' values afterwards."""
        arguments, keywords = pytree.tree_unflatten(values[: self._count], self._layout)
        with self._installed(values[self._count :]):
            returned = self.model(*arguments, **keywords)
            return returned, [getattr(*slot) for slot in self._described().slots]

    def _probe(self) -> tuple[list[Slot], list[int]]:
        """Call the model on copies, to find the slots it changes and the tensors it writes to."""
        tensors = [x.detach().clone() for x in self._originals]
        values = self._rebuilt(tensors)
        state = values[self._count :]
        marks, versions = [*map(_fingerprint, state)], [x._version for x in tensors]
        with torch.no_grad():
            _, after = self._call(values)
        slots = zip(self._described().slots, state, after, marks, strict=True)
        changed = [x for x, old, new, mark in slots if old is not new or _fingerprint(new) != mark]
        return changed, [i for i, x in enumerate(tensors) if x._version != versions[i]]

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        values = self._rebuilt(
            [x.clone() if i in self._written else x for i, x in enumerate(tensors)]
        )
        returned, state = self._call(values)
        leaves = pytree.tree_leaves(returned)
        results = [x for x in leaves if torch.is_tensor(x)]
        # Then the state that is not among those, nor still an input.
        known = {*map(id, results), *map(id, tensors)}
        return (*results, *tensors_in([leaves, values[: self._count], state], known))
