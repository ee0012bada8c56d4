"""GPT-2 (Radford et al., 2019)."""

from torch import Tensor

from tercet.interop.families.base import Config, Family, Head, layers
from tercet.interop.shapes import Shape
from tercet.nn.positions import Learned


class Gpt2(Family):
    title = "GPT-2"
    model_type = "gpt2"
    arch = "decoder"
    prefix = "transformer."
    fixed = {"pe": Learned, "model.norm": "pre", "model.scale_embeddings": False, "model.initialisation": "gpt2"}
    settings = {
        "model.d_model": "n_embd",
        "model.n_heads": "n_head",
        "model.n_layers": "n_layer",
        "model.d_ff": "n_inner",
        "model.max_length": "n_positions",
        "model.dropout": "resid_pdrop",
        "model.attention_dropout": "attn_pdrop",
        "model.norm_eps": "layer_norm_epsilon",
        "model.activation": "activation_function",
        "model.tie_embeddings": "tie_word_embeddings",
    }
    defaults = {"n_inner": None}
    only = {"add_cross_attention": False, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    modules = {
        "embedder.tokens": "transformer.wte",
        "decoder.positions.table": "transformer.wpe",
        "decoder.output_norm": "transformer.ln_f",
        "token_head.table": "lm_head",
    } | layers(
        "decoder",
        "transformer.h",
        {
            "attention.qkv": "attn.c_attn",
            "attention.output": "attn.c_proj",
            "attention_norm": "ln_1",
            "feed_forward.expand": "mlp.c_fc",
            "feed_forward.output": "mlp.c_proj",
            "feed_forward_norm": "ln_2",
        },
    )
    heads = dict.fromkeys(["lm", "chat", "translation"], Head("GPT2LMHeadModel")) | {
        "classification": Head("GPT2ForSequenceClassification", {"label_head.output": "score"}),
        "ner": Head("GPT2ForTokenClassification", {"state_head.output": "classifier"}),
        "backbone": Head("GPT2Model"),
    }
    tokenizer_class = "GPT2Tokenizer"
    specials = {"eos": "<|endoftext|>"}

    def shape(self) -> Shape:
        return super().shape() | {"model.d_ff": self.config["n_inner"] or 4 * self.config["n_embd"]}

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        return super().config_for(shape, tokens) | {"embd_pdrop": shape["model.dropout"]}

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        """Its layers are convolutions of width one, whose matrices lie the other way."""
        return weight.T if ".blocks." in name and weight.ndim == 2 else weight

    to_theirs = to_ours

    def is_transposed(self, theirs: str) -> bool:
        return ".attn." in theirs or ".mlp." in theirs
