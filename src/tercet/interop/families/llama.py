"""Llama (Touvron et al., 2023), and the many models that share its class, such as SmolLM2."""

from tercet.interop.families.base import Config, Family, Head, UnsupportedError, layers
from tercet.interop.shapes import Shape
from tercet.nn.block import GatedFeedForward
from tercet.nn.layers import RMSNorm
from tercet.nn.positions import Rotary, StretchedRotary

_STRETCHING = {
    "pe.length": "original_max_position_embeddings",
    "pe.factor": "factor",
    "pe.low": "low_freq_factor",
    "pe.high": "high_freq_factor",
}


def decoder_heads(stem: str) -> dict[str, Head]:
    return dict.fromkeys(["lm", "chat", "translation"], Head(f"{stem}ForCausalLM")) | {
        "classification": Head(f"{stem}ForSequenceClassification", {"label_head.output": "score"}),
        "ner": Head(f"{stem}ForTokenClassification", {"state_head.output": "score"}),
        "backbone": Head(f"{stem}Model"),
    }


class LlamaLike(Family):
    """What Llama shares with Mistral and Qwen."""

    arch = "decoder"
    prefix = "model."
    fixed = {
        "ffn": GatedFeedForward,
        "norm_layer": RMSNorm,
        "model.norm": "pre",
        "model.activation": "silu",
        "model.bias": False,
        "model.scale_embeddings": False,
        "model.initialisation": "llama",
    }
    settings = {
        "model.d_model": "hidden_size",
        "model.n_heads": "num_attention_heads",
        "model.n_kv_heads": "num_key_value_heads",
        "model.d_k": "head_dim",
        "model.n_layers": "num_hidden_layers",
        "model.d_ff": "intermediate_size",
        "model.max_length": "max_position_embeddings",
        "model.attention_dropout": "attention_dropout",
        "model.norm_eps": "rms_norm_eps",
        "model.tie_embeddings": "tie_word_embeddings",
        "ffn.activation": "hidden_act",
    }
    defaults = {"num_key_value_heads": None, "head_dim": None, "attention_dropout": 0.0, "tie_word_embeddings": False}
    defaults |= {"rms_norm_eps": 1e-6, "hidden_act": "silu", "rope_theta": 10_000.0}
    only = {"rope_interleaved": False, "is_causal": True}
    modules = {
        "embedder.tokens": "model.embed_tokens",
        "decoder.output_norm": "model.norm",
        "token_head.table": "lm_head",
    } | layers(
        "decoder",
        "model.layers",
        {
            "attention.qkv": "self_attn.q_proj|k_proj|v_proj",
            "attention.query_norm": "self_attn.q_norm",
            "attention.key_norm": "self_attn.k_norm",
            "attention.output": "self_attn.o_proj",
            "attention_norm": "input_layernorm",
            "feed_forward.expand": "mlp.gate_proj|up_proj",
            "feed_forward.output": "mlp.down_proj",
            "feed_forward_norm": "post_attention_layernorm",
        },
    )
    tokenizer_class = "LlamaTokenizer"
    specials = {"unk": "<unk>", "bos": "<s>", "eos": "</s>"}

    def shape(self) -> Shape:
        rope = self.config | (self.config.get("rope_scaling") or self.config.get("rope_parameters") or {})
        shape = super().shape() | {"model.d_v": self.config["head_dim"], "pe": Rotary, "pe.base": rope["rope_theta"]}
        if rope.get("partial_rotary_factor") not in (None, 1):
            raise UnsupportedError(f"partial_rotary_factor={rope['partial_rotary_factor']}")
        kind = rope.get("rope_type", rope.get("type", "default"))
        if kind == "llama3":
            return shape | {"pe": StretchedRotary} | {ours: rope[theirs] for ours, theirs in _STRETCHING.items()}
        if kind != "default":
            raise UnsupportedError(f"rope_type={kind}")
        return shape

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        """RoPE goes under its older keys, which every release of `transformers` reads."""
        config = super().config_for(shape, tokens) | {"rope_theta": shape.get("pe.base", 10_000.0)}
        if shape["pe"] is StretchedRotary:
            config["rope_scaling"] = {"rope_type": "llama3"} | {key: shape[ours] for ours, key in _STRETCHING.items()}
        return config


class Llama(LlamaLike):
    title = "Llama"
    model_type = "llama"
    heads = decoder_heads("Llama")
    settings = LlamaLike.settings | {"model.bias": "attention_bias"}
    defaults = LlamaLike.defaults | {"attention_bias": False, "mlp_bias": False}

    def shape(self) -> Shape:
        if self.config["attention_bias"] != self.config["mlp_bias"]:
            raise UnsupportedError("attention_bias={attention_bias} with mlp_bias={mlp_bias}".format_map(self.config))
        return super().shape()

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        return super().config_for(shape, tokens) | {"mlp_bias": shape["model.bias"]}
