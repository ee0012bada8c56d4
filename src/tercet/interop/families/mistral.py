"""Mistral (Jiang et al., 2023): Llama's block, perhaps with a sliding window."""

from tercet.interop.families.base import Config
from tercet.interop.families.llama import LlamaLike, decoder_heads
from tercet.interop.shapes import Shape
from tercet.nn.attention import WindowAttention


def window(size: int | None) -> Shape:
    return {"attention": WindowAttention, "attention.window": size} if size else {}


class Mistral(LlamaLike):
    title = "Mistral"
    model_type = "mistral"
    heads = decoder_heads("Mistral")
    defaults = LlamaLike.defaults | {"num_key_value_heads": 8, "sliding_window": 4096}

    def shape(self) -> Shape:
        self.require({"layer_types": None})
        return super().shape() | window(self.config["sliding_window"])

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        return super().config_for(shape, tokens) | {"sliding_window": shape.get("attention.window")}
