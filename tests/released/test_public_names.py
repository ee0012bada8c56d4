"""Every Python name that the docs of `a2e8db9` give, used as they show it. None may stop working, but for
those that the changelog renames.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

import tercet
from harness import only_run, result, train
from tercet.data.examples import Example, ExampleList
from tercet.nn.embedders import VectorEmbedder
from tercet.nn.heads import StateHead, picked
from tercet.nn.positions import PositionEncoding
from tercet.studies.plots import draw_plots
from tercet.studies.report import build_report
from tercet.tasks.base import Scores
from tercet.tasks.downstream import Downstream

TASKS = (
    "action.Cloning backbone.Backbone caption.Captioning chat.Chat classification.Classification lm.LanguageModelling "
    "image_classification.ImageClassification mlm_nsp.MaskedModelling ner.Entities qa.Answering speech.Transcription "
    "translation.Translation"
)
POSITIONS = "positions.PositionEncoding positions.Sinusoidal positions.Learned positions.Rotary positions.Alibi"
PARTS = (
    "embedders.TokenEmbedder embedders.VectorEmbedder attention.build_mask attention.attention_weights "
    "attention.Attention.attend attention.SelfAttention attention.CrossAttention block.Block heads.TokenHead "
    "heads.LabelHead heads.StateHead block.FeedForward loss.token_loss"
)


class EveryHook(PositionEncoding):
    def embed(self, x, positions):
        return x + positions[:, None] / 100

    def rotate(self, x, positions):
        return x.roll(1, dims=-1)

    def bias(self, queries, keys):
        return -(queries[:, None] - keys).abs().float()[None]


@dataclass(frozen=True)
class EveryMethod(Downstream):
    layout = "labelled"
    architectures = ("encoder",)

    n_examples: int = 0

    @classmethod
    def adapt(cls, dataset, chosen, inherited):
        return {"n_examples": len(dataset.records("train"))}

    def embedder(self, config):
        return VectorEmbedder(config, 2)

    def heads(self, config):
        return {"state_head": StateHead(config, 1)}

    def examples(self, split):
        encoded = self.template.encode_all([(text,) for _, text in split.records()])
        vectors = [np.stack([one.tokens % 5, one.segments], axis=1).astype(np.float32) for one in encoded]
        examples = [Example(own, np.array([0]), np.array([len(own) / 10], np.float32)) for own in vectors]
        return ExampleList.of(examples, self.template.notes(encoded, f"{split.name} texts"))

    def measure(self, model, batch):
        return {
            "loss": (model.state_head(picked(model.read(batch).last, batch["places"]))[:, 0] - batch["targets"]) ** 2
        }

    def score_outputs(self, model, split, part):
        return Scores({"seen": self.n_examples})

    def baselines(self, train, split, batches):
        return {"loss": torch.cat([batch["targets"] for batch in batches]).var().item()}

    def samples(self, model, split):
        return [{"input": "in", "output": "out"}]

    @property
    def n_inputs(self):
        return (1,)

    def predict(self, model, inputs):
        return [{"length": len(text)} for (text,) in inputs]


def test_the_classes_that_stored_configs_name_stay_where_they_are():
    names = [*(f"tercet.tasks.{name}" for name in TASKS.split()), *(f"tercet.nn.{name}" for name in POSITIONS.split())]

    assert [f"{resolve_name(name).__module__}.{resolve_name(name).__name__}" for name in names] == names
    assert all(callable(resolve_name(f"tercet.nn.{name}")) for name in PARTS.split())


def test_a_users_classes_may_override_every_documented_hook(tmp_path, corpus, monkeypatch):
    monkeypatch.syspath_prepend(Path(shutil.copy(__file__, tmp_path / "hooks.py")).parent)
    own = ["task=ner", "task._target_=hooks.EveryMethod", "pe=none", "pe._target_=hooks.EveryHook"]
    train("out", *corpus["classification"][1:], *own, "trainer.max_steps=2", cwd=tmp_path).succeeded()
    found = result(only_run(tmp_path / "out"))

    assert (found["metrics"]["test/seen"], found["samples"]) == (400, [{"input": "in", "output": "out"}])
    assert found["baselines"]["test/loss"] > 0
    assert tercet.load(only_run(tmp_path / "out"), device="cpu", trust_code=True).predict(["abc"]) == [{"length": 3}]


def test_a_model_answers_every_documented_call(trained, corpus):
    translator, reader, pieces = tercet.load(trained("translation")), tercet.load(str(trained("mlm_nsp"))), []
    pairs = corpus["translation"][3].partition("=")[2]
    settings = {"max_tokens": 5, "temperature": 0.8, "top_k": None, "top_p": 1.0, "seed": 1}

    assert [type(text) for text in translator.translate(["I love you"], beam=4)] == [str]
    assert "val/chrf" in translator.evaluate("val", data={"name": "files", "val": pairs}, task={"beam": 1})
    assert tercet.load(trained("lm")).generate("The king", **settings).startswith("The king")
    assert [type(field) for field in reader.fill_mask("I [MASK] you.", top_k=5)[0][4]] == [str, float]
    assert reader.predict([("A question?", "A passage.")])[0].keys() == {"label", "probability"}
    assert reader.embed(["A text"], pooling="mean", layer=-1).shape == (1, 32)
    reply = tercet.load(trained("chat")).chat(
        [{"role": "user", "content": "Hi"}], on_text=pieces.append, temperature=0.7
    )
    assert reply == "".join(pieces)
    with pytest.raises(tercet.InputError):
        translator.generate("The king")


def test_a_reports_plots_can_be_saved(tmp_path):
    runs = shutil.copytree(Path(__file__).with_name("format_2") / "runs", tmp_path / "runs")
    shutil.copytree(Path(__file__).with_name("format_1") / "runs", runs, dirs_exist_ok=True)

    plots = draw_plots(build_report(runs))

    assert plots
    assert all(plot.svg().startswith("<svg") for plot in plots.values())
