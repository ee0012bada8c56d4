"""Small files for the tasks, as users would have them."""

import csv
import json
import re
import shutil

from tercet.data import demo_media, demo_tasks
from tercet.data.conll import Tagged
from tercet.data.squad import Question


def records(layout, split, count):
    return demo_tasks.RECORDS[layout]("en", "ko")[split][:count]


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
        if write is not demo_media.write_speech or shutil.which("espeak-ng"):
            write(path, split, min(count, most))

    return write_folder


WRITERS = {
    "classification.csv": labelled,
    "ner.conll": conll,
    "qa.json": squad,
    "chat.jsonl": messages,
    "caption": folder_of(demo_media.write_pictures, 400),
    "speech": folder_of(demo_media.write_speech, 30),
    "action": folder_of(demo_media.write_episodes, 3),
}
