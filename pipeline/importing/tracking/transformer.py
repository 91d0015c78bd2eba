"""The matmuls and attentions of a transformer, from its Hugging Face config.json."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import UsageError
from ...core.files import read_limited
from ...matrix.adding import Candidate
from ...workloads.cases import expand_table

_MAX_BYTES = 16 << 20
# The names that model families give to one size.
_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model", "dim"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "head_dim": ("kv_channels",),
    "vocab_size": ("padded_vocab_size",),
    "sliding_window": ("local_attention",),
    "sliding_window_pattern": ("_sliding_window_pattern", "global_attn_every_n_layers"),
    "decoder_sparse_step": ("interleave_moe_layer_step", "moe_layer_freq"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
_ENCODERS = ("bert", "electra", "mpnet", "vit", "deit", "beit", "dinov2", "esm")
# Most others gate their feed-forward layer if it uses SiLU.
_GATED = ("gemma", "modernbert", "chatglm")
# A file may leave out what its class in `transformers` has by default.
_DEFAULTS: dict[str, dict[str, int]] = {
    "gemma2": {"head_dim": 256, "sliding_window_pattern": 2},
    "gemma3_text": {
        "head_dim": 256,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "sliding_window_pattern": 6,
        "vocab_size": 262208,
    },
    "llama4_text": {"n_shared_experts": 1},
}
# The families whose layers are as this file describes them, by the start of their `model_type`.
_KNOWN = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma", "phi", "gpt2", "gpt_neox", "opt"),
    *("falcon", "deepseek_v", "olmo", "granite", "chatglm", "starcoder2", "bloom", "smollm"),
)
# Some of their layers are recurrent, or share weights.
_HYBRID = ("qwen3_next", "qwen3_5", "falcon_h", "falcon_mamba", "granitemoehybrid", "gemma3n")


@dataclass(frozen=True)
class Usage:
    """How the model is run."""

    dtype: str | None = None
    tokens: int = 512
    context: int = 2048
    batch: int = 1


class _Layer(NamedTuple):
    name: str
    what: str
    calls: int
    case: dict[str, object]


def read_transformer(path: Path, usage: Usage) -> tuple[list[Candidate], list[str]]:
    """Also returns what it leaves out."""
    try:
        document = json.loads(read_limited(path, _MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    try:
        if not isinstance(document, dict):
            raise UsageError("it is not a model's configuration")
        inner = document.get("text_config")
        model = _Model({**document, **inner} if isinstance(inner, dict) else document, usage)
        candidates = [
            Candidate(case, f"{phase} {layer.name}: {layer.what}")
            for phase, tokens, keys in model.phases()
            for layer in model.layers(tokens, keys)
            if layer.calls
            for case in expand_table(
                {**layer.case, "name": f"{phase}/{layer.name}", "count": layer.calls}
            )
        ]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return candidates, [*model.left_out(), *["the vision tower"] * ("vision_config" in document)]


class _Model:
    def __init__(self, config: dict[str, Any], usage: Usage) -> None:
        if config.get("is_encoder_decoder"):
            raise UsageError("it has both an encoder and a decoder; add the model itself instead")
        self._config, self._usage = config, usage
        self._kind = str(config.get("model_type", ""))
        self._hidden, self._heads = self._size("hidden_size"), self._size("num_attention_heads")
        self._depth = self._size("num_hidden_layers")
        stored = config.get("dtype") or config.get("torch_dtype")
        self._dtype = usage.dtype or str(stored or "f32")
        self._is_encoder = any(x in self._kind for x in _ENCODERS) and not config.get("is_decoder")

    def _size(self, name: str, default: int | None = None) -> int:
        given = [self._config.get(each) for each in (name, *_NAMES.get(name, ()))]
        given.append(_DEFAULTS.get(self._kind, {}).get(name))
        value = next((each for each in given if each is not None), default)
        if value is None:
            raise UsageError(f"it has no {name}")
        if isinstance(value, bool) or not isinstance(value, int) or value < (default != 0):
            raise UsageError(f"{name} must be a positive whole number, not {value!r:.100}")
        return value

    def phases(self) -> list[tuple[str, int, int]]:
        """Each with the tokens that a sequence brings, and the keys that they attend to."""
        tokens = self._usage.tokens
        if patch := self._size("patch_size", 0) * self._is_encoder:
            tokens = (self._size("image_size") // patch) ** 2 + 1
        if self._is_encoder:
            return [("encoder", tokens, tokens)]
        return [("decode", 1, self._usage.context), ("prefill", tokens, tokens)]

    def left_out(self) -> Iterator[str]:
        if self._config.get("kv_lora_rank"):
            yield "the latent attention itself, whose keys and values differ in depth"
        if not self._is_encoder and not self._size("vocab_size", 0):
            yield "lm_head, since the file has no vocab_size"
        is_known = self._kind.startswith(_KNOWN) and not self._kind.startswith(_HYBRID)
        if not (is_known or self._is_encoder):
            yield f"whatever sets {self._kind or 'this model'} apart from a plain decoder"

    def layers(self, tokens: int, keys: int) -> Iterator[_Layer]:
        rows = self._usage.batch * tokens
        is_latent = self._config.get("kv_lora_rank")
        yield from self._latent_projections(rows) if is_latent else self._attention(tokens, keys)
        sparse = self._sparse_layers()
        width = self._size("intermediate_size", 4 * self._hidden)
        dense = self._size("intermediate_size_mlp", width)
        yield from self._feed_forward(
            "", "the feed-forward layer", self._depth - sparse, rows, dense
        )
        if sparse:
            yield from self._experts(sparse, rows, self._size("moe_intermediate_size", width))
        if not self._is_encoder and (words := self._size("vocab_size", 0)):
            what = "the logits of each sequence's last token"
            yield self._linear("lm_head", what, 1, self._usage.batch, words, self._hidden)

    def _linear(
        self, name: str, what: str, count: int, m: int, n: int, k: int, experts: int = 0
    ) -> _Layer:
        op = {"op": "grouped_matmul", "E": experts} if experts else {"op": "matmul"}
        case = {**op, "M": m, "N": n, "K": k, "dtype": self._dtype, "transpose_b": True}
        return _Layer(name, what, count, case)

    def _windowed(self) -> int:
        """How many layers have a sliding window."""
        config = self._config
        if not self._size("sliding_window", 0) or config.get("use_sliding_window") is False:
            return 0
        if isinstance(kinds := config.get("layer_types"), list):
            return kinds.count("sliding_attention")
        if period := self._size("sliding_window_pattern", 0):
            # ModernBERT's first layer is global, where a decoder's is the last of each period.
            return self._depth - (self._depth + (period - 1) * self._is_encoder) // period
        return max(self._depth - self._size("max_window_layers", 0), 0)

    def _attention(self, tokens: int, keys: int) -> Iterator[_Layer]:
        hidden, heads, depth, rows = (
            self._hidden,
            self._heads,
            self._depth,
            self._usage.batch * tokens,
        )
        is_single = self._config.get("multi_query") and not self._config.get(
            "new_decoder_architecture"
        )
        shared = 1 if is_single else self._size("num_key_value_heads", heads)
        size = self._size("head_dim", hidden // heads)
        yield self._linear("q_proj", "the queries", depth, rows, heads * size, hidden)
        yield self._linear("k_proj", "the keys", depth, rows, shared * size, hidden)
        yield self._linear("v_proj", "the values", depth, rows, shared * size, hidden)
        case = {"op": "attention", "B": self._usage.batch, "H": heads, "Hkv": shared, "Sq": tokens}
        # The reference of attention has no integer types.
        case |= {"D": size, "dtype": "f32" if self._dtype.startswith("i") else self._dtype}
        case["causal"] = tokens > 1 and not self._is_encoder
        case |= {"Sk": keys, "softcap": self._config.get("attn_logit_softcapping") or 0}
        window = self._size("sliding_window", 0) if self._windowed() else keys
        short = self._windowed() if window < keys else 0
        # A cache keeps only the window's keys, so a decode step has nothing to hide.
        near = {"Sk": window} if tokens == 1 else {"window": window}
        # An encoder's window is the width of both sides together.
        near = {"window": window // 2 + 1} if self._is_encoder else near
        yield _Layer("attention", "over all keys", depth - short, case)
        yield _Layer("sliding_attention", "over the window", short, case | near)
        yield self._linear("o_proj", "attention's output", depth, rows, hidden, heads * size)

    def _latent_projections(self, rows: int) -> Iterator[_Layer]:
        hidden, heads, query = self._hidden, self._heads, self._size("q_lora_rank", 0)
        names = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
        latent, plain, rotated, value = map(self._size, names)
        shapes = {
            "q_a_proj": (query, hidden),
            "q_b_proj" if query else "q_proj": (heads * (plain + rotated), query or hidden),
            "kv_a_proj": (latent + rotated, hidden),
            "kv_b_proj": (heads * (plain + value), latent),
            "o_proj": (hidden, heads * value),
        }
        for name, (n, k) in shapes.items():
            yield self._linear(name, "latent attention", self._depth * bool(n), rows, n, k)

    def _feed_forward(
        self, prefix: str, what: str, count: int, rows: int, width: int, experts: int = 0
    ) -> Iterator[_Layer]:
        activation = str(self._config.get("hidden_act"))
        is_gated = activation in ("silu", "swiglu") or self._kind.startswith(_GATED)
        for name in ("gate_proj", "up_proj")[not is_gated :]:
            yield self._linear(prefix + name, what, count, rows, width, self._hidden, experts)
        yield self._linear(f"{prefix}down_proj", what, count, rows, self._hidden, width, experts)

    def _sparse_layers(self) -> int:
        if self._size("num_experts", 0) < 2:
            return 0
        step, first = self._size("decoder_sparse_step", 1), self._size("first_k_dense_replace", 0)
        dense = self._config.get("mlp_only_layers") or ()
        return len({*range(step - 1, self._depth, step)} - {*range(first), *dense})

    def _experts(self, count: int, rows: int, width: int) -> Iterator[_Layer]:
        experts, visits = self._size("num_experts"), rows * self._size("num_experts_per_tok")
        yield self._linear("router", "the choice of experts", count, rows, experts, self._hidden)
        what = f"{experts} experts, with the tokens spread evenly"
        yield from self._feed_forward("expert_", what, count, visits, width, experts)
        shared = self._size("shared_expert_intermediate_size", 0)
        if shared := shared or self._size("n_shared_experts", 0) * width:
            yield from self._feed_forward("shared_", "the shared expert", count, rows, shared)
