"""Settings that only some choices read, such as Muon's momentum.

A recipe may bring one along, so a config that holds it is not wrong. But whoever types it expects it to act.
"""

from tercet.config.components import is_ours, is_recurrent
from tercet.config.schema import COMPONENTS, Config

_HUB_CORPORA = ("datasets", "wmt14", "wikipedia", "openwebtext")
_OF_SOFTMAX_ATTENTION = ("n_kv_heads", "qk_norm", "attention_dropout", "attention_scale")
_WITHOUT_TOKENS = ("classification", "ner", "qa", "action")
_OF_TEXT = ("tokenizer", "tokenizer.vocab_size", "data.source", "data.target", "data.encoding", "data.overlap")


def unread_settings(config: Config) -> dict[str, str]:
    """For each setting that nothing in this config reads, the message with which to refuse it."""
    optim, checkpoint, model = config.optim, config.checkpoint, config.model
    decays = optim.schedule in ("linear", "cosine")
    averages = checkpoint.select == "average"
    adapts = config.finetune.lora_rank is not None
    has_decoder = config.arch != "encoder"
    # The user's own classes are given all of `model`, and may read any of it.
    ours = not config.losses and all(is_ours(getattr(config, group)) for group in COMPONENTS)
    attends = not (ours and is_recurrent(config.attention))
    rotates = config.pe["name"] in ("rope", "stretched_rope")
    readers = [  # A setting, whether it is read, and what would read it.
        ("optim.momentum", optim.muon, "optim.muon=true"),
        ("optim.decay_share", decays, "optim.schedule=linear or cosine"),
        ("optim.final_lr_share", decays and optim.decay_share > 0, "a linear or cosine decay over optim.decay_share"),
        ("checkpoint.average_last", averages, "checkpoint.select=average"),
        ("checkpoint.average_every_n_steps", averages, "checkpoint.select=average"),
        ("finetune.lora_alpha", adapts, "finetune.lora_rank"),
        ("finetune.lora_modules", adapts, "finetune.lora_rank"),
        ("decide.max_seeds", config.decide.margin is not None, "decide.margin"),
        ("budget", False, "a study, as decide.budgets"),
        ("trial", False, "a study, as tune.lr"),
        ("tokens_per_parameter", config.rung is not None, "sweep=scale"),
        ("model.n_decoder_layers", has_decoder, "arch=decoder or arch=enc_dec"),
        ("task.infilling", has_decoder or not ours, "arch=decoder or arch=enc_dec"),
        ("task.length_penalty", has_decoder or not ours, "arch=decoder or arch=enc_dec"),
        (
            "model.n_layers",
            config.arch != "decoder" or model.n_decoder_layers in (None, model.n_layers) or not ours,
            "model.n_decoder_layers=null",
        ),
        (
            "model.activation",
            "activation" not in config.ffn or model.head_transform or not ours,
            "ffn=mlp: a gated layer reads ffn.activation",
        ),
        ("trainer.softmax_negatives", config.task["name"] not in _WITHOUT_TOKENS, "a task that predicts tokens"),
        ("data.path", config.data.name in _HUB_CORPORA, "data=datasets. A file of yours goes in data.train"),
        ("data.subset", config.data.name in _HUB_CORPORA, "data=datasets"),
        ("pe", attends or not rotates, "attention=full"),
        *((f"model.{key}", attends, "attention=full") for key in _OF_SOFTMAX_ATTENTION),
        *((key, config.data.vocab_size is None, "a corpus of text") for key in _OF_TEXT),
    ]
    return {
        key: f"{key} would do nothing here. Remove it, or use it with {reader}."
        for key, is_read, reader in readers
        if not is_read
    }
