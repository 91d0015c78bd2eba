"""Seeded random programs such as users bring, and their mutants, as MLIR.

A program is a chain of layers on one matrix. A mutant has one fault in one layer.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ukbench.core.tensors import TensorType

DROP, SHIFT, SKIP, NARROW, FLUSH = FAULTS = (
    "drop a tail",
    "shift an index",
    "skip a rescale",
    "narrow a sum",
    "flush fp8",
)
_BITS = {"f32": 32, "f16": 16, "bf16": 16}
_ALL, _ROW = "(i, j)", "(i)"


@dataclass(frozen=True)
class Value:
    name: str
    type: TensorType


@dataclass
class Function:
    """Writes ops. In a body, %a, %b and so on are the operands, and %r is what it yields."""

    arguments: list[Value] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def argument(self, dtype: str, *shape: int) -> Value:
        self.arguments.append(Value(f"%in{len(self.arguments)}", TensorType(shape, dtype)))
        return self.arguments[-1]

    def op(self, text: str, dtype: str, *shape: int) -> Value:
        value = Value(f"%v{len(self.lines)}", TensorType(shape, dtype))
        self.lines.append(f"{value.name} = {text} {value.type}")
        return value

    def zeros(self, dtype: str, *shape: int) -> Value:
        zero = f"%z{len(self.lines)}"
        self.lines.append(f"{zero} = arith.constant 0.0 : {dtype}")
        room = self.op("tensor.empty() :", dtype, *shape)
        return self.op(f"linalg.fill ins({zero} : {dtype}) {_outs(room)} ->", dtype, *shape)

    def generic(
        self, body: str, operands: Sequence[tuple[Value, str]], out: Value, place: str, loops: str
    ) -> Value:
        maps = [f"affine_map<({loops}) -> {x}>" for x in (*(y for _, y in operands), place)]
        kinds = ['"parallel"' if x in place else '"reduction"' for x in loops.split(", ")]
        names = [f"%{x}: {y.type.dtype}" for x, (y, _) in zip("abc", operands, strict=False)]
        text = (
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
            f"iterator_types = [{', '.join(kinds)}]}} {_ins(*(x for x, _ in operands))} "
            f"{_outs(out)} {{\n^bb0({', '.join([*names, f'%acc: {out.type.dtype}'])}):\n"
            f"{body.replace('; ', chr(10))}\nlinalg.yield %r : {out.type.dtype}\n}} ->"
        )
        return self.op(text, out.type.dtype, *out.type.shape)

    def mapped(self, body: str, x: Value, *others: Value, dtype: str | None = None) -> Value:
        """`T` in the body stands for the type of `x`."""
        out = self.op("tensor.empty() :", dtype or x.type.dtype, *x.type.shape)
        operands = [(y, _ALL if len(y.type.shape) == 2 else _ROW) for y in (x, *others)]
        return self.generic(body.replace("T", x.type.dtype), operands, out, _ALL, "i, j")

    def cast(self, x: Value, dtype: str) -> Value:
        if x.type.dtype == dtype:
            return x
        if _BITS[x.type.dtype] == _BITS[dtype]:
            return self.cast(self.cast(x, "f32"), dtype)
        name = "extf" if _BITS[dtype] > _BITS[x.type.dtype] else "truncf"
        return self.op(f"arith.{name} {x.name} : {x.type} to", dtype, *x.type.shape)

    def scaled(self, x: Value, factor: float) -> Value:
        return self.mapped(f"%k = arith.constant {factor:e} : T; %r = arith.mulf %a, %k : T", x)

    def part(self, x: Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
        place = f"{list(starts)} {list(sizes)} {[1] * len(sizes)}"
        return self.op(f"tensor.extract_slice {x.name}{place} : {x.type} to", x.type.dtype, *sizes)

    def row_sums(self, x: Value, fault: str | None) -> Value:
        rows, columns = x.type.shape
        terms = self.part(x, (0, 0), (rows, columns - (fault == DROP)))
        dtype = "bf16" if fault == NARROW else "f32"
        body = f"%r = arith.addf %a, %acc : {dtype}"
        operands = [(self.cast(terms, dtype), _ALL)]
        sums = self.generic(body, operands, self.zeros(dtype, rows), _ROW, "i, j")
        return self.cast(sums, x.type.dtype)


def _ins(*values: Value) -> str:
    names, types = (x.name for x in values), (str(x.type) for x in values)
    return f"ins({', '.join(names)} : {', '.join(types)})" if values else ""


def _outs(value: Value) -> str:
    return f"outs({value.name} : {value.type})"


def matmul(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    (rows, depth), dtype, columns = x.type.shape, x.type.dtype, rng.choice((24, 32, 72, 200))
    sums = "f16" if dtype == "f16" and rng.random() < 0.3 else "f32"
    weights, used = f.argument(dtype, depth + 1, columns), depth - (fault == DROP)
    a = f.part(x, (0, 0), (rows, used))
    b = f.part(weights, (int(fault == SHIFT), 0), (used, columns))
    if fault == NARROW:
        a, b, sums = f.cast(a, "bf16"), f.cast(b, "bf16"), "bf16"
    start = f.zeros(sums, rows, columns)
    c = f.op(f"linalg.matmul {_ins(a, b)} {_outs(start)} ->", sums, rows, columns)
    return f.cast(c if fault == SKIP else f.scaled(c, depth**-0.5), dtype)


def convolution(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    (rows, depth), dtype, taps = x.type.shape, x.type.dtype, 3 - (fault == DROP)
    weights = f.part(f.argument(dtype, 3, depth, 32), (0, 0, 0), (taps, depth, 32))
    signal = f.part(x, (int(fault == SHIFT), 0), (rows - 4 + taps, depth))
    operands = [(f.cast(signal, "f32"), "(i + t, k)"), (f.cast(weights, "f32"), "(t, k, j)")]
    body = "%p = arith.mulf %a, %b : f32; %r = arith.addf %acc, %p : f32"
    y = f.generic(body, operands, f.zeros("f32", rows - 3, 32), _ALL, "i, j, t, k")
    return f.cast(y if fault == SKIP else f.scaled(y, (3 * depth) ** -0.5), dtype)


_ONE = "%one = arith.constant 1.0 : T; "
_ACTIVATIONS = (
    "%r = math.tanh %a : T",
    "%r = math.sin %a : T",
    "%r = math.atan %a : T",
    "%z = arith.constant 0.0 : T; %c = arith.cmpf ugt, %a, %z : T; "
    "%r = arith.select %c, %a, %z : T",
    _ONE + "%e = math.erf %a : T; %s = arith.addf %e, %one : T; %r = arith.mulf %a, %s : T",
    _ONE + "%n = arith.negf %a : T; %e = math.exp %n : T; %s = arith.addf %e, %one : T; "
    "%r = arith.divf %a, %s : T",
    "%e = math.exp %a : T; %r = math.log1p %e : T",
)


def activation(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    return f.mapped(rng.choice(_ACTIVATIONS), x if fault == SKIP else f.scaled(x, 0.7071))


def normalisation(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    share = f"%n = arith.constant {x.type.shape[1]}.0 : T; %m = arith.divf %b, %n : T; "
    centred = f.mapped(share + "%r = arith.subf %a, %m : T", x, f.row_sums(x, None))
    squares = f.row_sums(f.mapped("%r = arith.mulf %a, %a : T", centred), fault)
    body = (
        "%e = arith.constant 1.0e-3 : T; %v = arith.addf %m, %e : T; %s = math.rsqrt %v : T; "
        "%r = arith.mulf %a, %s : T"
    )
    return f.mapped(share + body, centred, squares)


def softmax(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    weights = f.mapped("%r = math.exp %a : T", f.scaled(x, 0.5))
    shares = f.mapped("%r = arith.divf %a, %b : T", weights, f.row_sums(weights, fault))
    return f.scaled(shares, x.type.shape[1] / 2)


def attention(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    (rows, _), dtype, keys = x.type.shape, x.type.dtype, rng.choice((32, 64))
    query, (key, value) = (
        f.part(x, (0, 0), (rows, 16)),
        (f.argument(dtype, keys, n) for n in (16, 32)),
    )
    limit = keys - rows + (fault == SHIFT) - (fault == DROP)
    body = (
        f"%i = linalg.index 0 : index; %j = linalg.index 1 : index; %n = arith.constant {limit} : "
        "index; %e = arith.addi %i, %n : index; %c = arith.cmpi sle, %j, %e : index; %z = "
        f"arith.constant 0.0 : {dtype}; %m = arith.constant -1.0e4 : {dtype}; "
        f"%r = arith.select %c, %z, %m : {dtype}"
    )
    mask = f.generic(body, [], f.op("tensor.empty() :", dtype, rows, keys), _ALL, "i, j")
    room, scale = f.op("tensor.empty() :", dtype, rows, 32), f"%s{len(f.lines)}"
    f.lines.append(f"{scale} = arith.constant {1.0 if fault == SKIP else 0.25} : {dtype}")
    places = ("(m, d)", "(s, d)", "(s, n)", "()", "(m, s)", "(m, n)")
    maps = ", ".join(f"affine_map<(m, d, s, n) -> {each}>" for each in places)
    text = (
        f"iree_linalg_ext.attention <indexing_maps = [{maps}]> ins({query.name}, {key.name}, "
        f"{value.name}, {scale}, {mask.name} : {query.type}, {key.type}, {value.type}, {dtype}, "
        f"{mask.type}) {_outs(room)} {{\n^bb0(%x: f32):\niree_linalg_ext.yield %x : f32\n}} ->"
    )
    return f.scaled(f.op(text, dtype, rows, 32), 3)


def requantisation(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    body = (
        "%w = math.roundeven %a : T; %lo = arith.constant -127.0 : T; "
        "%hi = arith.constant 127.0 : T; %l = arith.maximumf %w, %lo : T; "
        "%h = arith.minimumf %l, %hi : T; %r = arith.fptosi %h : T to i8"
    )
    codes = f.mapped(body, f.scaled(f.cast(x, "f32"), 30), dtype="i8")
    real = f.mapped("%r = arith.sitofp %a : i8 to f32", codes, dtype="f32")
    return f.cast(real if fault == SKIP else f.scaled(real, 1 / 30), x.type.dtype)


def fp8(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    """About a fifth of the values are subnormal.

    IREE 3.14 gives 0 for one that rounds up to the least normal value, so those are raised first.
    """
    body = (
        "%m = math.absf %a : T; %lo = arith.constant 0.0142 : T; "
        "%hi = arith.constant 0.015625 : T; "
        "%up = arith.cmpf ogt, %m, %lo : T; %big = arith.maximumf %m, %hi : T; "
        "%n = arith.select %up, %big, %m : T; %x = math.copysign %n, %a : T; "
        "%q = arith.truncf %x : T to f8E4M3FN; %w = arith.extf %q : f8E4M3FN to T; "
        f"%least = arith.constant {0.015625 * (fault == FLUSH)} : T; %s = math.absf %w : T; "
        "%c = arith.cmpf olt, %s, %least : T; %z = arith.constant 0.0 : T; "
        "%r = arith.select %c, %z, %w : T"
    )
    return f.cast(f.scaled(f.mapped(body, f.scaled(f.cast(x, "f32"), 1 / 16)), 16), x.type.dtype)


def lookup(f: Function, x: Value, rng: random.Random, fault: str | None) -> Value:
    (rows, columns), count = x.type.shape, rng.choice((2, 5, 50))
    table, picks = f.argument(x.type.dtype, count, columns), f.argument("i64", rows)
    body = "%p = arith.index_cast %b : i64 to index; %j = linalg.index 1 : index; "
    if fault == SHIFT:
        body += f"%n = arith.constant {count - 2} : index; %i = arith.minsi %p, %n : index; "
    place = "%i" if fault == SHIFT else "%p"
    body += f"%t = tensor.extract {table.name}[{place}, %j] : {table.type}; "
    return f.mapped(body + "%r = arith.addf %a, %t : T", x, picks)


Layer = Callable[[Function, Value, random.Random, str | None], Value]
LAYERS: dict[Layer, tuple[str, ...]] = {
    matmul: (DROP, SHIFT, SKIP, NARROW),
    convolution: (DROP, SHIFT, SKIP),
    activation: (SKIP,),
    normalisation: (DROP, NARROW),
    softmax: (DROP, NARROW),
    attention: (DROP, SHIFT, SKIP),
    requantisation: (SKIP,),
    fp8: (FLUSH,),
    lookup: (SHIFT,),
}


@dataclass(frozen=True)
class RandomProgram:
    seed: int
    dtype: str
    layers: tuple[Layer, ...]

    def __str__(self) -> str:
        return f"{self.seed} ({self.dtype}: {', '.join(x.__name__ for x in self.layers)})"

    def faults(self, count: int) -> list[tuple[int, str]]:
        """Some of its mutants, each as a layer's position and a fault."""
        every = [(index, x) for index, layer in enumerate(self.layers) for x in LAYERS[layer]]
        return random.Random(self.seed).sample(every, min(count, len(every)))

    def function(
        self, name: str, mutant: tuple[int, str] | None = None
    ) -> tuple[str, list[TensorType], TensorType]:
        """Its text, the types of its inputs, and that of its result."""
        f, rng = Function(), random.Random(self.seed)
        x = f.argument(self.dtype, rng.choice((24, 28, 32)), rng.choice((32, 72, 520)))
        for index, layer in enumerate(self.layers):
            x = layer(f, x, rng, mutant[1] if mutant and mutant[0] == index else None)
        arguments = ", ".join(f"{each.name}: {each.type}" for each in f.arguments)
        body = "\n".join([*f.lines, f"return {x.name} : {x.type}"])
        text = f"func.func @{name}({arguments}) -> {x.type} {{\n{body}\n}}\n"
        return text, [each.type for each in f.arguments], x.type


def random_program(seed: int, deepest: int = 6) -> RandomProgram:
    rng = random.Random(f"program {seed}")
    weights = [3 if layer is matmul else 1 for layer in LAYERS]
    layers = rng.choices([*LAYERS], weights, k=rng.randint(1, deepest))
    return RandomProgram(seed, rng.choice(("f32", "f32", "f16", "bf16")), tuple(layers))
