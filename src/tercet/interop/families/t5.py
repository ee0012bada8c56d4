"""T5 (Raffel et al., 2020), and its version 1.1 with a gated layer, on which Flan-T5 is built."""

from tercet.interop.families.base import Config, Family, Head, Names, layers
from tercet.interop.shapes import Shape
from tercet.nn.block import GatedFeedForward
from tercet.nn.layers import RMSNorm
from tercet.nn.positions import Relative

_DROPOUTS = ("attention_dropout", "activation_dropout", "output_dropout")


def _stack(name: str, expand: str) -> Names:
    last = 1 if name == "encoder" else 2  # It numbers a block's sublayers.
    parts = {
        "attention.qkv": "layer.0.SelfAttention.q|k|v",
        "attention.output": "layer.0.SelfAttention.o",
        "attention_norm": "layer.0.layer_norm",
        "cross_attention.query": "layer.1.EncDecAttention.q",
        "cross_attention.key_value": "layer.1.EncDecAttention.k|v",
        "cross_attention.output": "layer.1.EncDecAttention.o",
        "cross_norm": "layer.1.layer_norm",
        "feed_forward.expand": f"layer.{last}.DenseReluDense.{expand}",
        "feed_forward.output": f"layer.{last}.DenseReluDense.wo",
        "feed_forward_norm": f"layer.{last}.layer_norm",
    }
    return layers(name, f"{name}.block", parts) | {
        f"{name}.positions.table": f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias",
        f"{name}.output_norm": f"{name}.final_layer_norm",
    }


class T5(Family):
    title = "T5"
    model_type = "t5"
    arch = "enc_dec"
    fixed = {
        "pe": Relative,
        "norm_layer": RMSNorm,
        "model.norm": "pre",
        "model.bias": False,
        "model.attention_scale": 1.0,
        "model.scale_embeddings": False,
        "model.initialisation": "t5",
    }
    settings = {
        "model.d_model": "d_model",
        "model.n_heads": "num_heads",
        "model.d_k": "d_kv",
        "model.n_layers": "num_layers",
        "model.n_decoder_layers": "num_decoder_layers",
        "model.d_ff": "d_ff",
        "model.dropout": "dropout_rate",
        "model.norm_eps": "layer_norm_epsilon",
        "model.activation": "dense_act_fn",
        "model.scale_logits": "scale_decoder_outputs",
        "pe.buckets": "relative_attention_num_buckets",
        "pe.max_distance": "relative_attention_max_distance",
    }
    defaults = {"num_decoder_layers": None, "decoder_start_token_id": 0}
    defaults |= {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128}
    heads = {"translation": Head("T5ForConditionalGeneration")}
    copies = {"shared.weight": ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")}
    tokenizer_class = "T5Tokenizer"
    specials = {"pad": "<pad>", "unk": "<unk>", "eos": "</s>", "mask": "<extra_id_0>"}

    def __init__(self, config: Config) -> None:
        """Older configs leave three settings to follow from two."""
        kind = config.get("feed_forward_proj", "relu")
        implied = {
            "is_gated_act": kind.startswith("gated-"),
            "dense_act_fn": "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"),
            "scale_decoder_outputs": config.get("tie_word_embeddings", True),
        }
        super().__init__(implied | config)
        expand = "wi_0|wi_1" if self.config["is_gated_act"] else "wi"
        self.modules = {"embedder.tokens": "shared", "token_head.table": "lm_head"}
        self.modules |= _stack("encoder", expand) | _stack("decoder", expand)

    def shape(self) -> Shape:
        shape = super().shape()
        config = self.config
        shape |= {f"model.{name}": config["dropout_rate"] for name in _DROPOUTS}
        shape |= {"model.d_v": config["d_kv"], "model.tie_embeddings": config["tie_word_embeddings"]}
        gated = {"ffn": GatedFeedForward, "ffn.activation": shape["model.activation"]}
        return shape | (gated if config["is_gated_act"] else {})

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        activation = shape.get("ffn.activation", shape["model.activation"])
        config = super().config_for(shape | {"model.activation": activation}, tokens)
        kind = f"gated-{config['dense_act_fn']}" if shape["ffn"] is GatedFeedForward else config["dense_act_fn"]
        return config | {"feed_forward_proj": kind, "tie_word_embeddings": shape["model.tie_embeddings"]}
