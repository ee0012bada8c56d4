"""Whether a dataset holds the very examples of a stored run, in the same splits.

A run with `data.split_rule=position` has no digest of its examples. Its files must be unchanged, and what it stored
must show that they are still read alike, since one row more or fewer would draw other held-out examples.
"""

import math
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from tercet.config.schema import DataConfig, TokenizerConfig
from tercet.config.validation import plain
from tercet.data.batching import Batches, Counts
from tercet.data.dataset import SPLITS, Dataset
from tercet.data.history import sources_of
from tercet.data.readers.sources import files_at, located
from tercet.errors import InputError
from tercet.files import file_digest
from tercet.migrations import splits as migration
from tercet.models.evaluation import Evaluation
from tercet.models.folder import TrainedModel
from tercet.runs.folder import RunFolder
from tercet.text.kinds import kind_of
from tercet.text.tokenizer import Tokenizer

_COUNTED_STEPS = 200
_COPYING_SECONDS = 5  # A copy of a run beside its data may write the data a moment later.
_EXACT, _ROUNDED = 1e-4, 2e-2  # How far a loss may be from that in 32 bits on a CPU, and from any other.
_READ_DIFFERENTLY = "Its files have changed or are now read differently"


def require_own_examples(
    dataset: Dataset, run: RunFolder, model: TrainedModel | None = None, batches: Batches | None = None
) -> None:
    """Refuse with the reason. A finished run's `model` or an unfinished one's `batches` are the best evidence."""
    result, config = run.read_result(), run.config()
    if dataset.digest == result.fingerprints["data"]:
        return
    if config.data.split_rule != "position":
        raise InputError(f"{_READ_DIFFERENTLY}.")
    _require_same_files(dataset, config.data, result.fingerprints["data"], (run.path / "config.yaml").stat().st_mtime)

    if model and result.status == "finished":
        if _confirm_losses(dataset, model, run):
            return
    elif batches and _confirm_tokens(dataset, batches, run):
        return
    same_libraries = all(result.versions.get(name) == version(name) for name in ("sentencepiece", "tokenizers"))
    trained_its_tokenizer = config.init is None and same_libraries
    if trained_its_tokenizer and dataset.tokenizer(config.tokenizer).digest != result.fingerprints["tokenizer"]:
        raise InputError(f"{_READ_DIFFERENTLY}: their training text gives another tokenizer than the run's.")


def require_examples_of(model: TrainedModel, dataset: Dataset) -> None:
    """The same for a model, whose folder may have been taken out of its run."""
    spec = model.spec
    if dataset.digest == spec.data_digest:
        return
    if model.run:
        require_own_examples(dataset, model.run, model)
        return
    if spec.data.split_rule != "position":
        raise InputError(f"{_READ_DIFFERENTLY}.")
    _require_same_files(dataset, spec.data, spec.data_digest, began=-math.inf)
    if dataset.corpus.missing and dataset.traits.texts and not _has_vocabulary_of(model.task.tokenizer, dataset):
        raise InputError("Without its run folder, nothing shows that its files are still read as they were.")


def _require_same_files(dataset: Dataset, stored: DataConfig, stored_digest: str, began: float) -> None:
    """Where a reader's mark hides the digest, names and settings must agree, and no file be newer than the run."""

    def choices(data: DataConfig) -> list[object]:
        names = [sources_of(data, split) for split in SPLITS]
        return [names, data.subset, data.source, data.target, data.pair, data.split_seed, data.encoding]

    if _stored_digest(dataset) == stored_digest:
        return
    files = _files(dataset) if stored.name == "files" else ()  # A named corpus is pinned.
    is_edited = any(file.stat().st_mtime > began + _COPYING_SECONDS for _, file in files)
    if is_edited or choices(dataset.config) != choices(stored):
        raise InputError("Its files, or the settings that read and split them, have changed.")


def _stored_digest(dataset: Dataset) -> str:
    config, field = dataset.config, dataset.traits.path
    if field is not None:
        contents = [
            migration.media_content(split, list(read()), field, lambda path: file_digest(Path(path)))
            for split, read in dataset.corpus.splits.items()
        ]
    elif config.name == "files":
        contents = [migration.file_content(split, file.name, file_digest(file)) for split, file in _files(dataset)]
    else:
        contents = dataset.corpus.content
    return migration.data_digest(contents, plain(config), dataset.layout)


def _files(dataset: Dataset) -> Iterator[tuple[str, Path]]:
    if (field := dataset.traits.path) is not None:
        splits = dataset.corpus.splits.items()
        yield from ((split, Path(record[field])) for split, read in splits for record in read())
    for split in SPLITS:
        for path in (Path(name).expanduser() for name in getattr(dataset.config, split) or ()):
            files = [path] if path.is_dir() and field is not None else files_at(located(path))
            yield from ((split, file) for file in files)


def _confirm_losses(dataset: Dataset, model: TrainedModel, run: RunFolder) -> bool:
    """Refuse if they differ. False if rounding could hide that they do."""
    result = run.read_result()
    exact = (result.resolved.get("accelerator"), result.resolved["precision"]) == ("cpu", "32-true")
    for name, split in dataset.splits(model.task.tokenizer, dataset.held_out_names).items():
        metric = f"{name}/loss"
        loss = Evaluation(model.task, split, dataset.config.split_seed).means(model.module).metrics[metric]
        stored = result.metrics.get(metric, math.nan)
        if not math.isclose(loss, stored, rel_tol=_EXACT if exact else _ROUNDED, abs_tol=1e-6):
            raise InputError(f"{_READ_DIFFERENTLY}: its {metric} comes to {loss:.4f}, and was {stored:.4f}.")
    return exact


def _confirm_tokens(dataset: Dataset, batches: Batches, run: RunFolder) -> bool:
    """Refuse if its first steps hold other numbers of tokens. False if any data would give the same numbers."""
    result = run.read_result()
    logged = {row["step"]: row["tokens"] for row in run.read_metrics()} | {result.steps: result.train_tokens}
    logged = {step: tokens for step, tokens in logged.items() if 0 < step <= _COUNTED_STEPS}
    n_tokens = 0
    for step in range(1, max(logged, default=0) + 1):
        n_tokens += Counts.of(batches.at(step - 1)).tokens
        if logged.get(step, n_tokens) != n_tokens:
            raise InputError(f"{_READ_DIFFERENTLY}: {step} steps take {n_tokens:,} tokens, and took {logged[step]:,}.")
    return bool(logged) and not dataset.traits.running


def _has_vocabulary_of(tokenizer: Tokenizer, dataset: Dataset) -> bool:
    """Whether the training split gives that vocabulary."""
    if (kind := kind_of(tokenizer)) == "pretrained":
        return False
    lowercase = kind == "wordpiece" and tokenizer.encode(["A"]) == tokenizer.encode(["a"])
    again = dataset.tokenizer(TokenizerConfig(name=kind, vocab_size=tokenizer.size, lowercase=lowercase))  # type: ignore[arg-type]
    return list(map(again.label, range(again.size))) == list(map(tokenizer.label, range(tokenizer.size)))
