import pytest
import torch
import transformers
from torch.testing import assert_close

import stock
import tercet
from harness import Command, only_run, weights
from tercet.data.batching import micro_batch
from tercet.jobs.compose import Composer
from tercet.training.estimate import estimate
from tercet.training.finetuning import merged


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    stock.save(folder, "Qwen2ForCausalLM", chat_template=stock.CHATML)
    return folder


def test_adapters_have_the_loss_gradients_and_merged_weights_of_peft(plan_of, corpus, llama):
    peft = pytest.importorskip("peft")
    plan = plan_of(*corpus["lm"], f"init={llama}", "finetune.lora_rank=4", "finetune.lora_modules=output")
    ours, (batch, whole, _) = plan.starting_model(), micro_batch(plan.batches.at(0)[:2], 0, 1)
    settings = peft.LoraConfig(r=4, lora_alpha=32, target_modules=["o_proj", "down_proj"])
    theirs = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(llama), settings)
    pairs = list(
        zip(*([one for one in model.parameters() if one.requires_grad] for model in (ours, theirs)), strict=True)
    )
    for own, other in pairs:
        other.data.copy_(own.data.normal_(std=0.1))
    logits = theirs(batch["tokens"]).logits.flatten(0, 1)
    losses = plan.task.loss(ours, batch, whole).objective, torch.nn.functional.cross_entropy(logits, batch["targets"])
    sum(losses).backward()

    assert_close(*losses)
    assert_close([own.grad for own, _ in pairs], [other.grad for _, other in pairs], atol=1e-5, rtol=1e-4)
    assert_close(
        merged(ours.weights(), plan.config.finetune.lora_scale)["decoder.blocks.1.feed_forward.output.weight"],
        theirs.merge_and_unload().model.layers[1].mlp.down_proj.weight,
    )


@pytest.mark.slow
def test_a_study_varies_adapters_and_frozen_parts_and_saves_plain_models(tmp_path, corpus, llama):
    settings = [*corpus["chat"], f"init={llama}", "trainer.max_steps=12", "data.batch_tokens=300", "logger=none"]
    varied = ["finetune.lora_rank=null,2", "finetune.freeze=[],[embedder,blocks.0]"]
    Command("train", "-m", *settings, *varied, f"output_dir={tmp_path}").succeeded()
    before, found = tercet.load(llama, device="cpu").module.weights(), {}
    for run in tercet.list_runs(tmp_path):
        after, own = weights(run.folder), run.config["finetune"]
        found[own["lora_rank"], bool(own["freeze"])] = {name for name in before if not after[name].equal(before[name])}
        assert after.keys() == before.keys()
        assert run.metrics["val/loss"] == pytest.approx(run.load().evaluate("val")["val/loss"], abs=1e-4)
        assert run.metrics["val/loss"] < run.history[0]["val/loss"]

    matrices = {name for name in before if ".blocks." in name and before[name].ndim == 2}
    frozen = {name for name in before if name.startswith(("embedder", "decoder.blocks.0."))}
    assert found == {
        (None, False): set(before),
        (None, True): set(before) - frozen,
        (2, False): matrices,
        (2, True): matrices - frozen,
    }


@pytest.mark.slow
def test_two_sharded_ranks_train_adapters_and_a_new_head_as_one_does(tmp_path, corpus, llama):
    settings = [
        *corpus["classification"],
        f"init={llama}",
        "finetune.lora_rank=2",
        "trainer.max_steps=3",
        "logger=none",
    ]
    settings += ["trainer.accelerator=cpu", "optim.eps=1e-3"]
    Command("train", *settings, f"output_dir={tmp_path}/one").succeeded()
    Command("train", *settings, "trainer=fsdp", "trainer.devices=2", f"output_dir={tmp_path}/two").succeeded()

    assert_close(weights(only_run(tmp_path / "two")), weights(only_run(tmp_path / "one")), atol=1e-4, rtol=0)


def test_adapters_cost_less_memory_and_fewer_flops(plan_of, corpus, llama):
    whole, adapted = (
        estimate(plan_of(*corpus["lm"], f"init={llama}", f"finetune.lora_rank={rank}"), 1, "32-true")
        for rank in ("null", 1)
    )

    assert adapted.parameters == whole.parameters
    assert adapted.state_bytes < 0.4 * whole.state_bytes
    assert adapted.flops < 0.9 * whole.flops


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (
            "finetune.freeze=block",
            "names block, which matches nothing that it can apply to. Give words of embedder.tokens, decoder.blocks.0",
        ),
        ("finetune.freeze=[embedder,decoder,token_head]", "nothing to learn"),
        ("finetune.lora_rank=2 finetune.lora_modules=q_proj", "names q_proj.*attention.qkv"),
        ("finetune.lora_rank=2 init=null", "init=MODEL"),
    ],
)
def test_what_cannot_be_fine_tuned_is_refused(plan_of, corpus, llama, overrides, words):
    with pytest.raises(tercet.InputError, match=words):
        plan_of(*corpus["lm"], f"init={llama}", *overrides.split())


@pytest.mark.parametrize("optim", [[], ["optim=finetune"]])
@pytest.mark.parametrize(("rank", "rate"), [("null", 0.05), (2, 0.5)])
def test_the_rate_follows_the_width_of_init_and_its_adapters(llama, optim, rank, rate):
    config = Composer().config(["task=lm", f"init={llama}", f"finetune.lora_rank={rank}", *optim])

    assert config.optim.lr == pytest.approx(rate / 24)
