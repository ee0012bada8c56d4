"""What the GPU path rests on, as far as a CPU can show it."""

import os
import subprocess
import sys
import weakref
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import toys
from harness import ROOT, SMALL
from tercet.data.batching import micro_batch
from tercet.distributed import World
from tercet.errors import InputError
from tercet.jobs.launch import run_alone
from tercet.training import compiling, estimate
from tercet.training.estimate import flops_per_token
from tercet.training.module import TaskModule
from tercet.training.run_spec import RunSpec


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


def test_compiling_blocks_turns_itself_on_for_long_runs_on_a_gpu_alone(plan_of, corpus, monkeypatch):
    monkeypatch.setattr(compiling, "_missing_for_cuda", lambda: None)
    short, long = (plan_of(*corpus["lm"], "size=gpt2", f"trainer.max_steps={steps}") for steps in (1000, 10**6))
    choices = [(short, "cuda"), (long, "cuda"), (long, "cpu")]
    specs = [RunSpec.of(plan, World(kind), "32-true") for plan, kind in choices]

    assert [spec.step.compiled for spec in specs] == [None, "blocks", None]


@pytest.mark.parametrize("missing", ["Triton", "a C compiler", "Python's headers", None])
def test_without_its_tools_a_long_run_is_not_compiled_and_says_so(plan_of, corpus, tmp_path, monkeypatch, missing):
    for name, tool in {"gcc": "a C compiler", "Python.h": "Python's headers"}.items():
        if tool != missing:
            (tmp_path / name).touch(0o755)
    long = [*corpus["lm"], "size=gpt2", "trainer.max_steps=1000000"]
    auto, asked, said = plan_of(*long), plan_of(*long, "trainer.compile=true"), []
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
    monkeypatch.setattr(compiling, "find_spec", lambda name: missing != "Triton")
    monkeypatch.setattr(compiling, "notice_once", said.append)

    assert RunSpec.of(auto, World("cuda"), "32-true").step.compiled == (None if missing else "blocks")
    assert [f"needs {missing}" in line for line in said] == ([True] if missing else [])
    if missing:
        with pytest.raises(InputError, match=f"trainer.compile=true needs {missing}"):
            RunSpec.of(asked, World("cuda"), "32-true")


@pytest.mark.parametrize(
    ("name", "teraflops"),
    [("NVIDIA H100 80GB HBM3", 989), ("NVIDIA H100 PCIe", 756), ("NVIDIA A100-SXM4-80GB", 312), ("NVIDIA L40S", 362)],
)
def test_a_device_is_known_by_its_name_unless_it_is_sliced(name, teraflops):
    assert estimate.peak_flops(name) == teraflops * 1e12
    assert estimate.peak_flops(f"{name} MIG 1g.10gb") is None


def test_the_flops_of_a_token_are_six_for_each_weight_and_attended_channel(plan_of, corpus):
    plan = plan_of(*SMALL, *corpus["lm"])
    matrices, attention = 4 * 32 * 32 + 2 * 32 * 64 + 32 * plan.task.tokenizer.size, 2 * 48 * 32

    assert flops_per_token(plan) == 6 * (matrices + attention)


@pytest.mark.slow
def test_blocks_are_compiled_under_activation_checkpointing_too(plan_of, corpus, tmp_path, monkeypatch):
    torch.compiler.reset()
    calls = []

    def backend(graph, inputs):
        return lambda *arguments: calls.append(graph) or graph(*arguments)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    both = ["trainer.compile=true", "trainer.activation_checkpointing=true", "trainer.max_steps=3"]
    run_alone(plan_of(*SMALL, *corpus["lm"], *both, f"output_dir={tmp_path}").config)

    assert len(calls) == 2 * 3  # In each step's forward pass, and again in its backward pass.


class Memory(TorchDispatchMode):
    """The most bytes that the tensors made under it held at once, and the types that were gathered."""

    def __init__(self):
        super().__init__()
        self.held, self.peak, self.gathered = weakref.WeakSet(), 0, []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if DTensor in types:
            return NotImplemented  # It comes back as operations on the shards.
        result = operator(*arguments, **options or {})
        if "allgather" in str(operator):
            self.gathered.append(arguments[1].dtype)
        self.held.update(one.untyped_storage() for one in tree_leaves(result) if type(one) is torch.Tensor)
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.held))
        return result


def test_under_fsdp_blocks_are_gathered_in_16_bits_and_memory_falls_with_the_ranks(plan_of, corpus):
    plan = plan_of(*SMALL, *corpus["lm"], "trainer=fsdp", "model.n_layers=24", "model.d_ff=512")

    def step_on(n_ranks):
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=n_ranks)
        try:
            world = World(size=n_ranks)
            step = RunSpec.of(plan, world, "bf16-mixed").step
            module = TaskModule(plan.starting_model(), plan.spec, plan.task, step, world)
            module._device_mesh = init_device_mesh("cpu", (n_ranks,), mesh_dim_names=("data_parallel",))
            module.configure_model()
            optimiser = module.configure_optimizers()
            with Memory() as passes, torch.autocast("cpu"):
                module(micro_batch(plan.batches.at(0), 0, 1)).objective.backward()
            with Memory() as update:
                optimiser.step()
            return passes.gathered, update.peak
        finally:
            torch.distributed.destroy_process_group()

    (gathered, on_two), (_, on_sixteen) = step_on(2), step_on(16)

    assert gathered == [torch.float32] + [torch.bfloat16] * 48  # The embeddings, then each block in both passes.
    assert on_sixteen < on_two / 3


@pytest.mark.slow
def test_the_gpu_check_passes_on_a_cpu():
    done = subprocess.run(
        [ROOT / "scripts/gpu-check", "--cpu"], env=os.environ | {"VENV": sys.prefix}, capture_output=True, text=True
    )
    table = done.stdout.partition("|---|---|")[2]

    assert done.returncode == 0, done.stdout + done.stderr
    assert table.count("the speed of transformers") == 6
    assert "17 passed in" in table
    assert "| A study of 2 small runs |" in table
