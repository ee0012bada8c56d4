import os

import pytest

from tercet.errors import InputError
from tercet.studies.report import build_report


def names(study, **options):
    return [variant.name for variant in build_report(study.path, **options).variants]


@pytest.mark.parametrize(
    ("variants", "expected"),
    [
        ([{}], ["all runs"]),
        ([{"pe": "rope", "pe._target_": "Rotary", "pe.base": 10000}, {}], ["pe=sinusoidal", "pe=rope"]),
        (
            [{"pe": "rope", "pe.base": 100, "varied.pe.base": "100"}, {"pe": "rope", "pe.base": 500.0}, {}],
            ["pe=sinusoidal", "pe=rope pe.base=100", "pe=rope pe.base=500"],
        ),
        (
            [{"varied.pe": "sinusoidal"}, {"recipe": "bert", "pe": "learned", "model.activation": "gelu"}],
            ["recipe=bert", "recipe=fast"],
        ),
        (
            [{"model.n_heads": heads, "model.d_k": 64 // heads} for heads in (16, 1, 4)],
            ["model.n_heads=1", "model.n_heads=4", "model.n_heads=16"],
        ),
        ([{"model.d_model": 32, "model.d_ff": 1, "varied.model.d_ff": "1"}, {}], ["model.d_ff=1", "model.d_ff=256"]),
        ([{"optim.lr": 0.01}, {"optim.lr": 1e-5}, {}], ["optim.lr=1e-05", "optim.lr=0.001", "optim.lr=0.01"]),
        (
            [{"row": "A_16", "model.n_heads": 16}, {"row": "A_2", "model.n_heads": 2}, {"row": "base"}],
            ["row=base", "row=A_2", "row=A_16"],
        ),
        ([{"task.nsp": False}, {"task.nsp": True}], ["task.nsp=true", "task.nsp=false"]),
        ([{"task.mask_rate": rate} for rate in (0.1, 0.15)], ["task.mask_rate=0.15", "task.mask_rate=0.1"]),
    ],
)
def test_variants_are_named_as_users_type_them_with_the_baseline_first(study, variants, expected):
    for settings in variants:
        study.add(settings)

    assert names(study) == expected


def test_place_speed_and_settings_newer_than_a_run_make_no_variant(study):
    study.add_run({"data.train": ["here.tsv"]}, seed=1)
    moved = {"data.train": ["there.tsv"], "trainer.devices": 8, "logger.project": "other", "varied.seed": "2"}
    study.add_run(moved | {"model.qk_norm": False}, seed=2)

    [variant] = build_report(study.path).variants

    assert list(variant.counted) == [1, 2]


def test_different_data_is_named_by_its_path_and_by_its_hash_where_the_path_is_the_same(study):
    for path, content in [("a.tsv", "111111"), ("b.tsv", "222222"), ("b.tsv", "333333")]:
        study.add({"data.train": [path]}, digests={"data": content})

    assert names(study) == ["data.train=a.tsv", "data.train=b.tsv#222222", "data.train=b.tsv#333333"]


@pytest.mark.parametrize("kind", ["source", "code"], ids=["now", "in format 1"])
def test_two_versions_of_a_users_part_are_two_variants_with_the_older_first(study, kind):
    study.add({})
    for age, (seed, version) in enumerate([(1, "ffffff01"), (2, "ffffff01"), (3, "aaaaaa02")]):
        run = study.add_run({"pe": "mine", "pe._target_": "mine.Mine"}, seed, digests={kind: version})
        os.utime(run / "config.yaml", (age, age))

    variants = build_report(study.path).variants

    assert [(variant.name, list(variant.counted)) for variant in variants] == [
        ("pe=sinusoidal", [1]),
        ("pe=mine source=ffffff", [1, 2]),
        ("pe=mine source=aaaaaa", [3]),
    ]


def test_an_edit_between_two_variants_shows_in_their_names(study):
    for heads, version in [(2, "aaaaaa"), (4, "bbbbbb")]:
        study.add({"pe._target_": "mine.Mine", "model.n_heads": heads}, digests={"source": version})

    assert names(study) == ["model.n_heads=2 source=aaaaaa", "model.n_heads=4 source=bbbbbb"]


def test_a_run_that_failed_before_reading_its_data_joins_its_variant(two_variants):
    two_variants.add_run({"pe": "learned"}, seed=4, status="failed", error="No memory", fingerprints={})

    assert [len(variant.runs) for variant in build_report(two_variants.path).variants] == [3, 4]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (None, "pe=sinusoidal optim.lr=0.001"),
        ("learned", "pe=learned optim.lr=0.001"),
        ("optim.lr=1e-2", "pe=sinusoidal optim.lr=0.01"),
        ("optim.lr=0.01,pe=learned", "pe=learned optim.lr=0.01"),
    ],
)
def test_the_baseline_is_the_most_conventional_variant_that_matches(study, wanted, expected):
    for pe in ("learned", "sinusoidal"):
        for rate in (0.01, 0.001):
            study.add({"pe": pe, "optim.lr": rate})

    assert names(study, baseline=wanted)[0] == expected


def test_an_unknown_baseline_is_refused_with_the_known_ones(two_variants):
    with pytest.raises(InputError, match=r'pe=rope matches no variant.*"pe=learned", "pe=sinusoidal"'):
        names(two_variants, baseline="pe=rope")


def test_the_best_rate_is_chosen_on_validation_and_not_on_test(study):
    for pe, best in [("sinusoidal", 0.01), ("learned", 0.1)]:
        for rate in (0.001, 0.01, 0.1):
            scores = {"val/bleu": 30, "test/bleu": 10} if rate == best else {"val/bleu": 20, "test/bleu": 40}
            study.add_run({"pe": pe, "optim.lr": rate}, metrics=scores)

    report = build_report(study.path, best_lr=True)

    assert [variant.name for variant in report.variants] == ["pe=sinusoidal optim.lr=0.01", "pe=learned optim.lr=0.1"]
    assert [note.partition(" is at the edge")[0] for note in report.notes if "edge" in note] == [
        "pe=learned optim.lr=0.1"
    ]


def test_a_rate_does_not_win_by_its_surviving_seeds_or_by_having_luckier_ones(study):
    study.add({"optim.lr": 0.001}, [3.0], "val/loss")
    study.add({"optim.lr": 0.01}, [2.9, 3.9], "val/loss")
    study.add({"optim.lr": 0.1}, [1.0], "val/loss")
    study.add_run({"optim.lr": 0.1}, seed=2, status="failed", error="Diverged")

    assert names(study, best_lr=True) == ["optim.lr=0.01"]


def test_the_best_rate_needs_a_sweep_of_rates(two_variants):
    with pytest.raises(InputError, match=r"--best-lr needs .* several values of optim\.lr"):
        names(two_variants, best_lr=True)
