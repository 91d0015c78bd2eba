"""The last tokens of each sequence, attending to keys and values through a block table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ...core.assets import render_mlir
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, choice, integer, integers
from ...core.tensors import Array
from ..attention.heads import (
    HEAD_PARAMETERS,
    PAGE_SIZE,
    SCORE_PARAMETERS,
    float_dtype,
    require_groups,
)
from ..attention.reference import Head, queries_aimed_at, sign_keys, target_keys
from ..base import Baseline, Expected, Fill
from ..fills import small_integers, uniform_values
from ..task_graph import TaskGraph
from .baselines import paged_baselines
from .problem import PagedAttentionProblem
from .shapes import PagedShapes

MAX_SEQUENCES = 1 << 16
_MODEL_LENGTH = 32768
# A "cut" is the way that the work is divided into tasks. These are the most sequences and pages
# that one step of each cut covers.
_STEP_SIZES = {"unroll": (1, 64), "batch": (16, 1)}
_TASKS_IN_A_STEP = 4
_DEFAULTS = {"Hkv": 1, "Sq": 1, "dtype": "bf16", "window": 0, "softcap": 0}

# IREE derives dependencies from each dispatch's operands, so the cut that declares them by hand is
# the same as unroll.
_cut = choice("cut", ("spmd", *_STEP_SIZES), {"unroll_manual_scope": "unroll"})


def _case(sizes: tuple[int, int, int, int], lengths: list[int], limit: int) -> Values:
    named = zip(("B", "H", "D", "P"), sizes, strict=True)
    return {**dict(named), "lengths": lengths, "max_model_len": limit}


class Step(NamedTuple):
    shapes: PagedShapes
    first: int
    first_page: int


@dataclass(frozen=True)
class PagedAttention(PagedAttentionProblem, TaskGraph):
    name = "paged_attention"
    family = "attention"
    soak_sizes = ("B", "context")
    soak_defaults = "B=4 H=8 Hkv=2,8 D=64,128 P=16,64 context=600"
    aliases = ("paged",)
    presets: ClassVar[Mapping[str, Values]] = {
        "paged_attention_unroll": {"cut": "unroll"},
        "paged_attention_unroll_manual_scope": {"cut": "unroll"},
        "batch_paged_attention": {"cut": "batch"},
        "spmd_paged_attention": {"cut": "spmd"},
    }
    parameters = (
        *HEAD_PARAMETERS,
        Parameter("Sq", integer(), ("queries", "q_len", "query_len")),
        PAGE_SIZE,
        Parameter("context", integer(), ("context_len", "len")),
        Parameter("lengths", integers(MAX_SEQUENCES), ("context_lens",), takes_list=True),
        Parameter("max_model_len", integer()),
        Parameter("dtype", float_dtype, ("type",)),
        *SCORE_PARAMETERS,
        Parameter("cut", _cut),
    )
    named_cases: ClassVar[Mapping[str, Values]] = {
        "Case1": _case((256, 16, 128, 128), [8192], 32768),
        "Case2": _case((64, 64, 128, 64), [8192], 32768),
        "Case3": _case((64, 64, 256, 64), [8192], 32768),
        "SpmdSmall1": _case((24, 16, 128, 128), [8192], 32768),
        "ManualSmall1": _case((1, 16, 128, 128), [33], 256),
        "ManualSmall2": _case((1, 64, 128, 64), [128], 256),
        "CaseSmall1": _case((1, 16, 16, 16), [33], 256),
        "CaseSmall2": _case((1, 16, 16, 16), [31], 256),
        "CaseSmall3": _case((1, 16, 16, 16), [128], 256),
        "CaseVarSeq2": _case((2, 16, 16, 16), [33, 17], 256),
        "CaseVarSeq4": _case((4, 16, 16, 16), [33, 64, 128, 15], 256),
    }

    @classmethod
    def from_named_case(cls, name: str | None, given: Values) -> Self:
        named = dict(cls.named_cases[name]) if name else {}
        if "context" in given:
            named.pop("lengths", None)
        return cls.create({**named, **given})

    @classmethod
    def create(cls, given: Values) -> Self:
        values = {**_DEFAULTS, "cut": "spmd", **given}
        if "context" in values and "lengths" in values:
            raise UsageError("give context, one length for all sequences, or lengths; not both")
        cls.require(values, "H", "D", "P", "lengths" if "lengths" in values else "context")
        lengths = [values.pop("context")] if "context" in values else values["lengths"]
        values.setdefault("B", len(lengths))
        values.setdefault("max_model_len", max(_MODEL_LENGTH, *lengths))
        if values["B"] % len(lengths):
            raise UsageError(f"{len(lengths)} lengths do not repeat evenly over B={values['B']}")
        op = cls(**{**values, "lengths": _shortest_period(lengths)})
        require_groups(op.H, op.Hkv)
        if op.B > MAX_SEQUENCES:
            raise UsageError(f"B={op.B}: must be at most {MAX_SEQUENCES}")
        if max(lengths) > op.max_model_len:
            raise UsageError(f"{max(lengths)} tokens exceed max_model_len={op.max_model_len}")
        if min(lengths) < op.Sq:
            raise UsageError(
                f"a sequence of {min(lengths)} tokens cannot have Sq={op.Sq} queries: its length "
                "includes them"
            )
        op.require_task_limit()
        return op

    @property
    def task_count(self) -> int:
        if self.cut == "spmd":
            return 1
        return _TASKS_IN_A_STEP * sum(len(pages) for _, _, pages in self._chunks())

    @property
    def params(self) -> Values:
        sizes = {"B": self.B, "H": self.H, "Hkv": self.Hkv, "Sq": self.Sq, "D": self.D, "P": self.P}
        is_ragged = len(self.lengths) > 1
        lengths = {"lengths": list(self.lengths)} if is_ragged else {"context": self.lengths[0]}
        rest = {"max_model_len": self.max_model_len, "dtype": self.dtype}
        rest |= {"window": self.window, "softcap": self.softcap, "cut": self.cut}
        defaults = {**_DEFAULTS, "max_model_len": max(_MODEL_LENGTH, *self.lengths)}
        return {k: v for k, v in (sizes | lengths | rest).items() if v != defaults.get(k)}

    @property
    def sizes(self) -> Values:
        return {name: value for name, value in self.params.items() if name != "cut"}

    def _chunks(self) -> list[tuple[int, int, range]]:
        """For each group of sequences: its first one, its size, and the first page of each step."""
        sequences, pages = _STEP_SIZES[self.cut]
        counts = [*map(self.shapes.pages_seen, self.all_lengths)]
        chunks = [(i, counts[i : i + sequences]) for i in range(0, self.B, sequences)]
        return [(i, len(each), range(0, max(each), pages)) for i, each in chunks]

    @cached_property
    def steps(self) -> list[Step]:
        whole = self.shapes
        if self.cut == "spmd":
            return [Step(whole, 0, 0)]
        return [
            Step(replace(whole, sequences=count, pages=min(pages.step, whole.pages)), first, page)
            for first, count, pages in self._chunks()
            for page in pages
        ]

    @property
    def flops(self) -> int:
        def pairs_up_to(length: int) -> int:
            """If every token of a sequence were a query."""
            growing = min(length, self.window or length)
            return growing * (growing + 1) // 2 + (length - growing) * self.window

        pairs = sum(pairs_up_to(x) - pairs_up_to(x - self.Sq) for x in self.all_lengths)
        return 4 * self.H * self.D * pairs

    @property
    def traffic_bytes(self) -> int:
        """Counts only the tokens of the KV pools that the queries see."""
        q, pool, *_ = self.signature.inputs
        token_bytes = 2 * pool.element.nbytes(self.Hkv * self.D)
        hidden = sum(map(self.shapes.first_seen, self.all_lengths))
        return q.nbytes + q.of("f32").nbytes + token_bytes * (sum(self.all_lengths) - hidden)

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/paged_attention", op=self)

    def working_bytes(self, baselines: bool) -> int:
        task = self.steps[0].shapes
        gathered = task.flat(task.tokens, self.D).nbytes
        head = self.shapes.tokens * (64 * self.D + 40 * task.group)
        return 2 * gathered + 3 * task.scores.nbytes + head + 40 * task.q.size

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        q, pool, _, table_type, _ = self.signature.inputs
        # Pages are drawn with repeats, as when sequences share a prefix.
        table = rng.integers(0, pool.shape[0], table_type.shape, np.int32)
        lengths = np.array(self.all_lengths, np.int32)
        if fill == "real":
            ranges = ((q, 0.5), (pool, 0.5), (pool, 1.0))
            return [*(uniform_values(x, rng, limit) for x, limit in ranges), table, lengths]
        keys = sign_keys(pool, rng)
        rows, capacity = (self.B, self.H, self.Sq), table.shape[1] * self.P
        sequence, head, query = np.indices(rows, sparse=True)
        last = lengths[sequence] - self.Sq + query
        tokens = target_keys(
            last - self.window + 1 if self.window else None, last, capacity, rows, rng
        )
        kv_head = head // (self.H // self.Hkv)
        chosen = [keys[table[sequence, t // self.P], t % self.P, kv_head] for t in tokens]
        queries = queries_aimed_at(chosen, self.scale, self.softcap).reshape(q.shape)
        return [queries, keys, small_integers(pool, rng, 3), table, lengths]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        (q, keys, values, table, lengths), shapes = inputs, self.shapes
        queries = q.reshape(shapes.q.shape)
        means, bound = np.empty(queries.shape), np.empty(queries.shape)
        for b, length in enumerate(lengths.tolist()):
            first = shapes.first_seen(length)
            entries, slots = np.divmod(np.arange(first, length), self.P)
            bias = shapes.bias(length, first, length)
            for h in range(self.Hkv):
                own = (pool[table[b, entries], slots, h] for pool in (keys, values))
                head = Head(next(own), next(own), self.scale, self.dtype, self.softcap)
                expected = head.attend(queries[b, h], bias)
                means[b, h], bound[b, h] = expected.values, expected.bound
        return [Expected(means.reshape(q.shape), bound.reshape(q.shape))]

    def baselines(self) -> list[Baseline]:
        return paged_baselines(self)


def _shortest_period(lengths: list[int]) -> tuple[int, ...]:
    count = len(lengths)
    divisors = (size for size in range(1, count + 1) if count % size == 0)
    return next(tuple(lengths[:n]) for n in divisors if lengths[:n] * (count // n) == lengths)
