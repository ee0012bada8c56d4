"""Which records train and which are held out. It streams, so that memory does not grow with the corpus."""

import hashlib
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import BinaryIO, NamedTuple

from tercet.config.schema import DataConfig
from tercet.data.corpora.corpus import Corpus, joined
from tercet.data.keys import Keys, hashed, units_of
from tercet.data.layouts import Reader, Record
from tercet.errors import InputError
from tercet.migrations.splits import held_out_by_position

_SHARE, _MOST_GROUPS = 0.05, 2000  # Of each split that is drawn.
_RANKS = 2**64


@dataclass
class Partition:
    held_out: dict[str, list[Record]]
    copies_of_training: list[str] = field(default_factory=list)
    """The splits that are exactly the training data."""
    absent: set[int] = field(default_factory=set)
    """The numbers of the records of the training files that do not train."""
    trimmed: dict[int, set[int]] = field(default_factory=dict)
    """For each that trains in part, the units that it loses."""
    dropped: Counter[str] = field(default_factory=Counter)
    """How many units training loses to each split."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many units each drawn split loses to the others."""
    unread: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each split that was given, how many of each kind of row or file its reader left out."""
    part_sizes: list[int] = field(default_factory=list)
    digest: str = ""
    """Of the training split."""
    n_keys: int = 0

    def training(self, parts: Sequence[Reader], keys: Keys, only: int | None = None) -> Iterator[Record]:
        for number, part, record in _numbered(parts):
            if number not in self.absent and only in (None, part):
                yield keys.without(record, self.trimmed.get(number, ()))


class _Group(NamedTuple):
    """Records that are held out together."""

    split: str
    record: Record
    """The first."""
    needed: bool
    """It is of the minimum that a split must have."""


def partition(corpus: Corpus, config: DataConfig, keys: Keys, remembered: BinaryIO) -> Partition:
    """The keys of what trains are written to `remembered`."""
    given = {name: list(read()) for name, read in corpus.splits.items() if name != "train"}
    if "train" not in corpus.splits:
        return Partition(given)
    copies = [name for name, records in given.items() if _are_equal(records, corpus.splits["train"]())]
    side_of, reserved = _draw(corpus, config, keys)
    if config.overlap == "drop":
        reserved |= {name: _keys_of(records, keys) for name, records in given.items() if name not in copies}

    found = Partition(given | {name: [] for name in corpus.missing}, copies, part_sizes=[0] * len(corpus.parts))
    digest = hashlib.sha256()
    for number, part, record in _numbered(corpus.parts):
        side = side_of(number, record)
        spans = [] if corpus.synthetic and not reserved else keys.spans(record)
        if side != "train":
            lost = units_of(span for span in spans if side in reserved and span.key not in reserved[side])
            found.absent.add(number)
            found.left_out[side] += len(lost)
            if left := keys.without(record, lost):
                found.held_out[side].append(left)
            continue

        lost = set()
        for name, theirs in reserved.items():
            if shared := [span for span in spans if span.key in theirs]:
                found.dropped[name] += len(units_of(shared))
                lost |= units_of(shared)
        if not (left := keys.without(record, lost)):
            found.absent.add(number)
            continue
        if lost:
            found.trimmed[number] = lost
            spans = [span for span in spans if not lost & units_of([span])]
        found.part_sizes[part] += 1
        digest.update(keys.serialised(left))
        if not corpus.synthetic:
            trained_on = keys.remembered(left, spans)
            remembered.write(struct.pack(f"<{len(trained_on)}Q", *sorted(trained_on)))
            found.n_keys += len(trained_on)
    found.digest = digest.hexdigest()
    if not all(found.held_out[name] for name in corpus.missing):
        raise _too_few(corpus, keys)
    return found


def _draw(corpus: Corpus, config: DataConfig, keys: Keys) -> tuple[Callable[[int, Record], str], dict[str, set[int]]]:
    """A function from a training record and its number to its split, and the sentences that each split must own."""
    read, seed = joined(corpus.parts), config.split_seed
    if not corpus.missing:
        return lambda number, record: "train", {}
    if config.split_rule == "position":
        sides = held_out_by_position(read, keys.layout, list(corpus.missing), seed)
        return lambda number, record: sides.get(number, "train"), {}

    groups = _held_out_groups(_extremes(read(), keys, seed), corpus, keys)

    def side_of(number: int, record: Record) -> str:
        group = groups.get(keys.rank(record, seed))
        return group.split if group else "train"

    return side_of, _owned_sentences(read(), groups, keys, seed) if keys.traits.running else {}


def _extremes(records: Iterable[Record], keys: Keys, seed: int) -> dict[int, Record]:
    """The first record of each rank, for at least as many of the lowest and of the highest ranks as a split takes."""
    found: dict[int, Record] = {}
    for record in records:
        found.setdefault(keys.rank(record, seed), record)
        if len(found) > 4 * _MOST_GROUPS:
            for rank in sorted(found)[_MOST_GROUPS + 10 : -_MOST_GROUPS - 10]:  # A few more are left to train on.
                del found[rank]
    return found


def _held_out_groups(candidates: Mapping[int, Record], corpus: Corpus, keys: Keys) -> dict[int, _Group]:
    """Validation takes the lowest ranks and test the highest, so that neither depends on whether the other is drawn."""
    fewest = 2 if keys.layout == "documents" else 1  # Sentence pairs need two documents, of two sentences each.
    usable = {rank for rank, record in candidates.items() if len(record) >= fewest}
    groups: dict[int, _Group] = {}
    for name in corpus.missing:
        distances = {rank: rank if name == "val" else _RANKS - rank for rank in candidates.keys() - groups.keys()}
        nearest = sorted(distances, key=distances.__getitem__)
        needed = [rank for rank in nearest if rank in usable][:fewest]
        share = [rank for rank in nearest[:_MOST_GROUPS] if distances[rank] < _SHARE * _RANKS]
        groups |= {rank: _Group(name, candidates[rank], rank in needed) for rank in needed + share}
    if len(usable - groups.keys()) < fewest:
        raise _too_few(corpus, keys)
    return groups


def _owned_sentences(
    records: Iterable[Record], groups: Mapping[int, _Group], keys: Keys, seed: int
) -> dict[str, set[int]]:
    """The keys that each drawn split has to itself.

    A sentence may recur in passages of several splits. A lottery among those passages gives it to one split, so that a
    common sentence is held out no more often than a rare one.
    """
    winners: dict[int, tuple[int, str]] = dict.fromkeys(
        _keys_of((group.record for group in groups.values()), keys), (_RANKS, "train")
    )
    for record in records:
        if not (contested := [span.key for span in keys.spans(record) if span.key in winners]):
            continue
        rank = keys.rank(record, seed)
        group = groups.get(rank, _Group("train", record, needed=False))
        ticket = -1 if group.needed else hashed(b"%d" % rank)
        for key in contested:
            winners[key] = min(winners[key], (ticket, group.split))
    names = sorted({group.split for group in groups.values()})
    return {name: {key for key, (_, winner) in winners.items() if winner == name} for name in names}


def _keys_of(records: Iterable[Record], keys: Keys) -> set[int]:
    return {span.key for record in records for span in keys.spans(record)}


def _numbered(parts: Sequence[Reader]) -> Iterator[tuple[int, int, Record]]:
    """Each record, after its own number and that of its part."""
    records = ((part, record) for part, read in enumerate(parts) for record in read())
    return ((number, part, record) for number, (part, record) in enumerate(records))


def _are_equal(records: Iterable[Record], others: Iterable[Record]) -> bool:
    return all(record == other for record, other in zip_longest(records, others))


def _too_few(corpus: Corpus, keys: Keys) -> InputError:
    return InputError(
        f"{corpus.origins['train']} holds too few distinct {keys.traits.parts} to set some aside for "
        f"{' and '.join(corpus.missing)}. Add more, or pass "
        f"{' and '.join(f'data.{name}=PATH' for name in corpus.missing)}."
    )
