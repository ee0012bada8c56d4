import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import toys
from tercet.nn.attention import Mask, Memory, SelfAttention, attention_weights, build_mask
from tercet.nn.block import Block, SideInputs
from tercet.nn.layers import Dropout

REAL = torch.tensor([[True] * 5, [True] * 3 + [False] * 2])
DISTANCES = torch.arange(5)[:, None] - torch.arange(5)


def unrotated(x):
    return x


@pytest.mark.parametrize(("d_k", "d_v"), [(None, None), (5, 11)])
@pytest.mark.parametrize("real", [None, REAL])
@pytest.mark.parametrize("causal", [False, True])
def test_fused_attention_equals_the_written_out_formula(d_k, d_v, real, causal):
    layer = toys.randomised(SelfAttention(toys.config(d_k=d_k, d_v=d_v)))
    x, mask = torch.randn(2, 5, 24), build_mask(real, causal=(torch.arange(5),) * 2 if causal else None)
    q, k, v = map(layer.split_heads, layer.qkv(x).split(layer.qkv.widths, dim=-1))
    scores = q @ k.mT / math.sqrt(d_k or 8)
    if real is not None:
        scores = scores.masked_fill(~real[:, None, None], -math.inf)
    if causal:
        scores = scores.masked_fill(DISTANCES < 0, -math.inf)

    assert_close(attention_weights(q, k, mask), scores.softmax(-1))
    assert_close(layer(x, mask, unrotated, None), layer.output((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)))


def copy_block(block, theirs):
    pairs = [(block.feed_forward.expand, theirs.linear1), (block.feed_forward.output, theirs.linear2)]
    pairs += [(block.attention.output, theirs.self_attn.out_proj), (block.attention_norm, theirs.norm1)]
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = block.attention.qkv.parameters()
    if isinstance(theirs, nn.TransformerDecoderLayer):
        cross = block.cross_attention
        theirs.multihead_attn.in_proj_weight.data = torch.cat([cross.query.weight, cross.key_value.weight])
        theirs.multihead_attn.in_proj_bias.data = torch.cat([cross.query.bias, cross.key_value.bias])
        pairs += [(cross.output, theirs.multihead_attn.out_proj), (block.cross_norm, theirs.norm2)]
        pairs += [(block.feed_forward_norm, theirs.norm3)]
    else:
        pairs += [(block.feed_forward_norm, theirs.norm2)]
    for ours, their in pairs:
        their.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("norm", ["post", "pre"])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_blocks_equal_the_layers_of_torch(norm, activation):
    config = toys.config(norm=norm, activation=activation)
    settings = {"dropout": 0.0, "activation": activation, "batch_first": True, "norm_first": norm == "pre"}
    encoder, decoder = toys.randomised(Block(config)), toys.randomised(Block(config.at(cross=True)))
    their_encoder = nn.TransformerEncoderLayer(24, 3, 40, **settings)
    their_decoder = nn.TransformerDecoderLayer(24, 3, 40, **settings)
    copy_block(encoder, their_encoder)
    copy_block(decoder, their_decoder)
    x, y = torch.randn(2, 2, 5, 24)

    both_ways = SideInputs(REAL, build_mask(REAL), unrotated, None, None)
    causal = SideInputs(REAL, Mask(causal=True), unrotated, Memory(x, build_mask(REAL)), None)

    assert_close(encoder(x, both_ways), their_encoder(x, src_key_padding_mask=~REAL))
    assert_close(
        decoder(y, causal),
        their_decoder(y, x, tgt_mask=DISTANCES < 0, memory_key_padding_mask=~REAL),
    )


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(1, 6), st.booleans())
def test_a_mask_allows_exactly_the_real_keys_that_are_not_in_the_future(lengths, n_queries, causal):
    real = torch.arange(6) < torch.tensor(lengths)[:, None]
    queries = torch.arange(6)[-n_queries:]
    mask = build_mask(real, causal=(queries, torch.arange(6)) if causal else None)

    seen = attention_weights(torch.zeros(len(lengths), 1, n_queries, 2), torch.zeros(len(lengths), 1, 6, 2), mask) > 0

    expected = [[[key < n and not (causal and key > q) for key in range(6)] for q in queries.tolist()] for n in lengths]
    assert seen[:, 0].tolist() == expected


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("pe", toys.POSITIONS)
def test_a_fully_padded_row_gives_no_nan(pe, dtype):
    model = toys.model("enc_dec", pe)
    tokens = torch.randint(17, (2, 4))
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        states = model.decode(tokens, model.encode(tokens, torch.tensor([[True] * 4, [False] * 4])))
    states.sum().backward()

    assert states.dtype == torch.float32
    assert states.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_dropout_drops_its_share_keeps_the_mean_and_rests_in_evaluation():
    torch.manual_seed(0)
    ones, dropout = torch.ones(400_001), Dropout(0.1)
    dropped = dropout(ones)

    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.mean() == pytest.approx(1, abs=0.003)
    assert not torch.equal(dropped, dropout(ones))
    assert torch.equal(dropout.eval()(ones), ones)


def test_attention_dropout_rests_in_evaluation():
    model, tokens = toys.model("decoder", attention_dropout=0.5), torch.randint(17, (2, 6))

    assert torch.equal(model.decode(tokens), model.decode(tokens))
    assert not torch.equal(model.train().decode(tokens), model.decode(tokens))
