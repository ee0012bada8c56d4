"""What the GPU path rests on, as far as a CPU can show it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounter

import toys
from harness import ROOT, SMALL
from tercet.jobs.claim import claim
from tercet.runs.folder import RunFolder
from tercet.training import compilation, overseer, utilisation
from tercet.training.estimate import flops_per_token
from tercet.training.fit import fit
from tercet.training.world import World


@pytest.mark.parametrize("pe", ["sinusoidal", "rope", "alibi"])
def test_each_kind_of_block_compiles_to_one_graph_for_all_batch_shapes(pe):
    torch.compiler.reset()
    model, counter = toys.model("enc_dec", pe, dropout=0.1).train(), CompileCounter()
    for block in model.blocks():
        block.compile(backend=counter, dynamic=True, fullgraph=True)  # A graph break would raise.

    for rows, source, target in [(5, 7, 11), (9, 13, 6), (2, 4, 4), (17, 19, 10)]:
        real = torch.arange(source) < torch.randint(1, source + 1, (rows, 1))
        model.decode(torch.randint(17, (rows, target)), model.encode(torch.randint(17, (rows, source)), real))

    assert counter.frame_count == 2


def test_compiling_turns_itself_on_for_long_runs_on_a_gpu_alone(plan_of, corpus, monkeypatch):
    monkeypatch.setattr(compilation, "find_spec", lambda name: True)
    short, long = (plan_of(*corpus["lm"], "size=gpt2", f"trainer.max_steps={steps}") for steps in (1000, 10**6))
    choices = [(short, True), (long, True), (long, False)]

    assert [compilation.resolve_compile(plan, World(gpu=gpu)) for plan, gpu in choices] == [False, True, False]


@pytest.mark.parametrize(
    ("name", "teraflops"),
    [("NVIDIA H100 80GB HBM3", 989), ("NVIDIA H100 PCIe", 756), ("NVIDIA A100-SXM4-80GB", 312), ("NVIDIA L40S", 362)],
)
def test_a_device_is_known_by_its_name_unless_it_is_sliced(name, teraflops):
    assert utilisation.peak_flops(name) == teraflops * 1e12
    assert utilisation.peak_flops(f"{name} MIG 1g.10gb") is None


def test_utilisation_is_the_models_flops_over_the_devices_peak(plan_of, corpus, tmp_path, monkeypatch):
    plan, rows = plan_of(*SMALL, *corpus["lm"], "trainer.max_steps=3"), []
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla T4")
    peak = utilisation.peak_tokens_per_second(plan, SimpleNamespace(gpu=True, device=None, size=1))
    monkeypatch.setattr(overseer, "peak_tokens_per_second", lambda *_: peak)
    fit(plan, World(), claim(plan, World(), RunFolder(tmp_path)).folder, "32-true", None, rows.append)

    matrices, attention = 4 * 32 * 32 + 2 * 32 * 64 + 32 * plan.task.tokenizer.size, 2 * 48 * 32
    assert flops_per_token(plan) == 6 * (matrices + attention)
    assert rows[-1]["perf/mfu"] == pytest.approx(rows[-1]["perf/tokens_per_second"] * flops_per_token(plan) / 65e12)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_at_a_small_size():
    small = [*SMALL[:4], "data.batch_tokens=64", "model.max_length=64", "data.length=64"]
    table = subprocess.check_output([sys.executable, ROOT / "benchmarks/gpu.py", *small], text=True)

    assert table.count("× (") == 3
