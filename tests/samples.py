"""Small files for the tasks, as users would have them."""

import csv
import json
import re
import shutil

import pytest

from tercet.data.demo import media as demo_media
from tercet.data.demo import text as demo
from tercet.data.entities import Tagged
from tercet.data.questions import Question


def records(layout, split, count):
    return demo.RECORDS[layout]("en", "ko")[split][:count]


def pairs(path, split, count):
    path.write_text("".join(f"{pair['en']}\t{pair['ko']}\n" for pair in demo.pairs()[split][:count]), encoding="utf-8")


def stories(path, split, count):
    texts = ("".join(line["en"] + "\n" for line in story) for story in demo.stories()[split][:count])
    path.write_text("\n".join(texts), encoding="utf-8")


def labelled(path, split, count):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *(record[::-1] for record in records("labelled", split, count))])


def conll(path, split, count):
    sentences = map(Tagged.of, records("tagged", split, count))
    lines = ([f"{m[0]}\t{one.tag_at(m.start())}\n" for m in re.finditer(r"\w+|\.", one.text)] for one in sentences)
    path.write_text("\n".join(map("".join, lines)))


def squad(path, split, count):
    def article(number, one):
        answers = [{"text": one.passage[start:end], "answer_start": start} for start, end in one.answers]
        paragraph = {"context": one.passage, "qas": [{"id": str(number), "question": one.text, "answers": answers}]}
        return {"title": str(number), "paragraphs": [paragraph]}

    questions = map(Question.of, records("questions", split, count))
    path.write_text(json.dumps({"data": [article(number, one) for number, one in enumerate(questions)]}))


def messages(path, split, count):
    def message(said):
        role, _, content = said.partition(": ")
        return {"role": role.lower(), "content": content}

    lines = (json.dumps({"messages": list(map(message, record))}) for record in records("dialogues", split, count))
    path.write_text("\n".join(lines))


def folder_of(write, most):
    def write_folder(path, split, count):
        path.mkdir()
        write(path, split, min(count, most))

    return write_folder


WRITERS = {
    "translation": ("tsv", pairs),
    "lm": ("txt", stories),
    "mlm_nsp": ("txt", stories),
    "classification": ("csv", labelled),
    "ner": ("conll", conll),
    "qa": ("json", squad),
    "chat": ("jsonl", messages),
    "caption": ("pictures", folder_of(demo_media.write_pictures, 400)),
    "speech": ("clips", folder_of(demo_media.write_speech, 30)),
    "action": ("episodes", folder_of(demo_media.write_episodes, 3)),
}


class Corpora(dict):
    """The overrides that train each task on a few hundred examples. No number of ranks divides the held-out parts."""

    def __init__(self, folder):
        self.folder = folder

    def __missing__(self, task):
        if task == "speech" and not shutil.which("espeak-ng"):
            pytest.skip("espeak-ng is not installed")
        (suffix, write), files = WRITERS[task], []
        for split, count in {"train": 400, "val": 7, "test": 11}.items():
            write(path := self.folder / f"{split}.{suffix}", split, count)
            files.append(f"data.{split}={path}")
        return self.setdefault(task, [f"task={task}", "data=files", *files])
