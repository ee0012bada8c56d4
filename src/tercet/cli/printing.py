"""Results, as they appear on stdout."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tercet.config.schema import Config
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
    result, task = folder.read_result(), folder.read_config()["task"]
    print_scores(result.metrics, result.baselines, result.signatures)
    if result.synthetic:
        print("The demo corpus is synthetic: its scores say nothing about real text.")
    print(f"{result.steps:,} steps on {result.train_tokens:,} tokens took {result.train_seconds:,.0f} s.")
    print(f"Run folder: {folder.path}")
    run = shlex.quote(str(folder.path))
    if (verb := _VERBS.get(task["name"])) and result.samples:
        text = min((sample["input"] for sample in result.samples), key=len).partition(" [SEP]")[0].replace("\n", " ")
        if verb == "fill-mask" and "[MASK]" not in text:
            text += " [MASK]"
        texts = text.split("\t", 1) if task["name"] in ("classification", "qa") else [text]
        print(f"Next: {command()} {verb} {run} {shlex.join(texts)}")
    else:
        print(f"Next: {command()} evaluate {run}")


def how_to_resume(config: Config) -> str:
    return f"The same command{', without existing=rerun,' * (config.existing == 'rerun')} goes on from here."


def command() -> str:
    """How to call `tercet` from this shell, whose PATH may lack the virtual environment."""
    beside = Path(sys.executable).with_name("tercet")
    return "tercet" if shutil.which("tercet") or not beside.exists() else shlex.quote(os.path.relpath(beside))


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.2f}" if any(word in name for word in ("bleu", "chrf", "perplexity", "return")) else f"{value:.4f}"
