"""The parameters that every op with attention in it shares."""

from ...core.dtypes import DTYPE_ALIASES
from ...core.errors import UsageError
from ...core.parameters import Parameter, choice, integer, number

# Far above the heads of real models, which have up to a few hundred elements.
MAX_HEAD_SIZE = 4096
# Real models cap at 30 or 50. A cap far above this would change no score that f32 can check.
_soft_cap_size = number(0.01, 1000)
_OFF = ("0", "0.0", "none", "null", "false")


def _window(given: object) -> int:
    return 0 if str(given).lower() in _OFF else integer()(given)


def _soft_cap(given: object) -> float:
    """A whole number is an int, so that 50 and 50.0 share an id."""
    cap = 0.0 if str(given).lower() in _OFF else _soft_cap_size(given)
    return int(cap) if cap.is_integer() else cap


HEAD_PARAMETERS = (
    Parameter("B", integer(), ("batch",)),
    Parameter("H", integer(), ("heads", "num_heads", "Hq")),
    Parameter("Hkv", integer(), ("kv_heads", "kv_head_num")),
    Parameter("D", integer(1, MAX_HEAD_SIZE), ("head_dim",)),
)
SCORE_PARAMETERS = (
    Parameter("window", _window, ("sliding_window", "window_size")),
    Parameter("softcap", _soft_cap, ("soft_cap", "attn_logit_softcapping", "logit_cap")),
)
PAGE_SIZE = Parameter("P", integer(), ("page_size", "block_size"))

float_dtype = choice("dtype", ("f32", "bf16", "f16"), DTYPE_ALIASES)


def require_groups(heads: int, kv_heads: int) -> None:
    if heads % kv_heads:
        raise UsageError(
            f"H={heads} is not a multiple of Hkv={kv_heads}: each KV head serves the same number "
            "of query heads"
        )
