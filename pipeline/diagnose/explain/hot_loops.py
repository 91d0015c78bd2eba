"""Finds a binary's hot loops: by where samples fell, or else by what the code holds."""

import struct
from collections import Counter
from collections.abc import Sequence

from ...results.rows import DispatchTime
from .disassembly import Library, libraries_in
from .evidence import Loop
from .mix import Core, measure_loop

# As sampler.c writes it: an address, and the aligned bytes of code round it.
SAMPLE, _CODE_BYTES, _PAGE_BYTES = struct.Struct("<Q16s"), 16, 4096
_FEWEST_SAMPLES = 20
_MOST_LOOPS = 200


def read_loops(
    module: bytes, samples: bytes, dispatches: Sequence[DispatchTime], core: Core
) -> tuple[list[Loop], int]:
    """Also returns the number of samples that the shares rest on, or 0 if there are too few."""
    libraries = libraries_in(module)
    seen = Counter(SAMPLE.iter_unpack(samples[: len(samples) - len(samples) % SAMPLE.size]))
    hits = {each: _without_loading(each, _hits(each, seen), dispatches) for each in libraries}
    total = sum(each.total() for each in hits.values())
    if total < _FEWEST_SAMPLES:
        bodies = (body for each in libraries for body in each.loops if body.is_innermost)
        loops = [measure_loop(body, core, None) for body in bodies]
        loops.sort(key=lambda x: (-x.products, -x.has_arithmetic, -x.vector_bits, x.instructions))
        return loops[:1], 0
    counts = {
        body: sum(own[each.ip] for each in body.instructions)
        for library, own in hits.items()
        for body in (library.loops if own else ())
    }
    hottest = (x for x in Counter(counts).most_common(_MOST_LOOPS) if x[1])
    return [measure_loop(body, core, count / total) for body, count in hottest], total


def _hits(library: Library, seen: Counter[tuple[int, bytes]]) -> Counter[int]:
    """By address in the library. It was loaded at the page that the most samples agree on."""
    found: dict[int, Counter[int]] = {}
    for (address, code), count in seen.items():
        first = (address - address % _CODE_BYTES - library.start) % _PAGE_BYTES
        for offset in range(first, len(library.code), _PAGE_BYTES):
            if library.code[offset : offset + _CODE_BYTES] == code:
                own = library.start + offset + address % _CODE_BYTES
                found.setdefault(address - own, Counter())[own] += count
    return max(found.values(), key=Counter.total, default=Counter())


def _without_loading(
    library: Library, hits: Counter[int], dispatches: Sequence[DispatchTime]
) -> Counter[int]:
    """Weights are packed when the module loads, which is no part of a call."""

    def is_of_loading(name: str) -> bool:
        is_timed = any(name in each.name for each in dispatches)
        return not is_timed and ("initializer" in name or name.startswith("ukbench_pack"))

    return Counter({x: y for x, y in hits.items() if not is_of_loading(library.name_at(x))})
