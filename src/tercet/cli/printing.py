"""Results, as they appear on stdout."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tercet.config.components import is_ours
from tercet.config.schema import COMPONENTS, Config
from tercet.runs.folder import RunFolder

_VERBS = {"translation": "translate", "lm": "generate", "mlm_nsp": "fill-mask", "chat": "chat"} | dict.fromkeys(
    ["classification", "ner", "qa", "action", "caption", "speech"], "predict"
)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column flush left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = [first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))]
        print("  ".join(cells).rstrip())


def print_scores(metrics: Mapping[str, float], baselines: Mapping[str, float], signatures: Mapping[str, str]) -> None:
    names = list(metrics)
    if "tok:char" in signatures.get("bleu", ""):  # Where BLEU counts characters, chrF is the better measure.
        names.sort(key=lambda name: (name.startswith("test"), "chrf" not in name))
    rows = [[name, _figure(name, metrics[name]), _figure(name, baselines.get(name))] for name in names]
    print_table([["metric", "score", "trivial baseline" if baselines else ""], *rows])
    for name, signature in signatures.items():
        print(f"{name}: sacreBLEU {signature}")


def print_run(folder: RunFolder) -> None:
    result = folder.read_result()
    print_scores(result.metrics, result.baselines, result.signatures)
    for split, overlap in result.overlap.items():
        for note in overlap.notes(split):
            print(note)
    if result.synthetic and folder.read_config()["data"]["name"] == "demo":
        print("The demo corpus is synthetic: its scores say nothing about real text.")
    print(f"{result.steps:,} steps on {result.train_tokens:,} tokens took {result.train_seconds:,.0f} s.")
    print(f"Run folder: {folder.path}")
    print(f"Next: {command()} {shlex.join(next_step(folder))}")


def next_step(folder: RunFolder) -> list[str]:
    """The arguments of a command that tries the run's model, on its shortest sample if it has any."""
    config = folder.read_config()
    task = config["task"]["name"]
    model = [f"./{folder.path}" if str(folder.path).startswith("-") else str(folder.path)]
    if not all(is_ours(config[group]) for group in COMPONENTS if group in config):
        model.append("--trust-code")
    inputs = [sample["input"] for sample in folder.read_result().samples if "\0" not in sample["input"]]
    if task not in _VERBS or not inputs:
        return ["evaluate", *model]

    text = min(inputs, key=lambda text: (text.count("\t"), len(text))).replace("\n", " ")
    if task == "mlm_nsp":
        text = text.partition(" [SEP]")[0]
        text = text if "[MASK]" in text else f"{text} [MASK]"
    texts = text.split("\t", 1) if task in ("classification", "qa") else [text]
    if any(text.startswith("-") for text in texts):
        texts.insert(0, "--")  # What follows is no option.
    return [_VERBS[task], *model, *texts]


def how_to_resume(config: Config) -> str:
    if config.existing == "rerun":
        return "The same command, without existing=rerun, goes on from here."
    return "The same command goes on from here."


def command() -> str:
    """How to call `tercet` from this shell, whose PATH may lack the virtual environment."""
    beside = Path(sys.executable).with_name("tercet")
    return "tercet" if shutil.which("tercet") or not beside.exists() else shlex.quote(os.path.relpath(beside))


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.2f}" if any(word in name for word in ("bleu", "chrf", "perplexity", "return")) else f"{value:.4f}"
