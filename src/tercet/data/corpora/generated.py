"""The corpora of `task=probe`. Their records only say what to generate, which `data/puzzles.py` does."""

import json
from functools import partial
from typing import NamedTuple, Self

from tercet.config.schema import DataConfig
from tercet.data.corpora.corpus import Corpus
from tercet.data.layouts import Layout, Reader, Record
from tercet.errors import InputError

N_HELD_OUT = 512


class Order(NamedTuple):
    """All that decides a split's examples, but for their length."""

    name: str
    vocab_size: int
    n_pairs: int | None
    split: str
    seed: int

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(*json.loads(record[0]))


def generated_corpus(config: DataConfig, layout: Layout, _: object) -> Corpus:
    if config.vocab_size is None:
        raise InputError(f"data={config.name} needs data.vocab_size, the number of its symbols.")
    splits: dict[str, Reader] = {}
    for split, count in {"train": 1, "val": N_HELD_OUT, "test": N_HELD_OUT}.items():
        order = Order(config.name, config.vocab_size, config.n_pairs, split, config.split_seed)
        splits[split] = partial(iter, [(json.dumps(order),)] * count)
    return Corpus(splits, [], synthetic=True)
