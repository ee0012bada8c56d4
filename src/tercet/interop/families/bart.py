"""BART (Lewis et al., 2020)."""

from torch import Tensor
from torch.nn import functional as F

from tercet.interop.families.base import Config, Family, Head, layers
from tercet.interop.shapes import Shape
from tercet.nn.positions import Learned

_OFFSET = 2  # The row of the first position.
_LAYER = {
    "attention.qkv": "self_attn.q_proj|k_proj|v_proj",
    "attention.output": "self_attn.out_proj",
    "attention_norm": "self_attn_layer_norm",
    "cross_attention.query": "encoder_attn.q_proj",
    "cross_attention.key_value": "encoder_attn.k_proj|v_proj",
    "cross_attention.output": "encoder_attn.out_proj",
    "cross_norm": "encoder_attn_layer_norm",
    "feed_forward.expand": "fc1",
    "feed_forward.output": "fc2",
    "feed_forward_norm": "final_layer_norm",
}


class BartLike(Family):
    """What BART shares with Marian."""

    arch = "enc_dec"
    prefix = "model."
    settings = {
        "model.d_model": "d_model",
        "model.n_heads": "encoder_attention_heads",
        "model.n_layers": "encoder_layers",
        "model.n_decoder_layers": "decoder_layers",
        "model.d_ff": "encoder_ffn_dim",
        "model.max_length": "max_position_embeddings",
        "model.dropout": "dropout",
        "model.attention_dropout": "attention_dropout",
        "model.activation_dropout": "activation_dropout",
        "model.activation": "activation_function",
        "model.scale_embeddings": "scale_embedding",
        "model.tie_embeddings": "tie_word_embeddings",
    }
    defaults = {"attention_dropout": 0.0, "activation_dropout": 0.0, "scale_embedding": False}
    only = {"encoder_layerdrop": 0, "decoder_layerdrop": 0, "normalize_before": False, "add_final_layer_norm": False}
    modules = {"embedder.tokens": "model.shared", "token_head.table": "lm_head", "token_head.bias": "final_logits_bias"}
    modules |= layers("encoder", "model.encoder.layers", _LAYER) | layers("decoder", "model.decoder.layers", _LAYER)
    copies = {"model.shared.weight": ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight")}

    def shape(self) -> Shape:
        self.require(_decoder_widths(self.config))
        return super().shape() | {"model.logit_bias": True}

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        config = super().config_for(shape, tokens)
        return config | _decoder_widths(config) | {"forced_eos_token_id": tokens["eos_token_id"]}

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        return weight[0] if name == "token_head.bias" else weight

    def to_theirs(self, name: str, weight: Tensor) -> Tensor:
        return weight[None] if name == "token_head.bias" else weight


class Bart(BartLike):
    """Unlike ours, its positions are not scaled with the embeddings."""

    title = "BART"
    model_type = "bart"
    fixed = {"pe": Learned, "model.embedding_norm": True, "model.initialisation": "bert"}
    defaults = BartLike.defaults | {"decoder_start_token_id": 2}
    modules = BartLike.modules | {
        f"{stack}.{ours}": f"model.{stack}.{theirs}"
        for stack in ("encoder", "decoder")
        for ours, theirs in {"positions.table": "embed_positions", "input_norm": "layernorm_embedding"}.items()
    }
    heads = {"translation": Head("BartForConditionalGeneration")}
    tokenizer_class = "BartTokenizer"
    specials = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>", "mask": "<mask>"}

    @property
    def scale(self) -> float:
        return self.config["d_model"] ** 0.5 if self.config["scale_embedding"] else 1.0

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        return weight[_OFFSET:].float() / self.scale if "positions" in name else super().to_ours(name, weight)

    def to_theirs(self, name: str, weight: Tensor) -> Tensor:
        if "positions" in name:
            return F.pad(weight * self.scale, (0, 0, _OFFSET, 0))
        return super().to_theirs(name, weight)


def _decoder_widths(config: Config) -> Config:
    return {f"decoder_{key}": config[f"encoder_{key}"] for key in ("attention_heads", "ffn_dim")}
