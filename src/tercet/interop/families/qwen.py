"""Qwen2, which is Llama's block with biases on queries, keys and values, and Qwen3, which has QK-norm instead."""

from tercet.interop.families.base import Config, UnsupportedError
from tercet.interop.families.llama import LlamaLike, decoder_heads
from tercet.interop.families.mistral import window
from tercet.interop.shapes import Shape


class Qwen2(LlamaLike):
    title = "Qwen2"
    model_type = "qwen2"
    heads = decoder_heads("Qwen2")
    fixed = LlamaLike.fixed | {"model.qkv_bias": True}
    defaults = LlamaLike.defaults | {"num_key_value_heads": 32}
    defaults |= {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
    tokenizer_class = "Qwen2Tokenizer"
    specials = dict.fromkeys(["pad", "eos"], "<|endoftext|>")

    def shape(self) -> Shape:
        """The layers from `max_window_layers` on have the window. Ours are all alike."""
        config = self.config
        sliding = {kind == "sliding_attention" for kind in config.get("layer_types") or ()} or {
            layer >= config["max_window_layers"] for layer in range(config["num_hidden_layers"])
        }
        if not config["use_sliding_window"] or sliding == {False}:
            return super().shape()
        if len(sliding) > 1:
            raise UnsupportedError("use_sliding_window=True in only some of its layers")
        return super().shape() | window(config["sliding_window"])

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        size = shape.get("attention.window")
        sliding = {"use_sliding_window": True, "sliding_window": size, "max_window_layers": 0} if size else {}
        return super().config_for(shape, tokens) | sliding


class Qwen3(Qwen2):
    title = "Qwen3"
    model_type = "qwen3"
    heads = decoder_heads("Qwen3")
    fixed = LlamaLike.fixed | {"model.qk_norm": True}
    defaults = Qwen2.defaults | {"head_dim": 128}
    only = LlamaLike.only | {"attention_bias": False}
