"""A model's folder holds all of it, intact, and nothing in a folder runs unasked."""

import importlib
import sys

import pytest
import torch

import tercet
from harness import SMALL
from tercet.config.components import import_class
from tercet.errors import InputError
from tercet.models.folder import TrainedModel
from tercet.nn.positions import PositionEncoding

OWN = """
import torch
from tercet.nn.positions import PositionEncoding

class Drawn(PositionEncoding):
    def __init__(self, config):
        super().__init__(config)
        self.shift = torch.nn.Parameter(torch.randn(4))
        self.register_buffer("table", torch.randn(4))
"""


def saved(plan, folder):
    TrainedModel(plan.spec, plan.task, model := plan.starting_model()).save(folder)
    return model


def test_the_seed_reaches_a_users_bare_parameter_and_their_buffer_is_saved(plan_of, corpus, tmp_path, monkeypatch):
    (tmp_path / "drawn.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    plans = [plan_of(*SMALL, *corpus["lm"], "pe=none", "pe._target_=drawn.Drawn", f"seed={n}") for n in (1, 1, 2)]
    first, again, other = (saved(plan, tmp_path / str(n)).decoder.positions for n, plan in enumerate(plans))

    assert first.shift.tolist() == again.shift.tolist() != other.shift.tolist()
    assert torch.equal(tercet.load(tmp_path / "0", trust_code=True).module.decoder.positions.table, first.table)


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[:-9] + b"\1" * 9, lambda _: b""])
def test_damaged_weights_are_refused(plan_of, corpus, tmp_path, damage):
    saved(plan_of(*SMALL, *corpus["lm"]), tmp_path / "model")
    path = tmp_path / "model/model.safetensors"
    path.write_bytes(damage(path.read_bytes()))

    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        tercet.load(tmp_path / "model")


@pytest.mark.parametrize(("own", "other"), [("bpe", "wordpiece"), ("unigram", "bpe"), ("char", "unigram")])
def test_init_refuses_another_tokenizer_than_its_own(plan_of, corpus, tmp_path, own, other):
    plan = plan_of(*SMALL, *corpus["lm"], f"tokenizer={own}")
    saved(plan, tmp_path / "model")
    again = [*corpus["lm"], f"init={tmp_path}/model", "data.length=48"]

    assert plan_of(*again, f"tokenizer={own}").task.tokenizer.digest == plan.task.tokenizer.digest
    with pytest.raises(InputError, match=rf"brings its own tokenizer \({own}, with"):
        plan_of(*again, f"tokenizer={other}")


def test_a_loaded_model_holds_other_files_to_its_columns(plan_of, tmp_path):
    rows = [(f"a book of {n} pages", "ab"[n % 2], "xyz"[n % 3]) for n in range(40)]
    (tmp_path / "a.csv").write_text("remark,mood\n" + "".join(f"{text},{mood}\n" for text, mood, _ in rows))
    (tmp_path / "b.csv").write_text("remark,mood,label\n" + "".join(f"not {','.join(row)}\n" for row in rows))
    saved(plan_of(*SMALL, "task=classification", "data=files", f"data.train={tmp_path}/a.csv"), tmp_path / "model")

    scores = tercet.load(tmp_path / "model").score(data={"name": "files", "test": str(tmp_path / "b.csv")})

    assert scores.confusion.keys() == {"a", "b"}


def test_the_current_folder_gives_only_modules_that_are_named_or_that_those_import(tmp_path, monkeypatch):
    (tmp_path / "named_positions.py").write_text(f"import their_helper\n{OWN}")
    (tmp_path / "their_helper.py").touch()
    (tmp_path / "msvcrt.py").write_text("raise SystemExit('It ran.')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])

    import_class({"_target_": "named_positions.Drawn"}, PositionEncoding, "pe")

    assert "their_helper" in sys.modules
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("msvcrt")  # As libraries do to find out whether this is Windows.
