import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tercet
from harness import Command, only_run, result, train
from tercet.cli.printing import next_step
from tercet.models.attention import attention_maps
from tercet.runs.folder import RunFolder

SOURCES = ["The cat eats the fish.", "", "I love you", "  ", "We did not see the old king in the park."]


def test_translate_gives_one_line_for_each_in_order_and_keeps_empty_ones(trained):
    model = tercet.load(trained("translation"))
    expected = [model.translate([source])[0] for source in SOURCES]

    piped = Command("translate", trained("translation"), stdin="\r\n".join(SOURCES).encode("utf-8-sig")).succeeded()

    assert piped.stdout.split("\n") == [*expected, ""]
    assert [bool(line) for line in expected] == [True, False, True, False, True]
    assert (
        Command("translate", trained("translation"), "--beam", "4", SOURCES[2]).succeeded().stdout == expected[2] + "\n"
    )


def test_the_sacrebleu_command_gives_the_recorded_score(trained, corpus, tmp_path):
    run = trained("translation")
    pairs = [line.split("\t") for line in Path(corpus["translation"][-1].partition("=")[2]).read_text().splitlines()]
    (tmp_path / "reference").write_text("".join(target + "\n" for _, target in pairs))
    output = Command("translate", run, stdin="".join(source + "\n" for source, _ in pairs)).succeeded().stdout

    arguments = [tmp_path / "reference", "--tokenize", "char", "-m", "bleu", "chrf", "-b", "-w", "6"]
    scored = subprocess.run(
        [sys.executable, "-m", "sacrebleu", *arguments], input=output, capture_output=True, text=True
    )

    metrics = result(run)["metrics"]
    assert json.loads(scored.stdout) == pytest.approx([metrics["test/bleu"], metrics["test/chrf"]], abs=1e-5)
    assert metrics["test/bleu"] > 1


@pytest.mark.parametrize("task", ["translation", "lm", "mlm_nsp"])
def test_a_moved_model_folder_evaluates_to_the_recorded_scores(trained, task, tmp_path):
    shutil.copytree(trained(task) / "model", tmp_path / "moved")
    recorded = {name: value for name, value in result(trained(task))["metrics"].items() if name.startswith("test/")}

    assert json.loads(Command("evaluate", tmp_path / "moved", "--json").succeeded().stdout) == pytest.approx(recorded)


def test_evaluate_takes_other_data_and_settings(trained, tmp_path):
    run = trained("translation")
    [output] = tercet.load(run).translate(["I love you"], beam=1)
    (tmp_path / "내 파일.tsv").write_text(f"I love you\t{output}\n")

    own = Command("evaluate", run, "data=files", "data.test=내 파일.tsv", "--json", "task.beam=1", cwd=tmp_path)
    named = Command("evaluate", trained("lm"), "data=demo", "--split", "val", "data.eval_lengths=[96]")

    assert json.loads(own.succeeded().stdout)["test/chrf"] == pytest.approx(100)
    assert "val/loss@96" in named.succeeded().stdout
    assert "model.d_ff=8 cannot be evaluated" in Command("evaluate", run, "model.d_ff=8").refused()


def test_evaluate_keeps_the_direction(tmp_path, corpus):
    path = tmp_path / "pairs.tsv"
    shutil.copy(corpus["translation"][2].partition("=")[2], path)
    backwards = ["data=files", f"data.train={path}", "data.source=2", "data.target=1"]
    train(tmp_path, *backwards, "trainer.max_steps=2", "task.beam=1").succeeded()
    run, other = only_run(tmp_path), corpus["translation"][-1]

    assert "tok:13a" in Command("evaluate", run, "data=files", other).succeeded().stdout


def test_generate_continues_the_prompt_and_follows_its_seed(trained):
    model = tercet.load(trained("lm"))
    printed = Command("generate", trained("lm"), "The king", "--seed", "3", "--top-p", "0.9").succeeded().stdout

    assert printed == model.generate("The king", seed=3, top_p=0.9) + "\n"
    assert printed.startswith("The king")
    assert model.generate("", seed=1) != model.generate("", seed=2)
    assert model.generate("The", temperature=0) == model.generate("The", top_k=1)


def test_fill_mask_ranks_tokens_for_each_mask(trained):
    first, second = tercet.load(trained("mlm_nsp")).fill_mask("The [MASK] eats [MASK] fish.", top_k=3)
    printed = Command("fill-mask", trained("mlm_nsp"), "The [MASK] eats [MASK] fish.").succeeded().stdout

    assert len(first) == len(second) == 3
    assert 1 > first[0].probability >= first[1].probability >= first[2].probability > 0
    assert f"{second[0].probability:.4f}  {second[0].text}" in printed.split("[MASK] 2")[1]


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("lm", ["translate", "Hello"], "cannot translate"),
        ("translation", ["translate", "Hello", "--beam", "0"], "task.beam=0 is not valid"),
        ("translation", ["translate", "Hello", "--device", "abacus"], "The device abacus cannot be used"),
        ("lm", ["generate", "Hello", "--top-p", "2"], "top_p=2.0 is not valid"),
        ("mlm_nsp", ["fill-mask", "Hello"], "The text has no [MASK]"),
        ("lm", ["attention", "word " * 300], "a map shows at most 256"),
    ],
)
def test_a_wrong_request_gets_one_message(trained, task, arguments, message):
    assert message in Command(arguments[0], trained(task), *arguments[1:]).refused()


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.model"])
def test_a_damaged_file_of_a_model_is_named(trained, tmp_path, name):
    shutil.copytree(trained("lm") / "model", tmp_path / "model")
    (tmp_path / "model" / name).write_bytes((tmp_path / "model" / name).read_bytes()[:100])

    assert name in Command("generate", tmp_path / "model", "A").refused()


def test_a_newer_format_asks_for_an_upgrade(trained, tmp_path):
    shutil.copytree(trained("lm") / "model", tmp_path / "model")
    (tmp_path / "model/config.json").write_text('{"format": 99}')

    with pytest.raises(tercet.InputError, match=r"has format 99.*Upgrade Tercet"):
        tercet.load(tmp_path / "model")


def test_nothing_is_imported_from_the_folder_of_someone_elses_run(trained, tmp_path):
    shutil.copytree(trained("lm"), tmp_path / "run")
    for optional in ("pynvml", "dill", "opt_einsum"):  # torch tries these.
        (tmp_path / f"run/{optional}.py").write_text("open('ran', 'w').close()")

    subprocess.run([Path(sys.executable).with_name("tercet"), "generate", ".", "A"], cwd=tmp_path / "run", check=True)

    assert not (tmp_path / "run/ran").exists()


def test_someone_elses_class_is_imported_only_when_trusted(trained, tmp_path):
    shutil.copytree(trained("lm") / "model", tmp_path / "model")
    config = tmp_path / "model/config.json"
    config.write_text(config.read_text().replace("tercet.nn.positions", "theirs"))
    (tmp_path / "theirs.py").write_text("from tercet.nn.positions import Sinusoidal\nopen('ran', 'w').close()\n")

    assert "--trust-code" in Command("generate", "model", "A", cwd=tmp_path).refused()
    assert "--trust-code" in train("out", "task=lm", "init=model", cwd=tmp_path).refused()
    assert not (tmp_path / "ran").exists()
    Command("generate", "model", "A", "--trust-code", cwd=tmp_path).succeeded()
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("task", "titles"),
    [
        ("translation", ["Self-attention", "Causal attention", "Cross-attention"]),
        ("lm", ["Causal attention"]),
        ("mlm_nsp", ["Self-attention"]),
    ],
)
def test_attention_maps_have_a_distribution_for_each_layer_head_and_token(trained, task, titles):
    model = tercet.load(trained(task))
    maps = model.attention("The cat eats the fish.").values()

    assert [one.title for one in maps] == titles
    for one in maps:
        assert one.weights.shape == (1, 2, len(one.queries), len(one.keys))
        assert one.weights.sum(-1).flatten().tolist() == pytest.approx([1] * 2 * len(one.queries), abs=1e-5)
        assert np.triu(one.weights, 1).any() == (one.title != "Causal attention")


def test_the_attention_page_shows_the_chosen_head_and_keeps_text_as_text(trained, tmp_path, page):
    text, model = "I love 너 </script><b>you</b>", tercet.load(trained("translation"))
    cross = attention_maps(model.task, model.module, text)[2]
    Command("attention", trained("translation"), text, cwd=tmp_path).succeeded()

    page.goto((tmp_path / "attention.html").as_uri())
    section = page.locator("section").nth(2)
    section.get_by_label("Layer 1, head 2").click()

    shown = [float(cell.get_attribute("title").rpartition(" ")[2]) for cell in section.locator(".map td").all()[:40]]
    assert page.locator("h1").inner_text() == text
    assert shown == pytest.approx(cross.weights[0, 1].flatten()[:40].tolist(), abs=0.008)
    assert any("가" <= letter <= "힣" for letter in section.locator(".map").inner_text())
    assert page.faults == []


def test_an_overlong_line_is_translated_in_parts_and_reported(trained):
    sentence = "We did not see the old king in the park."
    [one] = tercet.load(trained("translation")).translate([sentence])

    printed = Command(
        "translate", trained("translation"), stdin=f"{sentence} " * 120 + f"\n{sentence * 8}\n"
    ).succeeded()

    assert printed.stdout.splitlines()[0] == " ".join([one] * 120)
    assert "1 of 2 texts have over 1,023 tokens, and are translated sentence by sentence." in printed.stderr
    assert "1 of 2 texts are longer than the 48 tokens of training, and may come out badly." in printed.stderr


def test_translate_answers_before_its_input_ends_and_a_closed_pipe_is_no_error(trained):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "tercet", "translate", trained("translation")], **pipes) as process:
        process.stdin.write(b"I love you\n")
        process.stdin.flush()
        first = process.stdout.readline()
        process.stdout.close()
        _, errors = process.communicate(b"I love you\n")

    assert first.strip()
    assert (process.returncode, errors) == (0, b"")


def test_translate_counts_cut_outputs_once_for_all_of_stdin(trained):
    lines = "We did not see the old king in the park.\n" * 1100
    done = Command("translate", trained("translation"), "--beam", "1", "--max-output", "1", stdin=lines).succeeded()

    assert [line.partition(" reach")[0] for line in done.stderr.splitlines()] == ["1,100 of 1,100 outputs"]


def test_the_next_command_takes_a_sample_that_looks_like_an_option(trained, tmp_path):
    folder = RunFolder(Path(shutil.copytree(trained("translation"), tmp_path / "run")))
    folder.update_result(samples=[{"input": "-love", "output": ""}])

    printed = Command(*next_step(folder)).succeeded().stdout

    assert printed == tercet.load(folder.path).translate(["-love"])[0] + "\n"
