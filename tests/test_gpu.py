"""On a real GPU. `scripts/gpu-check --cpu` tries these tests themselves, with TERCET_TEST_DEVICE=cpu."""

import os

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import tercet
import toys
from harness import only_run, result, rows, same_bits, train
from tercet.nn.positions import Relative

DEVICE = os.environ.get("TERCET_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
ON_DEVICE = [f"trainer.accelerator={'cpu' if DEVICE == 'cpu' else 'gpu'}", "trainer.devices=1"]
FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]

pytestmark = pytest.mark.skipif(DEVICE is None, reason="there is no CUDA GPU")


@pytest.mark.parametrize(
    ("task", "precision"), [("translation", "bf16-mixed"), ("lm", "16-mixed"), ("mlm_nsp", "bf16-mixed")]
)
def test_mixed_precision_on_a_gpu_follows_fp32_on_a_cpu(tmp_path, corpus, task, precision):
    settings = [*corpus[task], "model.dropout=0", "trainer.max_steps=10", "optim=adamw"]
    train(tmp_path / "cpu", *settings).succeeded()
    train(tmp_path / "gpu", *settings, *ON_DEVICE, f"trainer.precision={precision}").succeeded()
    cpu, gpu = only_run(tmp_path / "cpu"), only_run(tmp_path / "gpu")

    assert [row["train/loss"] for row in rows(gpu)] == pytest.approx([row["train/loss"] for row in rows(cpu)], abs=0.05)
    assert tercet.load(gpu, device="cpu").evaluate()["test/loss"] == pytest.approx(
        result(gpu)["metrics"]["test/loss"], rel=1e-3
    )


@pytest.mark.skipif(DEVICE != "cuda", reason="only CUDA has graphs")
def test_cuda_graphs_follow_eager_launches(tmp_path, corpus):
    for way in ("false", "cuda_graphs"):
        train(tmp_path / way, *corpus["lm"], *ON_DEVICE, "trainer.max_steps=20", f"trainer.compile={way}").succeeded()
    eager, graphs = only_run(tmp_path / "false"), only_run(tmp_path / "cuda_graphs")

    assert result(graphs)["resolved"]["compile"]
    assert result(graphs)["metrics"] == pytest.approx(result(eager)["metrics"], rel=1e-2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("pe", toys.POSITIONS)
def test_every_attention_takes_a_fused_kernel_and_a_padded_row_gives_no_nan(pe, dtype):
    model = toys.model("enc_dec", pe, d_model=128, n_heads=2).to(DEVICE).train()
    tokens = torch.randint(17, (3, 13), device=DEVICE)
    real = torch.arange(13, device=DEVICE) < torch.tensor([[13], [5], [0]], device=DEVICE)

    with sdpa_kernel(FUSED), torch.autocast(DEVICE, dtype):  # With the plain kernel ruled out, it would raise.
        states = model.decode(tokens, model.encode(tokens, real))
    states.mean().backward()

    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("pe", ["rope", "alibi"])
def test_grouped_keys_take_a_fused_kernel_and_give_the_states_of_a_cpu(pe):
    model, tokens = toys.model("enc_dec", pe, d_model=128, n_heads=4, n_kv_heads=2), torch.randint(17, (3, 40))
    for parameter in model.parameters():
        parameter.data *= 0.2 if parameter.ndim > 1 else 1  # Sharper scores would magnify the rounding.
    expected = model.decode(tokens, model.encode(tokens))

    with sdpa_kernel(FUSED), torch.autocast(DEVICE, torch.float16):
        found = model.to(DEVICE).decode(tokens.to(DEVICE), model.encode(tokens.to(DEVICE)))

    torch.testing.assert_close(found.cpu(), expected, atol=0.02, rtol=0.02)


def test_a_relative_bias_learns_where_nothing_else_does():
    model = toys.model("decoder", "none", d_model=128, n_heads=2).requires_grad_(False)
    model.decoder.positions = Relative(model.config)
    model.to(DEVICE).decode(torch.randint(17, (3, 64), device=DEVICE))[..., 0].sum().backward()

    assert 0 < model.decoder.positions.table.weight.grad.norm() < torch.inf


def test_a_deterministic_run_on_a_gpu_resumes_to_the_same_bits(tmp_path, corpus):
    settings = [*corpus["translation"], "trainer.max_steps=30", *ON_DEVICE, "trainer.deterministic=true"]
    train(tmp_path / "calm", *settings).succeeded()
    train(tmp_path / "stopped", *settings, "trainer.max_time=0.000001").succeeded()
    train(tmp_path / "stopped", *settings).succeeded()

    assert same_bits(only_run(tmp_path / "calm"), only_run(tmp_path / "stopped"))
