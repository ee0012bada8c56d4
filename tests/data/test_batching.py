import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import SMALL
from tercet.data import batching
from tercet.data.batching import Batches, Counts, held_out_batches, micro_batch
from tercet.data.examples import Example, Examples
from tercet.distributed import World
from tercet.errors import InputError
from tercet.training.loading import TaskData

sizes = st.lists(st.integers(0, 40), min_size=1, max_size=80).filter(any)


class Numbered(Examples):
    """Example i repeats the token i."""

    def __init__(self, sizes):
        self._sizes = np.array(sizes)

    def __len__(self):
        return len(self._sizes)

    def sizes(self, indices):
        return self._sizes[indices]

    def draw(self, indices, epoch):
        return [Example(row := np.full(self._sizes[index], index), np.arange(len(row)), row) for index in indices]


def numbers(batch):
    return [int(example.tokens[0]) for example in batch]


@given(sizes, st.integers(1, 200), st.integers(0, 3), st.sampled_from([7, 2**20]))
def test_an_epoch_holds_each_example_once_in_batches_near_the_budget(sizes, budget, epoch, pool):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "_POOL_EXAMPLES", pool)
        batches = Batches(Numbered(sizes), budget, seed=1)
    drawn = [numbers(batches.at(epoch * batches.steps_per_epoch + step)) for step in range(batches.steps_per_epoch)]

    assert sorted(n for batch in drawn for n in batch) == [index for index, size in enumerate(sizes) if size]
    assert all(0 < sum(sizes[n] for n in batch) <= budget + max(sizes) for batch in drawn)


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    examples = Numbered(np.random.default_rng(0).integers(5, 9, 500))
    walked = Batches(examples, 100, seed=1)
    in_order = [numbers(walked.at(step)) for step in range(80)]

    assert [numbers(Batches(examples, 100, seed=1).at(step)) for step in (70, 3)] == [in_order[70], in_order[3]]
    assert numbers(Batches(examples, 100, seed=2).at(3)) != in_order[3]
    assert sorted(in_order[0]) not in map(sorted, in_order[1:])


@given(st.lists(st.integers(1, 9), min_size=1, max_size=9), st.integers(1, 12))
def test_the_shares_of_a_batch_hold_each_target_once(sizes, n_parts):
    examples = Numbered(sizes).draw(range(len(sizes)), None)
    shares = [micro_batch(examples, part, n_parts) for part in range(n_parts)]
    targets = [target for one in shares if one.weight for target in one.batch["targets"].tolist()]

    assert sorted(targets) == np.repeat(range(len(sizes)), sizes).tolist()
    assert all(one.whole.targets == sum(sizes) and len(one.batch["targets"]) for one in shares)


@pytest.mark.parametrize(("task", "arch"), [("translation", "encoder"), ("mlm_nsp", "encoder"), ("lm", "enc_dec")])
def test_rows_that_are_drawn_alone_are_those_of_the_whole_batch(plan_of, corpus, task, arch):
    batches = plan_of(*SMALL, *corpus[task], f"arch={arch}").batches

    for rows in (slice(0, 1), slice(1, None, 3), slice(99, None, 100)):
        np.testing.assert_equal([vars(one) for one in batches.at(2, rows)], [vars(one) for one in batches.at(2)[rows]])


@pytest.mark.parametrize("arch", ["enc_dec", "decoder", "encoder"])
@pytest.mark.parametrize("task", ["translation", "lm"])
def test_counts_that_are_known_beforehand_are_those_of_the_drawn_batch(plan_of, corpus, task, arch):
    batches = plan_of(*SMALL, *corpus[task], f"arch={arch}").batches

    for step in range(batches.steps_per_epoch + 1):
        assert batches.counts(step) == (None if arch == "encoder" else Counts.of(batches.at(step)))


@pytest.mark.parametrize("lead", [[], [7], [7, 8]])
def test_texts_that_are_framed_together_are_each_between_the_lead_and_the_end(plan_of, corpus, lead):
    store, texts = plan_of(*SMALL, *corpus["translation"]).splits["train"].store, np.array([5, 0, 2, 9])

    assert [row.tolist() for row in store.framed(texts, lead, 3)] == [[*lead, *store.texts(at), 3] for at in texts]
    assert store.framed(texts[:0], lead, 3) == []


def test_a_rank_draws_its_own_share_alone_and_a_step_ahead(monkeypatch):
    examples, drawn = Numbered([5] * 640), []
    batches = Batches(examples, 320, seed=1)
    shares = [numbers(batches.at(step))[3::8] for step in range(2)]
    monkeypatch.setattr(examples, "draw", lambda rows, _: drawn.append(list(rows)) or Numbered.draw(examples, rows, _))
    monkeypatch.setattr(World, "start_combining", lambda world, counts: lambda: [8.0 * count for count in counts])

    first = next(TaskData(batches, range(10), passes=1, world=World(rank=3, size=8)).train_dataloader())

    assert drawn == shares
    assert first.batch["tokens"][:, 0].tolist() == shares[0]
    assert first.whole == (64, 320, 320)


@given(sizes, st.integers(1, 100))
def test_held_out_batches_hold_each_example_once_within_the_padded_budget(sizes, budget):
    batches = [batch.tolist() for batch in held_out_batches(Numbered(sizes), budget)]

    assert sorted(n for batch in batches for n in batch) == [index for index, size in enumerate(sizes) if size]
    assert all(len(batch) == 1 or len(batch) * max(sizes[n] for n in batch) <= budget for batch in batches)


@pytest.mark.parametrize("task", ["lm", "chat"])
def test_weights_give_each_training_file_its_share_of_the_batches(plan_of, tmp_path, task):
    for letter, count in {"x": 300, "z": 30}.items():
        (tmp_path / f"{letter}.csv").write_text("q,a\n" + "".join(f"{letter} {n},{letter}\n" for n in range(count)))
    overrides = [f"task={task}", "data=files", f"data.train=[{tmp_path}/x.csv,{tmp_path}/z.csv]", "tokenizer=char"]
    overrides += ["data.length=32", "data.batch_tokens=64"]
    plan = plan_of(*overrides, "data.weights=[1,3]")
    batches = [plan.batches.at(step) for step in range(40)]
    texts = [plan.task.tokenizer.decode([int(token) for one in batch for token in one.tokens]) for batch in batches]

    assert [sum(letter in text for text in texts) for letter in "xz"] == [10, 30]
    with pytest.raises(InputError, match=r"has 3 numbers, and data\.train lists 2"):
        plan_of(*overrides, "data.weights=[1,2,3]")
