"""Grouped queries and windows give the plain formula's result, for the work and memory that they promise."""

import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import toys
from tercet.nn import kernels
from tercet.nn.attention import Mask, SelfAttention, WindowAttention, build_mask
from tercet.nn.cache import Cache

GROUPED = toys.config(n_heads=4, n_kv_heads=2)
LENGTH = 40
POSITIONS = torch.arange(LENGTH)
DISTANCES = POSITIONS[:, None] - POSITIONS
REAL = torch.tensor([[LENGTH], [LENGTH - 2]]) > POSITIONS
SLOPES = -torch.arange(4.0)[:, None, None] * DISTANCES.abs() / 9
MASKS = {
    "none": Mask(),
    "padding": build_mask(REAL),
    "causal": Mask(causal=True),
    "biased": build_mask(REAL, SLOPES),
    "biased and causal": build_mask(None, SLOPES, (POSITIONS, POSITIONS)),
}


def unrotated(x):
    return x


def formula(layer, x, mask, window=LENGTH):
    q, k, v = layer.queries_keys_values(x)
    k, v = k.repeat_interleave(2, dim=1), v.repeat_interleave(2, dim=1)
    scores = mask.apply(q @ k.mT / math.sqrt(6)).masked_fill(DISTANCES.abs() >= window, -math.inf)
    return layer.output((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


def assert_alike_with_gradients(found, expected, x):
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(one.square().sum(), x) for one in (found, expected)), atol=1e-4, rtol=1e-4)


class KeysGiven(TorchFunctionMode):
    """The shape of the keys of each call of the fused kernel."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            self.shapes.append(arguments[1].shape)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("mask", MASKS)
def test_grouped_keys_reach_the_fused_kernel_uncopied(mask):
    layer, x = toys.randomised(SelfAttention(GROUPED)), torch.randn(2, LENGTH, 24, requires_grad=True)
    with KeysGiven() as keys, sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # The plain kernel would copy them itself.
        found = layer(x, MASKS[mask], unrotated, None)

    assert keys.shapes == [(2, 2, LENGTH, 6)]
    assert_alike_with_gradients(found, formula(layer, x, MASKS[mask]), x)


def test_an_attend_of_the_users_own_gets_keys_for_each_head():
    class Mine(SelfAttention):
        def attend(self, queries, keys, values, mask):
            return keys.size(1), values.size(1)

    assert Mine(GROUPED)(torch.randn(1, 3, 24), Mask(), unrotated, None) == (4, 4)


@pytest.mark.parametrize("window", [3, 11])
@pytest.mark.parametrize("mask", MASKS)
def test_a_window_taken_in_bands_equals_the_masked_formula(monkeypatch, mask, window):
    monkeypatch.setattr(kernels, "_CPU_BAND", 7)
    layer, x = toys.randomised(WindowAttention(GROUPED, window)), torch.randn(2, LENGTH, 24, requires_grad=True)

    assert_alike_with_gradients(layer(x, MASKS[mask], unrotated, None), formula(layer, x, MASKS[mask], window), x)


def test_a_windows_work_grows_with_the_length_and_not_with_its_square():
    def flops(length):
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            WindowAttention(GROUPED, 32)(torch.randn(1, length, 24), Mask(causal=True), unrotated, None)
        return counter.get_total_flops()

    assert flops(4096) == pytest.approx(4 * flops(1024), rel=0.03)


@pytest.mark.parametrize("beam_search", [False, True])
@pytest.mark.parametrize("mask", ["causal", "biased and causal"])
@torch.no_grad()
def test_a_window_decodes_from_a_cache_that_does_not_grow(mask, beam_search):
    layer, x, cache = toys.randomised(WindowAttention(GROUPED, 4)), torch.randn(2, LENGTH, 24), Cache()
    outputs, held = [], []
    for at in range(LENGTH):
        bias = None if mask == "causal" else SLOPES[:, at : at + 1, : at + 1]
        outputs.append(layer(x[:, at : at + 1], build_mask(None, bias), unrotated, cache))
        held.append(len(cache._past[layer][0].room))
        if beam_search:
            cache.keep_hypotheses(torch.arange(2))

    assert_close(torch.cat(outputs, dim=1), formula(layer, x, MASKS[mask], window=4))
    assert max(held) <= 2 * (4 + 1)


@pytest.mark.slow
def test_a_window_compiles_without_a_break(monkeypatch):
    monkeypatch.setattr(kernels, "_CPU_BAND", 16)
    torch.compiler.reset()
    layer, x = toys.randomised(WindowAttention(GROUPED, 5)), torch.randn(2, LENGTH, 24)
    compiled = torch.compile(layer, backend="eager", dynamic=True, fullgraph=True)

    assert_close(compiled(x, MASKS["causal"], unrotated, None), formula(layer, x, MASKS["causal"], window=5))
