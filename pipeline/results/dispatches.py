"""The kind of op that a dispatch is, by its name."""

import re

PACKING = "packing and copies"
# IREE starts a dispatch's name with its main op, as we do.
_KINDS = {
    PACKING: r"pack|transpose|encoding|memcpy|broadcast",
    "attention": r"attention|paged",
    "convolution": r"conv|depthwise",
    "pooling": r"pool",
    "matmul": r"matmul|mmt4d|matvec|vecmat|contract|quantised|grouped|uk_tile",
    "softmax": r"softmax",
    "norms and reductions": r"norm|reduc",
}
_OTHER = "elementwise and other"


def kind_of(dispatch: str) -> str:
    # What comes before is the user's name for the function.
    words = re.sub(r"^ukbench_|^.*?_dispatch_\d+_?", "", dispatch)
    found = [(x.start(), kind) for kind, y in _KINDS.items() if (x := re.search(y, words))]
    return min(found, default=(0, _OTHER))[1]
