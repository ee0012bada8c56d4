import json
import math

import pytest
import yaml

import tercet
from harness import Command

lm_eval, lm_tasks = pytest.importorskip("lm_eval"), pytest.importorskip("lm_eval.tasks")

SENTENCES = ["the man went to the café ", "서울 is an old town", "and then " * 60 + "the end", "a", "two  spaces"]
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
    },
    "perplexity": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
    "writing": {
        "output_type": "generate_until",
        "doc_to_text": "{{ text[:20] }}",
        "doc_to_target": "text",
        "generation_kwargs": {"until": ["e"], "max_gen_toks": 8},
    },
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    rows = [
        {"text": text, "choices": ["the man", "an end", "나는"], "answer": at % 3} for at, text in enumerate(SENTENCES)
    ]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}}}
    for name, own in TASKS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"task": name, "test_split": "test"} | data | own))
    return folder


def evaluated(tasks, model, **arguments):
    import tercet.inference.lm_eval  # noqa: F401 (it registers the adapter)

    manager = lm_tasks.TaskManager(include_path=str(tasks), include_defaults=False)
    return lm_eval.simple_evaluate(model, arguments, list(TASKS), device="cpu", task_manager=manager, bootstrap_iters=0)


@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "Qwen3ForCausalLM"])
def test_the_adapter_gives_the_scores_of_the_harnesss_own(saved, tasks, kind):
    folder = str(saved(kind)[0])
    ours, theirs = evaluated(tasks, "tercet", pretrained=folder), evaluated(tasks, "hf", pretrained=folder)

    for name in TASKS:
        scores = {key: value for key, value in theirs["results"][name].items() if isinstance(value, float)}
        assert {key: ours["results"][name][key] for key in scores} == pytest.approx(scores, rel=1e-4) != {}
    for own, other in zip(ours["samples"]["choice"], theirs["samples"]["choice"], strict=True):
        assert own["filtered_resps"] == [
            (pytest.approx(score, rel=1e-4), top) for score, top in other["filtered_resps"]
        ]


@pytest.mark.slow
def test_the_command_scores_a_decoder_that_no_family_fits_and_refuses_an_encoder(trained, tasks, tmp_path):
    options = ["--tasks", tasks / "perplexity.yaml", "--output_path", tmp_path, "--model_args", "max_length=2000"]
    Command("lm-eval", trained("lm"), *options).succeeded()
    [path] = tmp_path.rglob("results*.json")
    nats = -sum(own.sum() for own in tercet.load(trained("lm")).log_probs(SENTENCES))

    found = json.loads(path.read_text())["results"]["perplexity"]["bits_per_byte,none"]
    assert found == pytest.approx(nats / math.log(2) / len("".join(SENTENCES).encode()), rel=1e-4)
    with pytest.raises(tercet.InputError, match="arch=encoder"):
        evaluated(tasks, "tercet", pretrained=str(trained("mlm_nsp")))


@pytest.mark.slow
def test_a_wrong_option_gets_one_message(monkeypatch):
    from tercet.inference.lm_eval import TercetLM, run_harness

    monkeypatch.setattr("sys.argv", [])
    for options, message in [([], "No tasks"), (["--model", "hf"], "Leave out --model")]:
        with pytest.raises(tercet.InputError, match=message):
            run_harness("model", "cpu", False, options)
    for arguments, message in [({"dtype": "float16"}, "takes only max_length"), ({"max_length": 0}, "above 0")]:
        with pytest.raises(tercet.InputError, match=message):
            TercetLM("model", **arguments)
