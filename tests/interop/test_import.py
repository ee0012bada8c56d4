import json
import shutil

import pytest
import torch
import transformers
from torch.testing import assert_close

import tercet
from harness import TINY_BERT, Command, only_run, result
from peers import transformers_loss
from stock import TEXTS
from tercet.data.batching import micro_batch
from tercet.data.examples import Example, collate
from tercet.interop.families import Bert, Gpt2


def assert_same_logits_and_gradients(plan, peer, family, head=""):
    model, (batch, whole, _) = plan.starting_model().eval(), micro_batch(plan.batches.at(0)[:4], 0, 1)
    inputs = {"attention_mask": batch["real"], "token_type_ids": batch["segments"]} if family is Bert else {}
    ours, theirs = plan.task.loss(model, batch, whole).objective, transformers_loss(peer.eval(), batch)
    (ours + theirs).backward()

    logits = model.token_head(model.read(batch).last)
    assert_close(logits[batch["real"]], peer(batch["tokens"], **inputs)[0][batch["real"]], atol=1e-4, rtol=0)
    assert_close(ours, theirs)
    for name, weight in model.named_parameters():
        gradient = torch.cat([peer.get_parameter(part).grad for part in family({}).names(name, head)])
        assert_close(weight.grad, family({}).to_ours(name, gradient), atol=1e-4, rtol=1e-4)


def test_an_imported_bert_has_the_logits_and_gradients_of_transformers(plan_of, corpus, pretrained):
    plan = plan_of(*corpus["mlm_nsp"], f"init={pretrained(TINY_BERT)}")

    assert_same_logits_and_gradients(plan, transformers.BertForPreTraining.from_pretrained(TINY_BERT), Bert, "mlm_nsp")
    theirs = transformers.BertTokenizer.from_pretrained(TINY_BERT)
    assert plan.task.tokenizer.encode(TEXTS) == theirs(TEXTS, add_special_tokens=False).input_ids


@pytest.mark.parametrize("settings", [{}, {"tie_word_embeddings": False, "n_inner": 40, "activation_function": "relu"}])
def test_an_imported_gpt2_has_the_logits_and_gradients_of_transformers(plan_of, corpus, saved, settings):
    folder, peer, tokenizer = saved("GPT2LMHeadModel", **settings)
    plan = plan_of(*corpus["lm"], f"init={folder}")
    peer.loss_type = "ForCausalLM"

    assert_same_logits_and_gradients(plan, peer, Gpt2)
    assert plan.task.tokenizer.encode(TEXTS) == tokenizer(TEXTS).input_ids


def test_fill_mask_ranks_as_transformers_does(pretrained):
    text = "the man went to [MASK] store"
    lines = Command("fill-mask", pretrained(TINY_BERT), text).succeeded().stdout.splitlines()[1:]
    peer, tokenizer = (
        transformers.BertForMaskedLM.from_pretrained(TINY_BERT),
        transformers.BertTokenizer.from_pretrained(TINY_BERT),
    )
    theirs = transformers.pipeline("fill-mask", peer, tokenizer=tokenizer)(text)

    assert [line.split() for line in lines] == [[f"{one['score']:.4f}", one["token_str"]] for one in theirs]


def test_log_probs_and_the_module_agree_with_the_gpt2_of_transformers(saved):
    folder, peer, tokenizer = saved("GPT2LMHeadModel")
    model = tercet.load(folder)

    for text, found in zip(TEXTS, model.log_probs(TEXTS), strict=True):
        tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text).input_ids]])
        logits = peer(tokens).logits
        expected = logits[0].log_softmax(dim=-1)[range(len(found)), tokens[0, 1:]]
        assert_close(torch.from_numpy(found), expected, atol=1e-4, rtol=0)
        assert_close(model.module(tokens), logits, atol=1e-4, rtol=0)
    first, rest = "The man", " went to the"
    assert model.log_probs([first], [rest])[0].sum() == pytest.approx(
        -peer_nats(peer, tokenizer, first, rest), abs=1e-3
    )


def peer_nats(peer, tokenizer, given, text):
    tokens = torch.tensor([tokenizer(given + text).input_ids])
    labels = tokens.masked_fill(torch.arange(tokens.size(1)) < len(tokenizer(given).input_ids), -100)
    return peer(tokens, labels=labels).loss.item() * (labels >= 0).sum().item()


@pytest.mark.parametrize("kind", ["BertForSequenceClassification", "GPT2ForSequenceClassification"])
def test_a_fine_tuned_classifier_keeps_its_head_and_labels(saved, kind):
    folder, peer, tokenizer = saved(kind, id2label={0: "c", 1: "b", 2: "a"})
    for text, found in zip(TEXTS, tercet.load(folder).predict(TEXTS), strict=True):
        chances = peer(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0)
        assert found == {"label": "cba"[chances.argmax()], "probability": pytest.approx(chances.max().item(), abs=1e-5)}


@pytest.mark.parametrize(
    "kind", ["BertForTokenClassification", "BertForQuestionAnswering", "GPT2ForTokenClassification"]
)
def test_a_fine_tuned_head_on_each_token_is_kept(saved, kind):
    folder, peer, _ = saved(kind)
    model, batch = tercet.load(folder).module, collate([Example(torch.arange(5, 20).numpy(), segments=[0] * 15)])
    theirs = torch.stack(peer(batch["tokens"])[:2], dim=-1) if "Answering" in kind else peer(batch["tokens"]).logits

    assert_close(model.state_head(model.read(batch).last), theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["BertModel", "GPT2Model"])
def test_embeddings_are_the_hidden_states_of_each_layer(saved, kind):
    folder, peer, tokenizer = saved(kind)
    theirs = peer(**tokenizer(TEXTS[0], return_tensors="pt"), output_hidden_states=True).hidden_states
    model = tercet.load(folder)

    for layer, states in enumerate(theirs):
        assert_close(torch.tensor(model.embed(TEXTS, pooling="none", layer=layer)[0]), states[0], atol=1e-4, rtol=0)
    assert_close(
        torch.tensor(model.embed(TEXTS, pooling="cls")[0]), states[0, -1 if "GPT" in kind else 0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gemma"}, "model_type gemma"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type=relative_key"),
        ({"intermediate_size": 41}, "contradicts its weights"),
        ({"num_hidden_layers": 1}, "contradicts its weights"),
    ],
)
def test_an_unsupported_or_contradictory_model_is_refused(saved, change, words):
    folder = saved("BertForMaskedLM")[0]
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))

    with pytest.raises(tercet.InputError, match=words):
        tercet.load(folder)


@pytest.mark.parametrize(
    "override", ["model.d_model=128 model.n_heads=4", "size=tiny", "pe=sinusoidal", "recipe=fast", "arch=decoder"]
)
def test_a_config_that_contradicts_the_weights_is_refused(plan_of, corpus, saved, override):
    with pytest.raises(tercet.InputError, match="another shape"):
        plan_of(*corpus["classification"], f"init={saved('BertModel')[0]}", *override.split())


def test_a_task_that_the_architecture_cannot_learn_is_refused_and_a_bare_bert_keeps_its_pooler(plan_of, corpus, saved):
    folder, peer, _ = saved("BertModel")
    model = plan_of(*corpus["classification"], f"init={folder}").starting_model()

    assert_close(model.label_head.pooler.weight, peer.pooler.dense.weight)
    with pytest.raises(tercet.InputError, match="cannot learn task=chat"):
        plan_of(*corpus["chat"], f"init={folder}")


def test_fine_tuning_takes_the_models_shape_and_leaves_a_run_that_stands_alone(tmp_path, corpus, saved):
    folder = saved("BertForMaskedLM")[0]
    settings = [
        *corpus["ner"],
        f"init={folder}",
        "trainer.max_steps=3",
        "optim.warmup=2",
        "model.dropout=0.2",
        "logger=none",
    ]
    Command("train", *settings, f"output_dir={tmp_path}").succeeded()
    shutil.rmtree(folder)
    run = only_run(tmp_path)

    assert all(line in (run / "config.yaml").read_text() for line in ("name: finetune", "warmup: 2", " dropout: 0.2"))
    assert tercet.load(run).evaluate()["test/loss"] == pytest.approx(result(run)["metrics"]["test/loss"])


@pytest.mark.slow
def test_the_published_models_answer_as_in_transformers(pretrained):
    text = "the man went to [MASK] store"
    theirs = transformers.pipeline("fill-mask", pretrained("google-bert/bert-base-uncased"))(text)
    [ours] = tercet.load("google-bert/bert-base-uncased").fill_mask(text)
    assert ours == [(one["token_str"], pytest.approx(one["score"], abs=1e-4)) for one in theirs]

    texts = ["My name is Wolfgang and I live in Berlin.", "Ban Ki-moon flew from Incheon to the U.N. with Korean Air."]
    tagger = transformers.pipeline("ner", pretrained("dslim/bert-base-NER"), aggregation_strategy="first")
    for theirs, ours in zip(tagger(texts), tercet.load("dslim/bert-base-NER").predict(texts), strict=True):
        expected = [(one["entity_group"], one["start"], one["end"]) for one in theirs]
        assert [(one["label"], one["start"], one["end"]) for one in ours["entities"]] == expected != []

    writer = transformers.pipeline("text-generation", pretrained("openai-community/gpt2"))
    [theirs] = writer("The man went to", do_sample=False, max_new_tokens=12)
    assert (
        tercet.load("openai-community/gpt2").generate("The man went to", temperature=0, max_tokens=12)
        == theirs["generated_text"]
    )


def test_the_tokenizers_settings_beat_its_file_as_in_transformers(saved):
    folder, _, _ = saved("BertForMaskedLM")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"do_lower_case": False}))
    theirs = transformers.AutoTokenizer.from_pretrained(folder).encode("The man", add_special_tokens=False)

    assert tercet.load(folder).tokenizer.encode("The man") == theirs == [1, *theirs[1:]]


def test_a_stored_output_matrix_that_differs_from_a_tied_embedding_is_read_as_in_transformers(saved):
    folder, _, _ = saved("GPT2LMHeadModel", tie_word_embeddings=False)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)

    assert_close(tercet.load(folder).module.token_head.table.weight, theirs.lm_head.weight)
