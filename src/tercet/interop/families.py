"""BERT, GPT-2 and Marian as `transformers` has them: what each requires of a model, and what it calls our parts."""

import re
from dataclasses import dataclass
from typing import Any

from tercet.nn.config import Architecture

ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
}


@dataclass(frozen=True)
class Family:
    title: str
    model_type: str
    arch: Architecture
    block: dict[str, Any]
    """The `model.` settings that it cannot vary."""
    settings: dict[str, str]
    """Its names for those that it can."""
    modules: dict[str, str]
    """Its names for our modules, with # for a layer's number. What we fuse, it may keep as several, parted by |."""

    def names(self, weight: str, head: str = "") -> list[str]:
        """Its names for one of our weights. `head` is its name for the task's last layer."""
        module, _, kind = weight.rpartition(".")
        if module.endswith("_head.output"):
            return [f"{head}.{kind}"]
        layer = re.search(r"(?<=blocks\.)\d+", module)
        number = layer[0] if layer else "#"
        theirs = self.modules[module.replace(number, "#", 1)].replace("#", number)
        stem, _, last = theirs.rpartition(".")
        return [f"{stem}.{part}.{kind}".lstrip(".") for part in last.split("|")]

    def transposes(self, weight: str) -> bool:
        """GPT-2's layers are convolutions of width one, whose matrices lie the other way."""
        return self is GPT2 and ".blocks." in weight and "norm" not in weight and weight.endswith("weight")


def _layers(ours: str, theirs: str, parts: dict[str, str]) -> dict[str, str]:
    return {f"{ours}.blocks.#.{own}": f"{theirs}.#.{other}" for own, other in parts.items()}


BERT = Family(
    "BERT",
    "bert",
    "encoder",
    {"norm": "post", "embedding_norm": True, "scale_embeddings": False, "qk_norm": False},
    {
        "d_model": "hidden_size",
        "n_heads": "num_attention_heads",
        "n_layers": "num_hidden_layers",
        "d_ff": "intermediate_size",
        "max_length": "max_position_embeddings",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "norm_eps": "layer_norm_eps",
        "activation": "hidden_act",
        "tie_embeddings": "tie_word_embeddings",
    },
    {
        "embedder.tokens": "bert.embeddings.word_embeddings",
        "embedder.segments": "bert.embeddings.token_type_embeddings",
        "encoder.positions.table": "bert.embeddings.position_embeddings",
        "encoder.input_norm": "bert.embeddings.LayerNorm",
        "token_head": "cls.predictions",
        "token_head.transform.0": "cls.predictions.transform.dense",
        "token_head.transform.2": "cls.predictions.transform.LayerNorm",
        "token_head.table": "cls.predictions.decoder",
        "label_head.pooler": "bert.pooler.dense",
    }
    | _layers(
        "encoder",
        "bert.encoder.layer",
        {
            "attention.qkv": "attention.self.query|key|value",
            "attention.output": "attention.output.dense",
            "attention_norm": "attention.output.LayerNorm",
            "feed_forward.expand": "intermediate.dense",
            "feed_forward.output": "output.dense",
            "feed_forward_norm": "output.LayerNorm",
        },
    ),
)

GPT2 = Family(
    "GPT-2",
    "gpt2",
    "decoder",
    {"norm": "pre", "embedding_norm": False, "scale_embeddings": False, "qk_norm": False, "head_transform": False},
    {
        "d_model": "n_embd",
        "n_heads": "n_head",
        "n_layers": "n_layer",
        "d_ff": "n_inner",
        "max_length": "n_positions",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "norm_eps": "layer_norm_epsilon",
        "activation": "activation_function",
        "tie_embeddings": "tie_word_embeddings",
    },
    {
        "embedder.tokens": "transformer.wte",
        "decoder.positions.table": "transformer.wpe",
        "decoder.output_norm": "transformer.ln_f",
        "token_head.table": "lm_head",
    }
    | _layers(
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
    ),
)

_MARIAN_LAYER = {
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
MARIAN = Family(
    "Marian",
    "marian",
    "enc_dec",
    {"norm": "post", "norm_eps": 1e-5, "embedding_norm": False, "qk_norm": False, "head_transform": False},
    {
        "d_model": "d_model",
        "n_heads": "encoder_attention_heads",
        "n_layers": "encoder_layers",
        "d_ff": "encoder_ffn_dim",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "activation": "activation_function",
        "scale_embeddings": "scale_embedding",
    },
    {"embedder.tokens": "model.shared", "token_head.table": "lm_head"}
    | _layers("encoder", "model.encoder.layers", _MARIAN_LAYER)
    | _layers("decoder", "model.decoder.layers", _MARIAN_LAYER),
)

CLASSES = {  # By family and task: the class in `transformers`, and its name for the last layer.
    ("bert", "mlm_nsp"): ("BertForPreTraining", "cls.seq_relationship"),
    ("bert", "classification"): ("BertForSequenceClassification", "classifier"),
    ("bert", "ner"): ("BertForTokenClassification", "classifier"),
    ("bert", "qa"): ("BertForQuestionAnswering", "qa_outputs"),
    ("bert", "backbone"): ("BertModel", ""),
    ("gpt2", "lm"): ("GPT2LMHeadModel", ""),
    ("gpt2", "chat"): ("GPT2LMHeadModel", ""),
    ("gpt2", "translation"): ("GPT2LMHeadModel", ""),
    ("gpt2", "classification"): ("GPT2ForSequenceClassification", "score"),
    ("gpt2", "ner"): ("GPT2ForTokenClassification", "classifier"),
    ("gpt2", "backbone"): ("GPT2Model", ""),
    ("marian", "translation"): ("MarianMTModel", ""),
}
