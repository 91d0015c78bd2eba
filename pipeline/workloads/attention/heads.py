"""The parameters that every op with attention in it shares."""

from ...core.dtypes import DTYPE_ALIASES
from ...core.errors import UsageError
from ...core.parameters import Parameter, choice, integer

# Far above the heads of real models, which have up to a few hundred elements.
MAX_HEAD_SIZE = 4096

HEAD_PARAMETERS = (
    Parameter("B", integer(), ("batch",)),
    Parameter("H", integer(), ("heads", "num_heads", "Hq")),
    Parameter("Hkv", integer(), ("kv_heads", "kv_head_num")),
    Parameter("D", integer(1, MAX_HEAD_SIZE), ("head_dim",)),
)
PAGE_SIZE = Parameter("P", integer(), ("page_size", "block_size"))

float_dtype = choice("dtype", ("f32", "bf16", "f16"), DTYPE_ALIASES)


def require_groups(heads: int, kv_heads: int) -> None:
    if heads % kv_heads:
        raise UsageError(
            f"H={heads} is not a multiple of Hkv={kv_heads}: each KV head serves the same number "
            "of query heads"
        )
