"""oneDNN's products, which an AMD processor takes in fp32, give what torch's own do. Here any processor takes them."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from tercet.nn import kernels
from tercet.nn.loss import token_loss

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="torch has no oneDNN")


@pytest.fixture(autouse=True)
def by_onednn(monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN", True)
    monkeypatch.setattr(kernels, "_AVX512", True)
    torch.manual_seed(0)


def operands(shape, n_outputs):
    drawn = torch.randn(shape), torch.randn(n_outputs, shape[-1]) / 10, torch.randn(n_outputs)
    return [tensor.requires_grad_() for tensor in drawn]


def with_gradients(compute, inputs):
    """Its value, its gradients, and how often it called oneDNN."""
    with torch.profiler.profile() as profile:
        value = compute()
        gradients = torch.autograd.grad(value.sin().sum(), inputs)
    return [value, *gradients], sum(event.name == "mkldnn::_linear_pointwise" for event in profile.events())


@pytest.mark.parametrize("shape", [(64, 128), (3, 23, 128)])
@pytest.mark.parametrize("n_outputs", [80, 200])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_linear_layer_has_the_outputs_and_gradients_of_torchs(shape, n_outputs, frozen):
    x, weight, bias = operands(shape, n_outputs)
    inputs = [x] if frozen else [x, weight, bias]
    weight.requires_grad_(not frozen)

    ours, n_calls = with_gradients(lambda: kernels.linear(x, weight, bias), inputs)

    assert_close(ours, with_gradients(lambda: F.linear(x, weight, bias), inputs)[0], atol=1e-4, rtol=1e-4)
    assert n_calls == (2 if frozen else 3)


def test_the_loss_over_tokens_has_them_too():
    inputs, targets = operands((70, 32), 300), torch.randint(300, (70,))

    def plain():
        return F.cross_entropy(F.linear(*inputs), targets, label_smoothing=0.1)

    ours, n_calls = with_gradients(lambda: token_loss(*inputs, targets, 0.1).objective / 70, inputs)

    assert_close(ours, with_gradients(plain, inputs)[0], atol=1e-5, rtol=1e-4)
    assert n_calls == 3


def test_second_derivatives_and_torch_func_pass_through_a_linear_layer():
    x, weight, bias = operands((40, 128), 96)

    def derivatives(linear):
        [slope] = torch.autograd.grad(linear(x, weight, bias).sin().sum(), x, create_graph=True)
        functional = torch.func.grad(lambda weight: linear(x, weight, bias).sin().sum())(weight)
        return torch.autograd.grad(slope.square().sum(), weight), functional

    assert_close(derivatives(kernels.linear), derivatives(F.linear), atol=1e-3, rtol=1e-3)


def test_a_counter_sees_every_flop_and_no_filling():
    x, weight, bias = operands((40, 128), 96)

    with FlopCounterMode(display=False) as counter:
        kernels.linear(x, weight, bias).sum().backward()

    assert counter.get_total_flops() == 3 * 2 * 40 * 128 * 96
