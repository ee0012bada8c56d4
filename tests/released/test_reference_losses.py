"""A few steps of every task give the losses that `reference_losses.json` records.

It uses the command line alone, and writes its own inputs. With TERCET_RECORD=FILE, each run is also added to that file,
to compare two versions to the bit on one machine. Other processors round differently, hence the tolerance here.
"""

import hashlib
import json
import os
import struct
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import only_run, result, rows, train

NAMES = ["Ada", "Bo", "Cyril", "Dana", "Eun"]
VERBS = {"sees": "본다", "likes": "좋아한다", "finds": "찾는다"}
THINGS = {"cats": "고양이를", "books": "책을", "red apples": "빨간 사과를", "old maps": "옛 지도를"}
FACTS = [(name, verb, thing) for thing in THINGS for verb in VERBS for name in NAMES]
ARCHITECTURES = ("encoder", "enc_dec", "decoder")
CASES = [
    *(f"task={task} arch={arch}" for task in ("translation", "lm", "mlm_nsp") for arch in ARCHITECTURES),
    "task=translation recipe=vaswani optim.warmup=2",
    "task=lm recipe=gpt2 optim.warmup=2 trainer.accumulate_grad_batches=2",
    "task=mlm_nsp recipe=bert optim.warmup=2",
    "task=classification pe=rope",
    "task=ner pe=alibi",
    *(f"task={task}" for task in ("qa", "chat", "action", "caption", "speech")),
]


def write_image(number):
    Image.fromarray((np.arange(64).reshape(8, 8) * (number + 1) % 256).astype(np.uint8)).save(f"{number}.bmp")
    return f"{number}.bmp"


def write_tone(number):
    with wave.open(f"{number}.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(b"".join(struct.pack("<h", at * (number + 50) * 7 % 9001) for at in range(3000 + 40 * number)))
    return f"{number}.wav"


def write_data(task):
    if task == "action":
        seen = np.arange(360).reshape(120, 3) % 17 / 8
        np.savez("data.npz", obs=seen, acts=(seen[:, 0] > 1).astype(np.int64), indices=np.arange(10, 120, 10))
        return "data.npz"
    records = []
    for number, (name, verb, thing) in enumerate(FACTS):
        text = f"{name} {verb} {thing}."
        question = {"question": f"Who {verb}?", "context": text, "answers": [{"text": name, "answer_start": 0}]}
        record = {
            "classification": f"{text}\t{verb}",
            "ner": f"{name} B-PER\n" + "".join(f"{word} O\n" for word in [verb, *thing.split()]),
            "qa": json.dumps(question),
            "lm": text,
            "mlm_nsp": text + "\n" * (number % 3 == 2),
        }.get(task, f"{text}\t{name} {THINGS[thing]} {VERBS[verb]}")
        if task in ("caption", "speech"):
            record = f"{(write_image if task == 'caption' else write_tone)(number)}\t{text}"
        records.append(record)
    name = {"ner": "data.conll", "qa": "data.jsonl", "lm": "data.txt", "mlm_nsp": "data.txt"}.get(task, "data.tsv")
    header = {"classification": "text\tlabel\n", "chat": "question\tanswer\n"}.get(task, "")
    Path(name).write_text(header + "\n".join(records) + "\n", encoding="utf-8")
    return name


@pytest.mark.parametrize("case", CASES)
def test_a_task_keeps_its_losses(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    task = case.split()[0].removeprefix("task=")
    settings = ["data=files", f"data.train={write_data(task)}", "trainer.precision=32", "trainer.max_steps=4"]
    settings += ["data.length=24", *["task.beam=1"] * (task in ("translation", "caption", "speech"))]
    if case in ("task=mlm_nsp arch=enc_dec", "task=mlm_nsp arch=decoder"):  # Their default layout did not learn.
        settings.append("+task.infilling=list")
    train("out", *case.split(), *settings).succeeded()
    run = only_run("out")
    losses = [row[name] for row in rows(run) for name in ("train/loss", "val/loss")]
    losses.append(result(run)["metrics"]["test/loss"])

    if record := os.environ.get("TERCET_RECORD"):
        weights = hashlib.sha256((run / "model/model.safetensors").read_bytes()).hexdigest()
        with Path(record).open("a") as file:
            print(json.dumps([case, losses, weights, result(run)["metrics"], result(run)["samples"]]), file=file)
    expected = json.loads(Path(__file__).with_name("reference_losses.json").read_text())[case]
    assert losses == pytest.approx(expected, rel=1e-3)
