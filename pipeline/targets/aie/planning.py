"""Turns a case into the matmuls that an NPU would run, or says which nearby shapes it could."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.dtypes import ELEMENT_TYPES
from ...core.errors import RowError, UsageError
from ...core.parameters import Values, format_values
from ...core.sizes import round_up
from ...core.variants import Role
from ...workloads import Workload
from ...workloads.attention import Attention
from ...workloads.bgemm import Bgemm
from ...workloads.matmul import Matmul
from .devices import L1_BYTES, Device
from .options import FOUR_LEVEL, Options
from .tiling import RefusedError, RefusedShapeError, Tiling, choose_tiling
from .ukernels import Ukernel, has_ukernels, require_kinds, ukernels_for

_QUERY_SLICES = (512, 256, 128, 64, 32)
# A nearby size is a multiple of one of these.
_GRAINS = (4, 8, 16, 32, 64, 128, 256, 512)
_COARSE_GRAINS = (64, 256)
_MAX_TRIES = 1000


@dataclass(frozen=True)
class Product:
    """A compiled matmul, launched once or more."""

    name: str
    tiling: Tiling
    ukernels: list[Ukernel]
    launches: int = 1
    # How many launches in a row are slices of A that meet the same B.
    b_reuse: int = 1


@dataclass(frozen=True)
class Softmax:
    elements: int
    element_bytes: int
    # For one row on a core, the least that the compiler takes.
    l1_bytes: int


@dataclass(frozen=True)
class ArrayPlan:
    products: tuple[Product, ...]
    softmax: Softmax | None = None


@dataclass(frozen=True)
class Planner:
    device: Device
    options: Options
    role: Role

    def require_options(self) -> None:
        """Raises an `unsupported` RowError for options that no case could be built with."""
        options = self.options
        is_inline = options.outline == "none" and not options.calls_matmul_ukernel(self.role)
        if options.call_replication != 1 and is_inline:
            raise RowError("unsupported", "with outline=none there is no call to replicate")
        if self.role == "builtin" and not has_ukernels(self.device, options):
            raise RowError(
                "unsupported",
                f"{self.device.name} has no ukernels for {options.ukernel_compiler}, only for "
                f"{self.device.ukernel_compiler}",
            )

    def plan(self, workload: Workload) -> ArrayPlan:
        """Raises an `unsupported` RowError for what the compiler would refuse."""
        self.require_options()
        try:
            return self._plan(workload)
        except RefusedShapeError as error:
            shapes = " or ".join(_offered(workload, x) for x in self.nearest_shapes(workload))
            nearest = f". The nearest that work: {shapes}" if shapes else ""
            raise RowError("unsupported", f"{error}{nearest}") from None
        except RefusedError as error:
            raise RowError("unsupported", str(error)) from None

    def fitted(self, workload: Workload) -> Workload | None:
        try:
            self.require_options()
            self._plan(workload)
        except RefusedShapeError:
            shapes = self.nearest_shapes(workload)
            return workload.create({**workload.params, **shapes[0]}) if shapes else None
        except (RefusedError, RowError):
            return None
        return workload

    def core_peak_gflops(self, workload: Workload | None) -> float | None:
        """Only for a module that runs on one core."""
        macs = self.device.peak_macs.get(workload.compute_type or "") if workload else None
        is_alone = self.options.rows == self.options.cols == 1
        return 2 * macs * self.options.clock_ghz if macs and is_alone else None

    def nearest_shapes(self, workload: Workload) -> list[Values]:
        """The nearest that the case can be padded to, and the nearest that lies within it."""
        names = _OPS[workload.name][1]
        sizes = [workload.params[name] for name in names]

        def nearest(is_allowed: Callable[[int, int], bool], grains: Sequence[int]) -> list[Values]:
            sides = ([x for x in _sizes_near(y, grains) if is_allowed(x, y)] for y in sizes)
            shapes = sorted(
                itertools.product(*sides),
                key=lambda shape: sum(
                    abs(math.log(x / y)) for x, y in zip(shape, sizes, strict=True)
                ),
            )
            named = (dict(zip(names, shape, strict=True)) for shape in shapes[:_MAX_TRIES])
            return list(itertools.islice((x for x in named if self._takes(workload, x)), 1))

        def among(is_allowed: Callable[[int, int], bool]) -> list[Values]:
            """Where few tiles have a ukernel, the tries run out before they reach one."""
            return nearest(is_allowed, _GRAINS) or nearest(is_allowed, _COARSE_GRAINS)

        return among(operator.ge) + among(operator.le) or among(lambda *_: True)

    def _takes(self, workload: Workload, sizes: Values) -> bool:
        with contextlib.suppress(RefusedError, UsageError):
            return bool(self._plan(workload.create({**workload.params, **sizes})))
        return False

    def _plan(self, workload: Workload) -> ArrayPlan:
        return _OPS[workload.name][0](self, workload)

    def product(self, name: str, op: Matmul) -> Product:
        is_generated = self.role == "off"
        if not is_generated:
            require_kinds(op, self.device, self.options)
        tiling = choose_tiling(op, self.device, self.options, self.role)
        ukernels = [] if is_generated else ukernels_for(tiling, self.device, self.options)
        return Product(name, tiling, ukernels)


def _sizes_near(size: int, grains: Sequence[int]) -> list[int]:
    multiples = {x for grain in grains for x in (round_up(size, grain), size // grain * grain)}
    powers = (1 << x for x in range(grains[-1].bit_length(), size.bit_length()))
    return sorted({size, *grains, *multiples, *powers} - {0})


def _offered(workload: Workload, sizes: Values) -> str:
    """The compiler does not pad, so the caller would, with zeros."""
    if any(size < workload.params[name] for name, size in sizes.items()):
        return format_values(sizes)
    added = workload.create({**workload.params, **sizes}).flops / workload.flops - 1
    percent = f"{added:,.0%}" if added >= 1 else f"{100 * added:.3g}%"
    return f"{format_values(sizes)} (padding to it adds {percent} of work)"


def caveats(workload: Workload | None, options: Options) -> list[str]:
    """What upstream's own tests say of a case that the plan allows."""
    if not isinstance(workload, Matmul):
        return []
    texts = {
        "iree-amd-aie has given intermittent wrong results for a batch in this pipeline": (
            options.pipeline == FOUR_LEVEL and workload.B > 1
        ),
        "a bias may not compile: iree-amd-aie tests one only with its air lowering, or on one "
        "core with reprogrammed DMAs": workload.bias != "none",
    }
    return [text for text, holds in texts.items() if holds]


def _plan_matmul(planner: Planner, op: Matmul) -> ArrayPlan:
    return ArrayPlan((planner.product("matmul", op),))


def _plan_bgemm(planner: Planner, op: Bgemm) -> ArrayPlan:
    task = Matmul.create({"B": op.L, "M": op.T, "N": op.T, "K": op.T})
    return ArrayPlan((replace(planner.product("task", task), launches=op.tasks),))


def _plan_attention(planner: Planner, op: Attention) -> ArrayPlan:
    """The query heads of a KV head are rows of one matmul. K comes transposed."""
    if op.window or op.softcap:
        raise RefusedError("the array's softmax has no sliding window and no soft cap")
    element_bytes = 4 + ELEMENT_TYPES[op.dtype].nbytes(1)
    softmax = Softmax(op.B * op.H * op.Sq * op.Sk, element_bytes, 2 * op.Sk * element_bytes)
    if softmax.l1_bytes + planner.options.stack_bytes("off") > L1_BYTES:
        longest = (L1_BYTES - planner.options.stack_bytes("off")) // (2 * element_bytes)
        raise RefusedShapeError(
            f"a core's L1 holds a softmax row of up to {longest}, not Sk={op.Sk}"
        )
    shared = {"B": op.B * op.Hkv, "M": op.H // op.Hkv * op.Sq, "dtype": op.dtype}
    scores = Matmul.create({**shared, "N": op.Sk, "K": op.D})
    out = op.dtype if planner.device.shuffles_and_narrows else "f32"
    values = Matmul.create({**shared, "N": op.D, "K": op.Sk, "out": out})
    products = (_cut_to_fit(planner, "scores", scores), _cut_to_fit(planner, "values", values))
    return ArrayPlan(products, softmax)


def _cut_to_fit(planner: Planner, name: str, op: Matmul) -> Product:
    """Each matmul of attention is a module of its own, so its caller is free to slice the queries
    or use fewer columns until there is a ukernel for the tile. Ukernels get one head at a time."""
    options, batch = planner.options, 1 if planner.role == "builtin" else op.B
    if options.enables("matmul"):
        options = replace(options, ukernel_set="matmul")
    slices = [op.M, *(rows for rows in _QUERY_SLICES if rows < op.M and op.M % rows == 0)]
    refusals = []
    for cols, rows in itertools.product(_halvings(options.cols), slices):
        narrowed = replace(planner, options=replace(options, cols=cols))
        try:
            product = narrowed.product(name, replace(op, B=batch, M=rows))
        except RefusedShapeError as error:
            refusals.append(error)
        else:
            return replace(product, launches=op.B // batch * op.M // rows, b_reuse=op.M // rows)
    raise RefusedShapeError(f"in the matmul for the {name}, {refusals[0]}")


def _halvings(count: int) -> Iterator[int]:
    return (count >> shift for shift in range(count.bit_length()))


# How each op is planned, and the sizes that a user can pad.
_OPS: Mapping[str, tuple[Callable[[Planner, Any], ArrayPlan], Sequence[str]]] = {
    Matmul.name: (_plan_matmul, "MNK"),
    Bgemm.name: (_plan_bgemm, "T"),
    Attention.name: (_plan_attention, ("Sq", "Sk", "D")),
}
PLANNED_OPS = tuple(_OPS)
