"""Our models as the peers' own classes, with the same weights, so that a comparison is of engineering alone."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tercet.data.examples import Batch, pad
from tercet.interop.exporting import convert, export, stock_config
from tercet.models.folder import TrainedModel
from tercet.text.tokenizer import Tokenizer
from tercet.training.plan import Plan

IGNORED = -100  # The label that `transformers` leaves out of its loss.
LOSS_TYPE = "ForCausalLM"  # Only GPT-2 asks.
PEER_BATCH = 64


def as_transformers(model: TrainedModel) -> Any:
    """Marian for the paper's block, BERT for `recipe=bert`, and GPT-2 for `recipe=gpt2`."""
    with tempfile.TemporaryDirectory() as folder:
        export(model, Path(folder, "model"))
        config = transformers.AutoConfig.from_pretrained(Path(folder, "model"))
        peer = getattr(transformers, config.architectures[0]).from_pretrained(Path(folder, "model"))
    peer.loss_type = LOSS_TYPE
    return peer.train(model.module.training)


def untrained(plan: Plan) -> Any:
    """The peer of a run's starting model. An exported Marian has two tables, so a usual one with one is drawn anew."""
    settings = stock_config(TrainedModel(plan.spec, plan.task, plan.meta_model))
    kind = getattr(transformers, settings["architectures"][0])
    config, tokenizer = kind.config_class.from_dict(settings), plan.task.tokenizer
    if kind is not transformers.MarianMTModel:
        _, weights = convert(TrainedModel(plan.spec, plan.task, plan.starting_model()))
        peer = kind.from_pretrained(None, config=config, state_dict=weights)
        peer.loss_type = LOSS_TYPE
        return peer.train()
    config.tie_word_embeddings, config.vocab_size, config.decoder_vocab_size = True, tokenizer.size, tokenizer.size
    config.pad_token_id, config.decoder_start_token_id = tokenizer.pad, tokenizer.start
    config.forced_eos_token_id = tokenizer.end
    peer = kind(config)
    for layer in peer.model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
    nn.init.normal_(peer.model.shared.weight, std=config.d_model**-0.5)
    return peer


def labels_of(batch: Batch) -> Tensor:
    return torch.full_like(batch["tokens"], IGNORED).put_(batch["places"], batch["targets"])


@torch.inference_mode()
def transformers_translate(peer: Any, tokenizer: Tokenizer, texts: Sequence[str], beam: int) -> list[str]:
    """In batches of like lengths."""
    rows, outputs = [[*tokens, tokenizer.end] for tokens in tokenizer.encode(texts)], [""] * len(texts)
    order = sorted(range(len(rows)), key=lambda row: len(rows[row]))
    for group in (order[start : start + PEER_BATCH] for start in range(0, len(order), PEER_BATCH)):
        tokens, real = pad([rows[row] for row in group])
        found = peer.generate(tokens, attention_mask=real, num_beams=beam, max_length=tokens.size(1) + 50)
        for row, own in zip(group, found.tolist(), strict=True):
            outputs[row] = tokenizer.decode([token for token in own if token != peer.config.pad_token_id])
    return outputs


def transformers_loss(peer: Any, batch: Batch) -> Tensor:
    """The loss that it computes for one of our batches, without label smoothing."""
    tokens, labels = batch["tokens"], labels_of(batch)
    if "context" in batch:
        return peer(batch["context"], batch["context_real"], tokens, labels=labels, use_cache=False).loss
    if "segments" in batch:
        return peer(tokens, batch["real"], batch["segments"], labels=labels, next_sentence_label=batch["labels"]).loss
    return peer(tokens, labels=labels, shift_labels=labels, use_cache=False).loss


def as_ctranslate2(model: TrainedModel) -> Any:
    """A translator in fp32, by the way that users take: export, then convert."""
    import ctranslate2

    with tempfile.TemporaryDirectory() as folder:
        export(model, Path(folder, "marian"))
        converted = ctranslate2.converters.TransformersConverter(f"{folder}/marian").convert(f"{folder}/converted")
        return ctranslate2.Translator(converted, compute_type="float32", intra_threads=torch.get_num_threads())
