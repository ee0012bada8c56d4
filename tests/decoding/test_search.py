import itertools

import pytest
import torch

import toys
from tercet.decoding.beam import beam_search, best_moves, length_penalty
from tercet.decoding.sampling import Sampling, sample
from tercet.decoding.steps import CachedStepper

START, END = 0, 1


@torch.no_grad()
def search(model, sources, limits, beam, alpha=0.6):
    tokens = torch.nn.utils.rnn.pad_sequence(sources, batch_first=True)
    real = torch.arange(tokens.size(1)) < torch.tensor([len(source) for source in sources])[:, None]
    return beam_search(CachedStepper(model, model.encode(tokens, real)), torch.tensor(limits), START, END, beam, alpha)


@torch.no_grad()
def log_probs(model, source, written):
    states = model.decode(torch.tensor([[START, *written]]), model.encode(source[None]))
    return model.token_head(states[0]).log_softmax(-1)


@pytest.mark.parametrize("n_scores", [5, 512, 1000, 4099])
@pytest.mark.parametrize("width", [1, 3])
def test_the_best_moves_are_those_of_torchs_top_k(n_scores, width):
    torch.manual_seed(0)
    scores, log_probs = torch.randn(200, width), torch.randn(200, width, n_scores)
    log_probs[0, -1, -4:] += 9

    expected = (log_probs + scores[:, :, None]).flatten(1).topk(4)
    torch.testing.assert_close(best_moves(scores, log_probs, 4), tuple(expected))


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_what_exhaustive_search_finds(seed, alpha):
    model, source = toys.model("enc_dec", vocab_size=4, seed=seed), torch.tensor([2, 3, 2])

    def score(written):
        total = log_probs(model, source, written)[range(len(written) + 1), [*written, END]].sum()
        return total.item() / length_penalty(len(written) + 1, alpha)

    best = max((list(one) for n in range(5) for one in itertools.product([0, 2, 3], repeat=n)), key=score)
    [found] = search(model, [source], [5], beam=200, alpha=alpha)

    assert found.tokens == best
    assert found.score == pytest.approx(score(best), abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_beam_of_one_is_greedy(seed):
    model, source, written = toys.model("enc_dec", vocab_size=5, seed=seed), torch.tensor([2, 3, 4]), []
    while len(written) < 7 and (token := log_probs(model, source, written)[-1].argmax().item()) != END:
        written.append(token)

    assert search(model, [source], [8], beam=1)[0].tokens == written


@pytest.mark.parametrize("pe", toys.POSITIONS)
@pytest.mark.parametrize("beam", [1, 3])
def test_a_result_does_not_depend_on_what_shares_its_batch(pe, beam):
    model = toys.model("enc_dec", pe, vocab_size=9)
    sources, limits = [torch.randint(2, 9, (length,)) for length in (1, 6, 3, 4)], [3, 12, 7, 5]

    alone = [search(model, [source], [limit], beam, 2.0)[0] for source, limit in zip(sources, limits, strict=True)]
    together = search(model, sources, limits, beam, 2.0)

    assert [found.tokens for found in together] == [found.tokens for found in alone]
    assert [found.score for found in together] == pytest.approx([found.score for found in alone], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [p * p / 0.345 for p in (0.1, 0.5, 0.15, 0.25)]),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_p": 0.8}, [0, 0.5 / 0.9, 0.15 / 0.9, 0.25 / 0.9]),
    ],
)
def test_sampling_reshapes_the_distribution(settings, expected):
    reshaped = Sampling(**settings).probabilities(torch.tensor([0.1, 0.5, 0.15, 0.25]).log())

    assert reshaped.tolist() == pytest.approx(expected, abs=1e-6)


@torch.no_grad()
def test_sampling_goes_on_past_a_learned_table_and_follows_its_seed():
    model = toys.model("decoder", "learned", max_length=8)
    first, again, other = (
        list(sample(model, [2] * 20, 8, [0], Sampling(max_tokens=30, seed=seed))) for seed in (1, 1, 2)
    )

    assert len(first) == 30
    assert 0 not in first
    assert first == again != other
