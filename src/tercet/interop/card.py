"""The model card of an exported model: what it is, the command and data that made it, and its scores."""

import re
from importlib.metadata import version
from pathlib import Path

from tercet.models.folder import TrainedModel
from tercet.runs.folder import Result


def model_card(
    model: TrainedModel, result: Result | None = None, command: str | None = None, base: str | None = None
) -> str:
    """A model folder on its own has neither a result nor a command. `base` is where it began on Hugging Face."""
    spec = model.spec
    header = ["library_name: transformers", "tags:", "- tercet"]
    if base:
        header.append(f"base_model: {base}")
    blocks = [
        "\n".join(["---", *header, "---"]),
        f"# {spec.task['name']}, {spec.arch}",
        f"A Transformer of {model.module.count_parameters():,} parameters, exported by Tercet {version('tercet')}.",
    ]
    if spec.imported:
        return _page([*blocks, f"It is {base or f'a {spec.family} model'}, which Tercet converted and did not train."])
    if command:  # A card gets published, so it does not tell where the user's files lie.
        for place, short in ((Path.cwd(), ""), (Path.home(), "~/")):
            command = re.sub(rf"(?<=[=\[,'\"]){re.escape(str(place))}/", short, command)
        blocks += ["## Command", _fenced(command, "sh")]
    files = {split: paths for split in ("train", "val", "test") if (paths := getattr(spec.data, split))}
    files |= spec.data.extra_tests
    lines = [f"{split}: {', '.join(Path(path).name for path in paths)}" for split, paths in files.items()]
    origin = Path(spec.data.path or "").expanduser()
    corpus = " ".join(
        filter(None, [spec.data.name, origin.name if origin.is_absolute() else spec.data.path, spec.data.subset])
    )
    blocks += ["## Data", _fenced("\n".join([f"corpus: {corpus}", *lines, f"sha256: {spec.data_digest}"]))]
    if result is None:
        return _page([*blocks, "It was exported without its run folder, which holds the command and the scores."])
    if result.synthetic:
        blocks += ["The corpus is synthetic: its scores say nothing about real text."]
    blocks += [
        f"It took {result.steps:,} of {result.planned_steps:,} planned steps, over {result.train_tokens:,} tokens."
    ]
    if result.metrics:
        rows = [
            f"| {name} | {score:.4g} | {format(result.baselines[name], '.4g') if name in result.baselines else ''} |"
            for name, score in result.metrics.items()
        ]
        blocks += ["## Scores", "\n".join(["| Metric | Score | Trivial baseline |", "|---|---:|---:|", *rows])]
    return _page(blocks + [f"{name}: `{signature}`" for name, signature in result.signatures.items()])


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"  # Longer than any that a user's text holds.
    return f"{fence}{language}\n{text}\n{fence}"


def _page(blocks: list[str]) -> str:
    return "\n\n".join(blocks) + "\n"
