"""The parts that the config picks, in every combination and against `transformers`."""

import copy
import itertools
import random
import re
import runpy
from functools import cache
from types import SimpleNamespace
from typing import get_args

import pytest
import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import toys
from harness import PROCESSES, ROOT
from tercet.jobs.compose import Composer
from tercet.models.spec import ModelSpec
from tercet.nn.block import ShortConvolution
from tercet.nn.cache import Cache
from tercet.nn.config import Activation
from tercet.nn.initialisation import initialise
from tercet.training.optimiser import whole

GROUPS = ("pe", "attention", "ffn", "norm_layer")
PARTS = {group: sorted(path.stem for path in (ROOT / "conf" / group).iterdir()) for group in GROUPS}
PARTS = {group: [choice for choice in choices if choice != "hybrid"] for group, choices in PARTS.items()}
PARTS["n_kv_heads"] = [None, 2]
SETTINGS = {"arch": ["encoder", "enc_dec", "decoder"], "norm": ["pre", "post"], "qk_norm": [False, True]}


def combinations(choices):
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def built(*overrides, vocab_size=17):
    spec = ModelSpec.of(Composer().config(["task=lm", *overrides]))
    return spec.build_transformer(spec.build_task(SimpleNamespace(size=vocab_size)))


@cache
def component(group, choice):
    return getattr(Composer().config([f"{group}={choice}"]), group) | ({"window": 3} if choice == "window" else {})


def can_be_built(combination):
    """A recurrent mixer serves no encoder, and has no scores for a position bias."""
    if combination["attention"] in ("full", "window"):
        return True
    return combination["arch"] == "decoder" and combination["pe"] not in ("alibi", "relative")


def model_of(combination):
    sizes = {"d_model": 16, "n_heads": 4, "n_layers": 1, "d_ff": 24, "max_length": 16}
    settings = {key: value for key, value in combination.items() if key not in (*GROUPS, "arch")}
    spec = ModelSpec(
        arch=combination["arch"],
        task={"name": "lm", "_target_": "tercet.tasks.lm.LanguageModelling"},
        model=toys.config(**sizes, **settings),
        data=SimpleNamespace(length=16),
        **{group: component(group, combination[group]) for group in GROUPS},
    )
    return toys.randomised(spec.build_transformer(spec.build_task(SimpleNamespace(size=17))))


def check_one_rank(model, tokens):
    real = torch.arange(8) < torch.tensor([[8], [3]])

    def read(tokens, real):
        memory = None if model.arch == "decoder" else model.encode(tokens, real)
        return memory.states if model.arch == "encoder" else model.decode(tokens, memory)

    assert_close(read(tokens, real)[1:, :3], read(tokens[1:, :3], None))
    if model.arch != "encoder":
        memory, cache = model.encode(tokens, real) if model.arch == "enc_dec" else None, Cache()
        changed = torch.cat([tokens[:, :5], (tokens[:, 5:] + 1) % 17], dim=1)
        before, after = model.decode(tokens, memory), model.decode(changed, memory)
        assert torch.equal(before[:, :5], after[:, :5])
        assert not torch.allclose(before[:, 5], after[:, 5])
        with torch.no_grad():
            pieces = [model.decode(piece, memory, cache) for piece in tokens.split([3, 1, 3, 1], dim=1)]
        assert_close(torch.cat(pieces, dim=1), before)


def check_two_ranks(model, tokens, rank, sharded):
    def gradients(module, rows):
        module(rows, rows if model.arch == "enc_dec" else None).square().mean().backward()
        return [whole(parameter.grad) for parameter in module.parameters()]

    twin = copy.deepcopy(model)
    spread = (
        fully_shard(twin, mesh=distributed.init_device_mesh("cpu", (2,))) if sharded else DistributedDataParallel(twin)
    )
    assert_close(gradients(spread, tokens[rank, None]), gradients(model, tokens))


def check_all(rank, meeting, chosen):
    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    for number, combination in enumerate(chosen):
        model, tokens = model_of(combination), torch.randint(17, (2, 8))
        try:
            if number % 2 == rank:
                check_one_rank(model, tokens)
            check_two_ranks(model, tokens, rank, sharded=number % 5 == 0)
        except AssertionError as error:
            error.add_note(str(combination))
            raise
    distributed.barrier()  # A rank that left now could cut off the other's last gather.
    distributed.destroy_process_group()


@pytest.mark.parametrize(
    "crossed", [pytest.param({}, id="parts"), pytest.param(SETTINGS, id="all", marks=pytest.mark.slow)]
)
def test_no_combination_sees_the_future_or_padding_or_differs_with_a_cache_or_on_two_ranks(tmp_path, crossed):
    """The settings that are not crossed with the parts are drawn."""
    draw, drawn = random.Random(0), SETTINGS | {"activation": get_args(Activation)}
    drawn |= {"short_conv": [False, True], "embedding_offsets": [False, True]}
    chosen = [{key: draw.choice(of) for key, of in drawn.items()} | one for one in combinations(PARTS | crossed)]
    chosen = list(filter(can_be_built, chosen))
    jobs = [{"job": (rank, tmp_path / "meeting", chosen)} for rank in (0, 1)]
    ranks = [PROCESSES.Process(target=runpy.run_path, args=(__file__, job, "__main__")) for job in jobs]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()

    assert [rank.exitcode for rank in ranks] == [0, 0]


def test_a_window_hides_what_is_that_far_away_on_either_side():
    model = model_of({"arch": "encoder", "pe": "none", "attention": "window", "ffn": "mlp", "norm_layer": "rmsnorm"})
    tokens = torch.arange(9)[None]

    moved = (model(tokens) - model(tokens.where(tokens != 4, 12)))[0].abs().amax(dim=-1) > 0

    assert moved.nonzero().flatten().tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize(("causal", "padding"), [(True, (2, 0)), (False, (1, 1))])
def test_the_short_convolution_is_a_depthwise_one_whose_own_tap_is_one(causal, padding):
    layer, x = toys.randomised(ShortConvolution(toys.config(d_model=12).at(causal=causal))), torch.randn(2, 5, 12)
    taps = list(layer.weight)
    taps.insert(padding[0], torch.ones(12))

    expected = F.conv1d(F.pad(x.mT, padding), torch.stack(taps, dim=1)[:, None], groups=12).mT

    assert_close(layer(x, torch.ones(2, 5, dtype=torch.bool), None), expected)


def assert_same_logits_and_gradients(ours, theirs, names, inputs, their_inputs):
    """`names` gives, for one of our weights, those of theirs that it is made of."""
    stock = dict(theirs.named_parameters())
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            for own, piece in zip(names(name), parameter.split([len(stock[own]) for own in names(name)]), strict=True):
                stock[own].copy_(piece)
    logits, expected = ours(*inputs), theirs.eval()(**their_inputs).logits
    for scores in (logits, expected):
        scores.log_softmax(dim=-1)[..., 3].mean().backward()

    assert ours.count_parameters() == theirs.num_parameters()
    assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    for name, parameter in ours.named_parameters():
        assert_close(parameter.grad, torch.cat([stock[own].grad for own in names(name)]), rtol=1e-4, atol=1e-5)


def renamed(name, changes):
    for ours, theirs in changes.items():
        name = re.sub(ours, theirs, name)
    return [re.sub(r"\{.*\}", part, name) for part in re.sub(r".*\{|\}.*", "", name).split(",")]


SIZES = ["model.d_model=24", "model.n_heads=4", "model.n_layers=2", "model.d_ff=40"]


def test_recipe_llama_is_the_llama_of_transformers():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 24, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 40}
    config = transformers.LlamaConfig(**sizes, num_key_value_heads=2, vocab_size=17, rms_norm_eps=1e-5)
    changes = {
        "embedder.tokens": "model.embed_tokens",
        "token_head.table": "lm_head",
        "decoder.output_norm": "model.norm",
        "decoder.blocks": "model.layers",
        "attention_norm": "input_layernorm",
        "feed_forward_norm": "post_attention_layernorm",
        "attention.qkv": "self_attn.{q,k,v}_proj",
        "attention.output": "self_attn.o_proj",
        "feed_forward.expand": "mlp.{gate,up}_proj",
        "feed_forward.output": "mlp.down_proj",
    }
    ours, tokens = toys.randomised(built("recipe=llama", *SIZES, "model.n_kv_heads=2")), torch.randint(17, (2, 40))

    assert_same_logits_and_gradients(
        ours,
        transformers.LlamaForCausalLM(config),
        lambda name: renamed(name, changes),
        [tokens],
        {"input_ids": tokens},
    )


def test_recipe_t5_is_the_t5_of_transformers_and_starts_as_it_does():
    transformers = pytest.importorskip("transformers")
    config = transformers.T5Config(d_model=24, num_heads=4, d_kv=6, num_layers=2, d_ff=40, vocab_size=17)
    changes = {
        "embedder.tokens": "shared",
        "positions.table": "block.0.layer.0.SelfAttention.relative_attention_bias",
        "output_norm": "final_layer_norm",
        r"\.attention_norm": ".layer.0.layer_norm",
        r"\.attention.qkv": ".layer.0.SelfAttention.{q,k,v}",
        r"\.attention.output": ".layer.0.SelfAttention.o",
        "cross_norm": "layer.1.layer_norm",
        "cross_attention.query": "layer.1.EncDecAttention.q",
        "cross_attention.key_value": "layer.1.EncDecAttention.{k,v}",
        "cross_attention.output": "layer.1.EncDecAttention.o",
        r"(encoder.*)feed_forward": r"\1layer.1.DenseReluDense",
        "feed_forward": "layer.2.DenseReluDense",
        "DenseReluDense_norm": "layer_norm",
        "expand": "wi",
        r"Dense\.output": "Dense.wo",
        "blocks": "block",
    }
    ours, theirs = built("recipe=t5", "arch=enc_dec", *SIZES), transformers.T5ForConditionalGeneration(config)
    initialise(ours, seed=1)
    for name, parameter in ours.named_parameters():
        stock = [theirs.get_parameter(own) for own in renamed(name, changes)]
        for piece, expected in zip(parameter.chunk(len(stock)), stock, strict=True):
            assert piece.std().item() == pytest.approx(expected.std().item(), rel=0.3), name
    source, target = torch.randint(17, (2, 2, 150))  # Longer than the buckets reach.

    assert_same_logits_and_gradients(
        toys.randomised(ours),
        theirs,
        lambda name: renamed(name, changes),
        [target, source],
        {"input_ids": source, "decoder_input_ids": target},
    )


if __name__ == "__main__":  # In a rank's process.
    check_all(*globals()["job"])
