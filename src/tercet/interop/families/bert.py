"""BERT (Devlin et al., 2019)."""

from torch import Tensor

from tercet.interop.families.base import Family, Head, Names, layers
from tercet.nn.positions import Learned


def encoder_modules(prefix: str) -> Names:
    return {
        "embedder.tokens": f"{prefix}.embeddings.word_embeddings",
        "embedder.segments": f"{prefix}.embeddings.token_type_embeddings",
        "encoder.positions.table": f"{prefix}.embeddings.position_embeddings",
        "encoder.input_norm": f"{prefix}.embeddings.LayerNorm",
        "label_head.pooler": f"{prefix}.pooler.dense",
    } | layers(
        "encoder",
        f"{prefix}.encoder.layer",
        {
            "attention.qkv": "attention.self.query|key|value",
            "attention.output": "attention.output.dense",
            "attention_norm": "attention.output.LayerNorm",
            "feed_forward.expand": "intermediate.dense",
            "feed_forward.output": "output.dense",
            "feed_forward_norm": "output.LayerNorm",
        },
    )


def encoder_heads(stem: str, classifier: Names) -> dict[str, Head]:
    return {
        "mlm": Head(f"{stem}ForMaskedLM"),
        "classification": Head(f"{stem}ForSequenceClassification", classifier),
        "ner": Head(f"{stem}ForTokenClassification", {"state_head.output": "classifier"}),
        "qa": Head(f"{stem}ForQuestionAnswering", {"state_head.output": "qa_outputs"}),
        "backbone": Head(f"{stem}Model"),
    }


class Bert(Family):
    title = "BERT"
    model_type = "bert"
    arch = "encoder"
    prefix = "bert."
    fixed = {
        "pe": Learned,
        "model.embedding_norm": True,
        "model.scale_embeddings": False,
        "model.head_transform": True,
        "model.initialisation": "bert",
    }
    settings = {
        "model.d_model": "hidden_size",
        "model.n_heads": "num_attention_heads",
        "model.n_layers": "num_hidden_layers",
        "model.d_ff": "intermediate_size",
        "model.max_length": "max_position_embeddings",
        "model.dropout": "hidden_dropout_prob",
        "model.attention_dropout": "attention_probs_dropout_prob",
        "model.norm_eps": "layer_norm_eps",
        "model.activation": "hidden_act",
        "model.tie_embeddings": "tie_word_embeddings",
    }
    defaults = {"layer_norm_eps": 1e-12}
    only = {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False}
    modules = encoder_modules("bert") | {
        "token_head": "cls.predictions",
        "token_head.transform.0": "cls.predictions.transform.dense",
        "token_head.transform.2": "cls.predictions.transform.LayerNorm",
        "token_head.table": "cls.predictions.decoder",
    }
    heads = encoder_heads("Bert", {"label_head.output": "classifier"}) | {
        "mlm_nsp": Head("BertForPreTraining", {"label_head.output": "cls.seq_relationship"})
    }
    copies = {"cls.predictions.bias": ("cls.predictions.decoder.bias",)}
    tokenizer_class = "BertTokenizer"
    specials = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        """A text has one of two segments, however many rows the table has."""
        return weight[[0, min(1, len(weight) - 1)]] if "segments" in name else weight
