"""`data.extra_tests`: the user's further test sets, as further splits of any corpus."""

from dataclasses import replace
from pathlib import Path

from tercet.config.schema import DataConfig
from tercet.data.corpora.corpus import Corpus
from tercet.data.corpora.files import corpus_of
from tercet.data.layouts import Layout
from tercet.errors import InputError


def with_extra_tests(corpus: Corpus, config: DataConfig, layout: Layout) -> Corpus:
    """Each is read as `data.test` would be, with the columns that training has."""
    for name, paths in config.extra_tests.items():
        if layout == "puzzles":
            raise InputError("A probe generates its tests. Remove data.extra_tests, or use data.eval_lengths.")
        extra = corpus_of({"test": [Path(path).expanduser() for path in paths]}, config, layout, columns=corpus.columns)
        if "test" not in extra.splits or extra.layout != (corpus.layout or layout):
            raise InputError(f"data.extra_tests.{name} must hold examples like those of training, with their answers.")
        corpus.left_out.include(name, extra.left_out)
        corpus = replace(
            corpus,
            splits=corpus.splits | {name: extra.splits["test"]},
            content=[*corpus.content, name, *extra.content],
            origins=corpus.origins | {name: extra.origins["test"]},
            watch=corpus.watch | extra.watch,
        )
    return corpus
