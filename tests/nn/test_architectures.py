import math
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import toys
from tercet.errors import InputError
from tercet.jobs.compose import Composer
from tercet.models.spec import ModelSpec
from tercet.nn.cache import Cache
from tercet.nn.initialisation import initialise
from tercet.nn.loss import token_loss
from tercet.nn.positions import Alibi, Rotary, Sinusoidal

every_pe = pytest.mark.parametrize("pe", toys.POSITIONS)
decoders = pytest.mark.parametrize("arch", ["decoder", "enc_dec"])


def memory_of(model):
    return model.encode(torch.randint(17, (2, 5))) if hasattr(model, "encoder") else None


@every_pe
@decoders
def test_the_future_cannot_leak(arch, pe):
    model = toys.model(arch, pe)
    tokens, memory = torch.randint(17, (2, 8)), memory_of(model)
    changed = torch.cat([tokens[:, :5], (tokens[:, 5:] + 1) % 17], dim=1)
    before, after = model.decode(tokens, memory), model.decode(changed, memory)

    assert torch.equal(before[:, :5], after[:, :5])
    assert not torch.allclose(before[:, 5], after[:, 5])


@every_pe
@pytest.mark.parametrize("arch", ["encoder", "enc_dec", "decoder"])
def test_padding_changes_nothing(arch, pe):
    model = toys.model(arch, pe)
    padded, real = torch.randint(17, (1, 9)), torch.arange(9)[None] < 4

    def read(tokens, real):
        memory = None if arch == "decoder" else model.encode(tokens, real)
        return memory.states if arch == "encoder" else model.decode(tokens, memory)

    assert_close(read(padded, real)[:, :4], read(padded[:, :4], None))


@every_pe
@decoders
def test_cached_decoding_equals_uncached(arch, pe):
    model = toys.model(arch, pe, d_k=6, d_v=5, qk_norm=True)
    tokens, memory, cache = torch.randint(17, (2, 9)), memory_of(model), Cache()

    pieces = [model.decode(piece, memory, cache) for piece in tokens.split([3, 1, 1, 4], dim=1)]

    assert_close(torch.cat(pieces, dim=1), model.decode(tokens, memory))


@every_pe
def test_an_encoder_knows_the_order_of_its_tokens_only_through_positions(pe):
    model, tokens, order = toys.model("encoder", pe), torch.arange(6)[None], [2, 0, 1, 5, 3, 4]
    alike = torch.allclose(model.encode(tokens[:, order]).states, model.encode(tokens).states[:, order], atol=1e-5)

    assert alike == (pe == "none")


def test_sinusoids_interleave_as_in_the_paper_and_stay_exact_under_bf16():
    with torch.autocast("cpu"):
        table = Sinusoidal(toys.config()).embed(torch.zeros(1, 300, 24), torch.arange(300))[0]

    assert table[257, 6] == pytest.approx(math.sin(257 / 10000 ** (6 / 24)), abs=1e-4)
    assert table[257, 7] == pytest.approx(math.cos(257 / 10000 ** (6 / 24)), abs=1e-4)


def test_rotary_scores_depend_on_distance_alone():
    rotary, (q, k) = Rotary(toys.config()), torch.randn(2, 1, 1, 1, 8)

    def score(at, key_at):
        return (rotary.rotate(q, torch.tensor([at])) * rotary.rotate(k, torch.tensor([key_at]))).sum()

    assert_close(score(5, 2), score(40, 37))
    assert not torch.isclose(score(5, 2), score(5, 3))


@pytest.mark.parametrize("n_heads", [3, 8, 12])
def test_alibi_has_the_slopes_of_bloom(n_heads):
    bloom = pytest.importorskip("transformers.models.bloom.modeling_bloom")
    theirs = bloom.build_alibi_tensor(torch.ones(1, 2), n_heads, torch.float32)[:, 0, 1]

    assert_close(Alibi(toys.config(n_heads=n_heads)).slopes, theirs)


def test_a_text_longer_than_a_learned_table_is_refused():
    with pytest.raises(InputError, match=r"has 9 tokens.*model.max_length=8"):
        toys.model("decoder", "learned", max_length=8).decode(torch.zeros(1, 9, dtype=torch.int64))


@pytest.mark.parametrize(
    ("overrides", "vocab_size", "expected"),
    [
        ("size=base recipe=vaswani", 37_000, 63_082_496),
        ("size=bert_base recipe=bert task=mlm_nsp", 30_522, 110_106_428),
        ("size=gpt2 recipe=gpt2 task=lm", 50_257, 124_439_808),
    ],
)
def test_published_models_have_their_number_of_parameters(overrides, vocab_size, expected):
    spec = ModelSpec.of(Composer().config(overrides.split()))
    with torch.device("meta"):
        model = spec.build_transformer(spec.build_task(SimpleNamespace(size=vocab_size)))

    assert model.count_parameters() == expected


def test_variants_start_alike_wherever_they_are_alike():
    def start(pe, seed, **changes):
        model = toys.built("enc_dec", pe, 17, **changes)
        initialise(model, seed)
        return model.weights()

    plain, variant = start("sinusoidal", 1), start("learned", 1, n_layers=3)

    assert all(torch.equal(value, variant[name]) for name, value in plain.items())
    assert not torch.equal(plain["embedder.tokens.weight"], start("sinusoidal", 2)["embedder.tokens.weight"])


def test_offsets_start_at_zero_and_move_the_input_but_not_the_tied_output():
    plain, offset = (toys.built("decoder", "rope", 17, embedding_offsets=own) for own in (False, True))
    tokens, states = torch.tensor([[3, 5, 3]]), torch.randn(2, 24)
    for model in (plain, offset):
        initialise(model, 1)
    assert torch.equal(offset(tokens), plain(tokens))

    offset.embedder.offsets.weight.data[3] = 1
    moved = offset.embedder(tokens, None) - plain.embedder(tokens, None)

    assert_close(moved[0, :, 0], torch.tensor([1.0, 0, 1]) * 24**0.5)
    assert torch.equal(offset.token_head(states), plain.token_head(states))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("n_targets", [0, 7, 700])
def test_the_chunked_loss_and_its_gradients_equal_cross_entropy(smoothing, n_targets):
    torch.manual_seed(0)
    inputs = [
        torch.randn(*shape, dtype=torch.float64).requires_grad_() for shape in [(n_targets, 8), (5000, 8), (5000,)]
    ]
    logits = F.linear(*inputs)
    targets = torch.where(torch.rand(n_targets) < 0.5, logits.argmax(-1), 3)
    expected = F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)

    scored = token_loss(*inputs, targets, smoothing)

    assert_close(scored.objective, expected)
    assert_close(scored.nats, F.cross_entropy(logits, targets, reduction="none"))
    assert torch.equal(scored.correct, logits.argmax(-1) == targets)
    assert_close(torch.autograd.grad(3 * scored.objective, inputs), torch.autograd.grad(3 * expected, inputs))


def test_a_confident_miss_has_a_finite_loss_in_fp32_under_bf16():
    with torch.autocast("cpu"):
        scored = token_loss(torch.ones(1, 1), torch.tensor([[512.0], [0.0]]), None, torch.tensor([1]), 0.0)

    assert (scored.nats.dtype, scored.nats.item()) == (torch.float32, 512)
