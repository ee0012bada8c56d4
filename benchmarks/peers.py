"""Our models as the peers' own classes, with the same weights, so that a comparison is of engineering alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tercet.data.examples import Batch, pad
from tercet.nn.architectures import Transformer
from tercet.text.tokenizer import Tokenizer

IGNORED = -100  # The label that `transformers` leaves out of its loss.
PEER_BATCH = 64


def as_transformers(model: Transformer, tokenizer: Tokenizer) -> Any:
    """Marian for the paper's block, BERT for `recipe=bert`, and GPT-2 for `recipe=gpt2`."""
    convert = _gpt2 if not hasattr(model, "encoder") else _marian if hasattr(model, "decoder") else _bert
    with torch.no_grad():
        return convert(model, tokenizer).train(model.training)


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
            outputs[row] = tokenizer.decode(own)
    return outputs


def transformers_loss(peer: Any, batch: Batch) -> Tensor:
    """The loss that it computes for one of our batches, without label smoothing."""
    tokens, labels = batch["tokens"], labels_of(batch)
    if "context" in batch:
        return peer(batch["context"], batch["context_real"], tokens, labels=labels, use_cache=False).loss
    if "segments" in batch:
        return peer(tokens, batch["real"], batch["segments"], labels=labels, next_sentence_label=batch["labels"]).loss
    return peer(tokens, labels=labels, shift_labels=labels, use_cache=False).loss


def _copy(theirs: nn.Module, ours: Any, rows: slice = slice(None)) -> None:
    """A layer without a bias equals one whose bias is zero."""
    transposed = isinstance(theirs, transformers.Conv1D)
    theirs.weight.copy_(ours.weight.T if transposed else ours.weight[rows])
    if getattr(theirs, "bias", None) is not None:
        theirs.bias.copy_(0 if ours.bias is None else ours.bias[rows])


def _unfuse(theirs: list[nn.Module], fused: Any) -> None:
    width = fused.widths[0]
    for index, layer in enumerate(theirs):
        _copy(layer, fused, slice(index * width, (index + 1) * width))


def _sinusoids(model: Transformer, length: int) -> Tensor:
    return model.encoder.positions.embed(torch.zeros(length, model.config.d_model), torch.arange(length))


def _marian(model: Transformer, tokenizer: Tokenizer) -> Any:
    c = model.config
    config = transformers.MarianConfig(
        vocab_size=tokenizer.size,
        d_model=c.d_model,
        encoder_layers=c.n_layers,
        decoder_layers=c.decoder_layers,
        encoder_attention_heads=c.n_heads,
        decoder_attention_heads=c.n_heads,
        encoder_ffn_dim=c.d_ff,
        decoder_ffn_dim=c.d_ff,
        dropout=c.dropout,
        activation_function="relu",
        scale_embedding=True,
        pad_token_id=tokenizer.pad,
        eos_token_id=tokenizer.end,
        forced_eos_token_id=tokenizer.end,
        decoder_start_token_id=tokenizer.start,
    )
    peer = transformers.MarianMTModel(config)
    _copy(peer.model.shared, model.embedder.tokens)
    for stack, ours in [(peer.model.encoder, model.encoder), (peer.model.decoder, model.decoder)]:
        stack.embed_positions.weight.copy_(
            _sinusoids(model, config.max_position_embeddings)
        )  # Theirs do not interleave.
        for layer, block in zip(stack.layers, ours.blocks, strict=True):
            _unfuse([layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj], block.attention.qkv)
            _copy(layer.self_attn.out_proj, block.attention.output)
            _copy(layer.self_attn_layer_norm, block.attention_norm)
            _copy(layer.fc1, block.feed_forward.expand)
            _copy(layer.fc2, block.feed_forward.output)
            _copy(layer.final_layer_norm, block.feed_forward_norm)
            if ours.causal:
                _copy(layer.encoder_attn.q_proj, block.cross_attention.query)
                _unfuse([layer.encoder_attn.k_proj, layer.encoder_attn.v_proj], block.cross_attention.key_value)
                _copy(layer.encoder_attn.out_proj, block.cross_attention.output)
                _copy(layer.encoder_attn_layer_norm, block.cross_norm)
    return peer


def _gpt2(model: Transformer, tokenizer: Tokenizer) -> Any:
    c = model.config
    config = transformers.GPT2Config(
        vocab_size=tokenizer.size,
        n_positions=c.max_length,
        n_embd=c.d_model,
        n_layer=c.n_layers,
        n_head=c.n_heads,
        n_inner=c.d_ff,
        activation_function="gelu_pytorch_tanh",  # The same function as its default, in one kernel.
        resid_pdrop=c.dropout,
        embd_pdrop=c.dropout,
        attn_pdrop=c.attention_dropout,
        bos_token_id=tokenizer.start,
        eos_token_id=tokenizer.end,
    )
    peer = transformers.GPT2LMHeadModel(config)
    peer.loss_type = "ForCausalLM"
    _copy(peer.transformer.wte, model.embedder.tokens)
    _copy(peer.transformer.wpe, model.decoder.positions.table)
    _copy(peer.transformer.ln_f, model.decoder.output_norm)
    for layer, block in zip(peer.transformer.h, model.decoder.blocks, strict=True):
        _copy(layer.ln_1, block.attention_norm)
        _copy(layer.attn.c_attn, block.attention.qkv)
        _copy(layer.attn.c_proj, block.attention.output)
        _copy(layer.ln_2, block.feed_forward_norm)
        _copy(layer.mlp.c_fc, block.feed_forward.expand)
        _copy(layer.mlp.c_proj, block.feed_forward.output)
    return peer


def _bert(model: Transformer, tokenizer: Tokenizer) -> Any:
    c = model.config
    config = transformers.BertConfig(
        vocab_size=tokenizer.size,
        max_position_embeddings=c.max_length,
        hidden_size=c.d_model,
        num_hidden_layers=c.n_layers,
        num_attention_heads=c.n_heads,
        intermediate_size=c.d_ff,
        hidden_dropout_prob=c.dropout,
        attention_probs_dropout_prob=c.attention_dropout,
    )
    peer = transformers.BertForPreTraining(config)
    embeddings, head = peer.bert.embeddings, peer.cls.predictions
    _copy(embeddings.word_embeddings, model.embedder.tokens)
    _copy(embeddings.token_type_embeddings, model.embedder.segments)
    _copy(embeddings.position_embeddings, model.encoder.positions.table)
    _copy(embeddings.LayerNorm, model.encoder.input_norm)
    _copy(head.transform.dense, model.token_head.transform[0])
    _copy(head.transform.LayerNorm, model.token_head.transform[2])
    head.decoder.bias.copy_(model.token_head.bias)
    _copy(peer.bert.pooler.dense, model.label_head.pooler)
    _copy(peer.cls.seq_relationship, model.label_head.output)
    for layer, block in zip(peer.bert.encoder.layer, model.encoder.blocks, strict=True):
        attention = layer.attention
        _unfuse([attention.self.query, attention.self.key, attention.self.value], block.attention.qkv)
        _copy(attention.output.dense, block.attention.output)
        _copy(attention.output.LayerNorm, block.attention_norm)
        _copy(layer.intermediate.dense, block.feed_forward.expand)
        _copy(layer.output.dense, block.feed_forward.output)
        _copy(layer.output.LayerNorm, block.feed_forward_norm)
    return peer


def as_ctranslate2(model: Transformer, tokenizer: Tokenizer, folder: Path) -> Any:
    """A translator in fp32, whose tokens are our numbers written out."""
    import ctranslate2

    def linear(theirs: Any, ours: Any) -> None:
        theirs.weight = ours.weight.detach()
        if getattr(ours, "bias", None) is not None:
            theirs.bias = ours.bias.detach()

    def norm(theirs: Any, ours: Any) -> None:
        theirs.gamma = ours.weight.detach()
        theirs.beta = torch.zeros_like(theirs.gamma) if ours.bias is None else ours.bias.detach()

    c = model.config
    spec = ctranslate2.specs.TransformerSpec.from_config((c.n_layers, c.decoder_layers), c.n_heads, pre_norm=False)
    for table in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        linear(table, model.embedder.tokens)
    for stack, ours in [(spec.encoder, model.encoder), (spec.decoder, model.decoder)]:
        stack.position_encodings.encodings = _sinusoids(model, 1024)
        for layer, block in zip(stack.layer, ours.blocks, strict=True):
            pairs = [(layer.ffn.linear_0, block.feed_forward.expand), (layer.ffn.linear_1, block.feed_forward.output)]
            pairs += zip(layer.self_attention.linear, [block.attention.qkv, block.attention.output], strict=True)
            norm(layer.self_attention.layer_norm, block.attention_norm)
            norm(layer.ffn.layer_norm, block.feed_forward_norm)
            if ours.causal:
                cross = block.cross_attention
                pairs += zip(layer.attention.linear, [cross.query, cross.key_value, cross.output], strict=True)
                norm(layer.attention.layer_norm, block.cross_norm)
            for pair in pairs:
                linear(*pair)
    vocabulary = list(map(str, range(tokenizer.size)))
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    spec.config.bos_token = spec.config.decoder_start_token = str(tokenizer.start)
    spec.config.eos_token, spec.config.unk_token = str(tokenizer.end), str(tokenizer.unknown)
    spec.validate()
    spec.optimize()
    spec.save(str(folder))
    return ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=torch.get_num_threads())
