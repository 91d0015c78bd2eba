"""Contractions as real files spell them, through `custom` and against NumPy."""

import random
from pathlib import Path

import numpy as np
import pytest

from support import check, full
from ukbench.core.tensors import TensorType

SUMS = {"f32": "f32", "bf16": "f32", "f16": "f32", "i8": "i32", "i32": "i32"}
LOOPS = "bMNKmnk"


class Function:
    """Gathers several contractions, so that one compile checks them all."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.arguments, self.results = [], [], []

    def emit(self, text):
        self.lines.append(f"  %v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def tensor(self, type_, is_constant=False):
        values = self.numbers.integers(-3, 4, type_.shape)
        if is_constant:
            digits = values.astype(type_.numpy).tobytes().hex()
            return self.emit(f'arith.constant dense<"0x{digits}"> : {type_}'), values
        self.arguments.append((type_, values))
        return f"%arg{len(self.arguments) - 1}", values

    def generic(self, operands, indices, body):
        loops = [x for x in LOOPS if x in "".join(indices)]
        kinds = ", ".join('"parallel"' if x in indices[-1] else '"reduction"' for x in loops)
        elements = ", ".join(f"%e{i}: {type_.dtype}" for i, (_, type_) in enumerate(operands))
        head = f"linalg.generic {{indexing_maps = {maps(indices)}, iterator_types = [{kinds}]}}"
        region = f"{{ ^bb0({elements}): {body} }}"
        return self.emit(f"{head} {ins_and_outs(operands)} {region} -> {operands[-1][1]}")

    def operand(self, indices, sizes, dtype, widens, is_constant):
        stored = self.rng.choice([indices, indices, indices[:-2] + indices[:-3:-1], indices[-2:]])
        type_ = TensorType(tuple(sizes[x] for x in stored), dtype)
        name, values = self.tensor(type_, is_constant)
        wanted = TensorType(tuple(sizes[x] for x in indices), dtype)
        if stored != indices:
            operands = [(name, type_), (self.emit(f"tensor.empty() : {wanted}"), wanted)]
            if len(stored) == len(indices) and self.rng.random() < 0.5:
                order = [stored.index(x) for x in indices]
                name = self.emit(f"linalg.transpose {ins_and_outs(operands)} permutation = {order}")
            else:
                name = self.generic(operands, [stored, indices], f"linalg.yield %e0 : {dtype}")
        if widens:
            wide = wanted.of(SUMS[dtype])
            if self.rng.random() < 0.5:
                name = self.emit(f"{extension(dtype)} {name} : {wanted} to {wide}")
            else:
                body = f"%w = {extension(dtype)} %e0 : {dtype} to {wide.dtype}"
                body += f" linalg.yield %w : {wide.dtype}"
                operands = [(name, wanted), (self.emit(f"tensor.empty() : {wide}"), wide)]
                name = self.generic(operands, [indices] * 2, body)
            wanted = wide
        return (name, wanted), stored, values

    def contraction(self, dtype):
        rng, total = self.rng, SUMS[dtype]
        sizes = {"b": rng.randint(2, 3), "m": rng.choice([2, 7, 33, 50])}
        sizes |= {"n": rng.randint(2, 70), "k": rng.randint(2, 90)}
        batch, style = (
            rng.choice(["", "", "b"]),
            rng.choice(["named", "maps", "contract", "generic"]),
        )
        pairs = ("mk", "kn", "mn")
        indices = [batch + (x if style == "named" else rng.choice([x, x[::-1]])) for x in pairs]
        indices[2] = f"{batch}mn" if style == "maps" else indices[2]
        widens = dtype != total and rng.random() < 0.5
        a, a_indices, a_values = self.operand(indices[0], sizes, dtype, widens, False)
        b, b_indices, b_values = self.operand(indices[1], sizes, dtype, widens, rng.random() < 0.4)
        result = TensorType(tuple(sizes[x] for x in indices[2]), total)
        zeros = f"arith.constant dense<{'0' if total == 'i32' else '0.0'}> : {result}"
        start, initial = self.tensor(result) if rng.random() < 0.5 else (self.emit(zeros), 0)
        operands, named = [a, b, (start, result)], f"linalg.{'batch_' * len(batch)}matmul"
        if style == "generic":
            name = self.generic(operands, indices, multiply_add(a[1].dtype, total))
        else:
            head = "linalg.contract" if style == "contract" else named
            head += f" indexing_maps = {maps(indices)}" * (style != "named")
            name = self.emit(f"{head} {ins_and_outs(operands)} -> {result}")
        ones = np.ones(result.shape, int)
        spec = f"{a_indices},{b_indices},{indices[2]}->{indices[2]}"
        sums = np.einsum(spec, a_values, b_values, ones) + initial
        self.results.append(self.tail(name, result, sums, indices[2]))

    def blocked_contraction(self, dtype):
        """Capitals count blocks, and each operand has its dimensions in any order."""
        sizes = {
            x: self.rng.randint(2, 3) if x in "bMNK" else self.rng.randint(25, 28) for x in LOOPS
        }
        indices = ["".join(self.rng.sample(x, len(x))) for x in ("bMmKk", "bKkNn", "bMmNn")]
        dtypes = (dtype, dtype, SUMS[dtype])
        types = [
            TensorType(tuple(map(sizes.get, x)), y) for x, y in zip(indices, dtypes, strict=True)
        ]
        names, (a, b, c) = zip(*map(self.tensor, types), strict=True)
        name = self.generic([*zip(names, types, strict=True)], indices, multiply_add(*dtypes[1:]))
        sums = np.einsum("{},{}->{}".format(*indices), a, b) + c
        self.results.append(self.tail(name, types[2], sums, indices[2]))

    def tail(self, name, type_, values, indices):
        """Some of a bias, a shift and a narrowing, mostly in the order that a kernel has."""
        is_integer = type_.dtype == "i32"
        steps = [
            x
            for x in (self.bias, self.shift if is_integer else self.bias)
            if self.rng.random() < 0.6
        ]
        for step in steps[:: self.rng.choice([1, 1, 1, -1])]:
            name, values = step(name, type_, values, indices)
        if self.rng.random() < 0.5:
            return name, type_, values
        narrow = type_.of("i8" if is_integer else self.rng.choice(["bf16", "f16"]))
        op = "arith.trunci" if is_integer else "arith.truncf"
        if self.rng.random() < 0.5:
            name = self.emit(f"{op} {name} : {type_} to {narrow}")
        else:
            body = f"%r = {op} %e0 : {type_.dtype} to {narrow.dtype}"
            name = self.elementwise([(name, type_)], [indices], narrow, body)
        return name, narrow, values.astype(narrow.numpy).astype(int)

    def elementwise(self, operands, indices, result, body):
        """The first operand is indexed as the result is."""
        operands = [*operands, (self.emit(f"tensor.empty() : {result}"), result)]
        return self.generic(
            operands, [*indices, indices[0]], f"{body} linalg.yield %r : {result.dtype}"
        )

    def bias(self, name, type_, values, indices):
        own = "".join(self.rng.sample(indices, self.rng.randint(1, len(indices))))
        shape = tuple(type_.shape[indices.index(x)] for x in own)
        bias_type = TensorType(shape, type_.dtype)
        bias, added = self.tensor(bias_type, is_constant=len(own) == 1)
        op = "arith.addi" if type_.dtype == "i32" else "arith.addf"
        if self.rng.random() < 0.5:
            body = f"%r = {op} %e1, %e0 : {type_.dtype}"
            name = self.elementwise([(name, type_), (bias, bias_type)], [indices, own], type_, body)
        else:
            empty = (self.emit(f"tensor.empty() : {type_}"), type_)
            copy = f"linalg.yield %e0 : {type_.dtype}"
            spread = self.generic([(bias, bias_type), empty], [own, indices], copy)
            operands = ins_and_outs([(name, type_), (spread, type_), empty])
            add = f"linalg.elementwise <add> {operands} -> {type_}"
            name = self.emit(self.rng.choice([add, f"{op} {spread}, {name} : {type_}"]))
        return name, values + np.einsum(f"{own},{indices}->{indices}", added, np.ones_like(values))

    def shift(self, name, type_, values, indices):
        bits = self.rng.randint(1, 3)
        body = f"%bits = arith.constant {bits} : i32 %r = arith.shrsi %e0, %bits : i32"
        return self.elementwise([(name, type_)], [indices], type_, body), values >> bits

    def save(self):
        """Returns the case."""
        arguments = ", ".join(f"%arg{i}: {type_}" for i, (type_, _) in enumerate(self.arguments))
        names, types = (", ".join(str(each[i]) for each in self.results) for i in (0, 1))
        lines = [f"func.func @f({arguments}) -> ({types}) {{", *self.lines]
        Path("f.mlir").write_text("\n".join([*lines, f"return {names} : {types} }}"]))
        words = []
        for kind, entries in (("inputs", self.arguments), ("expected", self.results)):
            for index, entry in enumerate(entries):
                np.save(f"{kind}{index}.npy", entry[-1])
            words.append(f"{kind}=[{','.join(f'{kind}{i}.npy' for i in range(len(entries)))}]")
        return f"f.mlir tolerance=0 {' '.join(words)}"


def extension(dtype):
    return "arith.extsi" if dtype == "i8" else "arith.extf"


def multiply_add(dtype, total):
    kind, factors, text = "i" if total == "i32" else "f", "%e0, %e1", ""
    if dtype != total:
        text = " ".join(f"%w{i} = {extension(dtype)} %e{i} : {dtype} to {total}" for i in (0, 1))
        factors = "%w1, %w0"
    text += f" %p = arith.mul{kind} {factors} : {total} %s = arith.add{kind} %p, %e2 : {total}"
    return f"{text} linalg.yield %s : {total}"


def maps(indices):
    loops = ", ".join(x for x in LOOPS if x in "".join(indices))
    return f"[{', '.join(f'affine_map<({loops}) -> ({comma_separated(x)})>' for x in indices)}]"


def comma_separated(letters):
    return ", ".join(letters)


def ins_and_outs(operands):
    *ins, (out, out_type) = operands
    names, types = (", ".join(str(each[i]) for each in ins) for i in (0, 1))
    return f"ins({names} : {types}) outs({out} : {out_type})"


@pytest.mark.parametrize("seed", [*range(2), *map(full, range(2, 40))])
@pytest.mark.sampled
def test_custom_takes_them_all_and_is_exact(seed):
    function = Function(seed)
    for dtype in function.rng.sample([*SUMS] * 2, 9):
        function.contraction(dtype)
    function.blocked_contraction([*SUMS][seed % len(SUMS)])
    row = check(function.save(), ukernels="custom", check_runs=2)["custom"]
    assert (row.status, row.rewrite.taken) == ("ok", 10), row.message


def test_a_transpose_and_an_extension_in_front_cost_no_dispatch():
    Path("f.mlir").write_text("""
      !narrow = tensor<40x40xbf16>
      !wide = tensor<40x40xf32>
      func.func @f(%a: !narrow, %b: !narrow, %c: !wide) -> !wide {
        %empty = tensor.empty() : !narrow
        %turned = linalg.transpose ins(%b : !narrow) outs(%empty : !narrow) permutation = [1, 0]
        %left = arith.extf %a : !narrow to !wide
        %right = arith.extf %turned : !narrow to !wide
        %sums = linalg.matmul ins(%left, %right : !wide, !wide) outs(%c : !wide) -> !wide
        return %sums : !wide
      }""")
    row = check("f.mlir", ukernels="custom")["custom"]
    assert (row.status, row.build.dispatches, "_bf16_" in row.ukernels_used[0]) == ("ok", 1, True)
