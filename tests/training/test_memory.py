"""Adapters, 16-bit weights and shards take the memory and the disk that they promise, and change no result."""

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.testing import assert_close
from torch.testing._internal.distributed.fake_pg import FakeStore

import stock
import tercet
from harness import SMALL, Command, only_run, same_bits, weights
from tercet.data.batching import micro_batch
from tercet.distributed import World
from tercet.jobs.launch import run_alone
from tercet.models import folder
from tercet.training.finetuning import add_to_mean, merged
from tercet.training.module import TaskModule
from tercet.training.run_spec import RunSpec

MATRIX = "decoder.blocks.0.attention.qkv.weight"
ADAPTERS = ["finetune.lora_rank=2", "trainer.max_steps=3", "data.batch_tokens=100", "data.length=24", "logger=none"]
AVERAGED = ["checkpoint.select=average", "checkpoint.average_last=3", "checkpoint.average_every_n_steps=1"]
AVERAGED += ["trainer.val_every_n_steps=3"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A model in bf16."""
    path = tmp_path_factory.mktemp("published")
    peer, _ = stock.save(path, "Qwen2ForCausalLM")
    peer.bfloat16().save_pretrained(path)
    return path


@pytest.fixture
def adapt(plan_of, corpus, published, tmp_path):
    """A function that trains adapters into a folder of the given name, and returns the run."""

    def run(name, *overrides):
        settings = [*corpus["lm"], f"init={published}", *ADAPTERS, "trainer.accelerator=cpu", *overrides]
        return run_alone(plan_of(*settings, f"output_dir={tmp_path / name}").config).folder

    return run


def module_of(plan, world, precision):
    step = RunSpec.of(plan, world, precision).step
    return TaskModule(plan.starting_model(), plan.spec, plan.task, step, world, plan.constant_weights)


def test_a_checkpoint_of_adapters_holds_no_frozen_weight_and_resumes_to_the_same_bits(adapt):
    calm = adapt("calm", *AVERAGED)
    adapt("stopped", *AVERAGED, "trainer.max_time=0.000001")
    resumed = adapt("stopped", *AVERAGED)
    stored = torch.load(calm / "checkpoints/last.ckpt", weights_only=True)
    names = [*stored["state_dict"], *stored["callbacks"]["Selection"]["weights"]]

    assert names
    assert all(".adapter." in name for name in names)
    assert same_bits(calm, resumed)

    (resumed / "model/model.safetensors").unlink()
    assert same_bits(calm, adapt("stopped", *AVERAGED))


def test_a_checkpoint_that_holds_all_weights_and_half_a_mean_still_resumes(adapt, plan_of, corpus, published):
    stopped = adapt("stopped", *AVERAGED, "trainer.max_time=0.000001")
    plan = plan_of(*corpus["lm"], f"init={published}", *ADAPTERS)
    stored = torch.load(stopped / "checkpoints/last.ckpt", weights_only=True)
    whole = {f"model.{name}": value for name, value in plan.starting_model().state_dict().items()}
    stored["state_dict"] = whole | stored["state_dict"]
    stored["callbacks"]["Selection"]["weights"] = {name: value / 3 for name, value in weights(stopped).items()}
    torch.save(stored | {"format": 2}, stopped / "checkpoints/last.ckpt")

    assert_close(weights(adapt("stopped", *AVERAGED)), weights(adapt("calm", *AVERAGED)))


def test_the_mean_of_adapters_is_the_mean_of_the_models_that_they_make():
    base, mean = {"layer.weight": torch.randn(5, 4)}, {}
    adapters = [
        {"layer.adapter.down.weight": torch.randn(2, 4), "layer.adapter.up.weight": torch.randn(5, 2)} for _ in range(3)
    ]
    for adapter in adapters:
        add_to_mean(mean, adapter, 3)

    expected = sum(merged(base | adapter, 8.0)["layer.weight"] for adapter in adapters) / 3
    assert_close(merged(base | mean, 8.0)["layer.weight"], expected)


def test_a_callback_may_change_frozen_weights_so_they_are_saved(plan_of, corpus, published):
    averaging = "+callbacks.ema._target_=pytorch_lightning.callbacks.EMAWeightAveraging"

    assert plan_of(*corpus["lm"], f"init={published}", *ADAPTERS, averaging).constant_weights == {}


@pytest.mark.parametrize("mixed", [True, False], ids=["training", "validation"])
def test_frozen_matrices_stay_in_16_bits_and_give_the_same_loss(plan_of, corpus, published, mixed):
    plan = plan_of(*corpus["lm"], f"init={published}", *ADAPTERS)
    narrow, wide = module_of(plan, World(), "bf16-mixed"), module_of(plan, World(), "bf16-mixed")
    narrow.configure_model()
    part = micro_batch(plan.batches.at(0), 0, 1)
    with torch.autocast("cpu", enabled=mixed):
        losses = [module.eval()(part).objective for module in (narrow, wide)]

    assert [module.model.weights()[MATRIX].dtype for module in (narrow, wide)] == [torch.bfloat16, torch.float32]
    assert torch.equal(*losses)


def test_a_model_is_widened_only_where_there_is_room_and_answers_alike(published, monkeypatch):
    wide = tercet.load(published, device="cpu").module
    monkeypatch.setattr(folder, "device_memory", lambda device: 4 * wide.count_parameters())
    narrow = tercet.load(published, device="cpu").module
    tokens = torch.arange(40)[None]

    assert [model.weights()[MATRIX].dtype for model in (narrow, wide)] == [torch.bfloat16, torch.float32]
    assert torch.equal(narrow(tokens), wide(tokens))


def test_a_sharded_model_validates_with_one_block_gathered_at_a_time(plan_of, corpus):
    plan = plan_of(*SMALL, *corpus["lm"], "trainer=fsdp", "model.n_layers=3", "pe=alibi")
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    try:
        module = module_of(plan, World(size=4), "32-true")
        module._device_mesh = init_device_mesh("cpu", (4,), mesh_dim_names=("data_parallel",))
        module.configure_model()
        model, held = module.scoring_model(), []

        def note(*_):
            held.append([any(map(torch.numel, block.parameters())) for block in model.blocks()])

        for block in model.blocks():
            block.attention.register_forward_hook(note)
        with torch.no_grad():
            plan.task.measure(model, micro_batch(plan.batches.at(0), 0, 1).batch)
        note()
    finally:
        torch.distributed.destroy_process_group()

    assert held == [[True, False, False], [False, True, False], [False, False, True], [False, False, False]]


@pytest.mark.slow
def test_sharded_adapters_resume_from_a_checkpoint_without_the_frozen_weights(adapt, tmp_path, corpus, published):
    calm = adapt("calm", "optim.eps=1e-3")
    settings = [*corpus["lm"], f"init={published}", *ADAPTERS, "optim.eps=1e-3", "trainer.accelerator=cpu"]
    settings += ["trainer=fsdp", "trainer.devices=2", f"output_dir={tmp_path}/two"]
    Command("train", *settings, "trainer.max_time=0.000001").succeeded()
    stored = torch.load(only_run(tmp_path / "two") / "checkpoints/last.ckpt", weights_only=True)
    Command("train", *settings).succeeded()

    assert all(".adapter." in name for name in stored["state_dict"])
    assert_close(weights(only_run(tmp_path / "two")), weights(calm), atol=1e-4, rtol=0)
