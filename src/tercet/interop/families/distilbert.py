"""DistilBERT (Sanh et al., 2019): BERT's block, without segments."""

from tercet.interop.families.base import Family, layers
from tercet.interop.families.bert import Bert, encoder_heads


class DistilBert(Family):
    title = "DistilBERT"
    model_type = "distilbert"
    arch = "encoder"
    prefix = "distilbert."
    fixed = Bert.fixed | {"model.max_segments": 0, "model.pooler_activation": "relu", "model.norm_eps": 1e-12}
    settings = {
        "model.d_model": "dim",
        "model.n_heads": "n_heads",
        "model.n_layers": "n_layers",
        "model.d_ff": "hidden_dim",
        "model.max_length": "max_position_embeddings",
        "model.dropout": "dropout",
        "model.attention_dropout": "attention_dropout",
        "model.activation": "activation",
        "model.tie_embeddings": "tie_word_embeddings",
    }
    modules = {
        "embedder.tokens": "distilbert.embeddings.word_embeddings",
        "encoder.positions.table": "distilbert.embeddings.position_embeddings",  # Stored even if it holds sinusoids.
        "encoder.input_norm": "distilbert.embeddings.LayerNorm",
        "token_head": "vocab_projector",
        "token_head.transform.0": "vocab_transform",
        "token_head.transform.2": "vocab_layer_norm",
        "token_head.table": "vocab_projector",
    } | layers(
        "encoder",
        "distilbert.transformer.layer",
        {
            "attention.qkv": "attention.q_lin|k_lin|v_lin",
            "attention.output": "attention.out_lin",
            "attention_norm": "sa_layer_norm",
            "feed_forward.expand": "ffn.lin1",
            "feed_forward.output": "ffn.lin2",
            "feed_forward_norm": "output_layer_norm",
        },
    )
    heads = encoder_heads("DistilBert", {"label_head.pooler": "pre_classifier", "label_head.output": "classifier"})
    tokenizer_class = "DistilBertTokenizer"
    specials = Bert.specials
