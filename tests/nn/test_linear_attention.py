from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import toys
from tercet.decoding.beam import beam_search
from tercet.decoding.steps import CachedStepper
from tercet.errors import InputError
from tercet.nn import linear_attention as rules
from tercet.nn.attention import Mask, SelfAttention
from tercet.nn.cache import Cache
from tercet.nn.config import hybrid
from tercet.nn.linear_attention import GatedDeltaNet, GatedLinearAttention

MIXERS = {
    "linear": GatedLinearAttention,
    "linear with a convolution": partial(GatedLinearAttention, convolution=3),
    "deltanet": GatedDeltaNet,
    "negative eigenvalues": partial(GatedDeltaNet, negative_eigenvalues=True),
}
FORMS = {"gated": (rules.gated_chunks, rules.gated_step), "delta": (rules.delta_chunks, rules.delta_step)}


def by_the_papers(state, q, k, v, log_decay, beta=None):
    """Their equations, a token at a time, with their S of values by keys."""
    s, outputs = state.mT, []
    for t in range(q.size(2)):
        q_t, k_t, v_t, alpha = (x[:, :, t, :, None] for x in (q, k, v, log_decay.exp()))
        if beta is None:
            s = s @ torch.diag_embed(alpha[..., 0]) + v_t @ k_t.mT
        else:
            b = beta[:, :, t, :, None]
            s = alpha * s @ (torch.eye(k.size(-1)) - b * k_t @ k_t.mT) + b * v_t @ k_t.mT
        outputs.append((s @ q_t)[..., 0])
    return torch.stack(outputs, dim=2), s.mT


def step_by_step(step, state, *inputs):
    outputs = []
    for token in zip(*(x.split(1, dim=2) for x in inputs), strict=True):
        output, state = step(state, *token)
        outputs.append(output)
    return torch.cat(outputs, dim=2), state


def inputs_of(rule, length, dtype=torch.float64):
    torch.manual_seed(length)
    state, v = torch.randn(2, 3, 4, 5), torch.randn(2, 3, length, 5)
    q, k = torch.nn.functional.normalize(torch.randn(2, 2, 3, length, 4), dim=-1)
    gates = [-(torch.rand(2, 3, length, 4 if rule == "gated" else 1) ** 8)]
    if rule == "delta":
        gates.append(2 * torch.rand(2, 3, length, 1))
    return [x.to(dtype).requires_grad_() for x in (state, q, k, v, *gates)]


def with_gradients(form, inputs):
    results = form(*inputs)
    torch.manual_seed(0)
    return *results, *torch.autograd.grad(results, inputs, [torch.randn(x.shape).to(x) for x in results])


@pytest.mark.parametrize("length", [1, 7, 64, 131])
@pytest.mark.parametrize("rule", FORMS)
def test_chunks_and_steps_give_the_outputs_and_gradients_of_a_plain_loop(rule, length):
    chunks, step = FORMS[rule]
    inputs = inputs_of(rule, length)
    expected = with_gradients(by_the_papers, inputs)

    torch.testing.assert_close(with_gradients(chunks, inputs), expected)
    torch.testing.assert_close(with_gradients(partial(step_by_step, step), inputs), expected)


@pytest.mark.parametrize(("rule", "log_decay"), [("gated", -1.0), ("delta", -50.0)])
def test_the_strongest_decay_overflows_nothing_in_fp32(rule, log_decay):
    inputs = inputs_of(rule, 128, torch.float32)
    inputs[4] = torch.full_like(inputs[4], log_decay, requires_grad=True)

    found, expected = with_gradients(FORMS[rule][0], inputs), with_gradients(by_the_papers, inputs)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_delta_layer_is_that_of_qwen3_next():
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextConfig, Qwen3NextGatedDeltaNet

    ours = toys.randomised(GatedDeltaNet(toys.config(bias=False, d_v=5).at(causal=True)))
    heads = {"linear_num_key_heads": 3, "linear_num_value_heads": 3}
    widths = {"hidden_size": 24, "linear_key_head_dim": 8, "linear_value_head_dim": 5}
    theirs = Qwen3NextGatedDeltaNet(Qwen3NextConfig(**heads, **widths, rms_norm_eps=1e-5), layer_idx=0)

    def by_head(*matrices):
        return torch.cat([matrix.unflatten(0, (3, -1)) for matrix in matrices], dim=1).flatten(0, 1)

    theirs.load_state_dict(
        {
            "in_proj_qkvz.weight": by_head(*ours.qkv.weight.split(ours.qkv.widths), ours.output_gate.weight),
            "in_proj_ba.weight": by_head(*reversed(ours.forget_and_write.weight.chunk(2))),
            "conv1d.weight": ours.convolution.weight.T[:, None],
            "A_log": ours.log_rate,
            "dt_bias": ours.step_bias,
            "norm.weight": ours.head_norm.weight,
            "out_proj.weight": ours.output.weight,
        }
    )
    x = torch.randn(2, 70, 24)
    torch.testing.assert_close(ours(x, Mask(causal=True), None, None), theirs(x), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("mixer", [*MIXERS.values(), partial(hybrid, layers=[GatedDeltaNet, SelfAttention])])
@torch.no_grad()
def test_beam_search_with_the_state_finds_what_it_finds_without_a_cache(mixer):
    model = toys.model("decoder", parts={"attention": mixer})

    def search(cacheable):
        model.cacheable = cacheable
        stepper = CachedStepper(model, banned=[1])
        stepper.advance(torch.tensor([[5, 3, 9], [2, 2, 7], [4, 8, 6]]))
        return beam_search(stepper, torch.tensor([4, 10, 7]), start=0, end=2, beam=4, alpha=3.0)

    found, expected = search(True), search(False)
    assert max(len(hypothesis.tokens) for hypothesis in expected) > 5
    assert [hypothesis.tokens for hypothesis in found] == [hypothesis.tokens for hypothesis in expected]
    assert [hypothesis.score for hypothesis in found] == pytest.approx([h.score for h in expected], abs=1e-4)


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **kwargs or {})
        self.seen += [(func, x.shape) for x in tree_leaves((args, output)) if isinstance(x, torch.Tensor)]
        return output


@pytest.mark.parametrize("mixer", MIXERS)
@torch.no_grad()
def test_a_decoded_token_takes_the_same_operations_at_any_position(mixer):
    model = toys.model("decoder", parts={"attention": MIXERS[mixer]}, short_conv=True)

    def operations(position):
        cache = Cache()
        model.decode(torch.randint(17, (2, position)), cache=cache)
        with Shapes() as shapes:
            model.decode(torch.tensor([[3], [4]]), cache=cache)
        return shapes.seen

    assert operations(200) == operations(8) != []


@pytest.mark.parametrize("mixer", MIXERS)
def test_mixed_precision_only_rounds(mixer):
    layer, x = toys.randomised(MIXERS[mixer](toys.config().at(causal=True))), torch.randn(2, 70, 24)
    exact = layer(x, Mask(causal=True), None, None)
    with torch.autocast("cpu"):
        rounded = layer(x, Mask(causal=True), None, None)

    assert (rounded - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("arch", ["encoder", "enc_dec"])
def test_an_encoder_is_refused(arch):
    with pytest.raises(InputError, match=r"left to right.*arch=decoder"):
        toys.model(arch, parts={"attention": GatedDeltaNet})
