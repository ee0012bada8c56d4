from itertools import combinations

import numpy as np
import pytest

from tercet.errors import InputError
from tercet.jobs.command import Command
from tercet.jobs.fraction import in_fraction, switched_on
from tercet.jobs.sweep import Sweep

BLOCK_OF_2017 = {
    "model.norm": "post",
    "norm_layer": "layernorm",
    "pe": "sinusoidal",
    "ffn": "mlp",
    "model.n_kv_heads": "null",
    "model.qk_norm": "false",
}


@pytest.mark.parametrize(("n_switches", "n_runs"), [(4, 8), (5, 16), (6, 16), (7, 16), (8, 16), (9, 32), (13, 32)])
def test_any_three_switches_take_all_their_combinations_equally_often(n_switches, n_runs):
    """That is what keeps a main effect clear of every two-way interaction."""
    design = np.array(list(switched_on(n_switches)))

    assert design.shape == (n_runs, n_switches)
    for three in combinations(range(n_switches), 3):
        assert list(np.unique(design[:, three], axis=0, return_counts=True)[1]) == [n_runs // 8] * 8


@pytest.mark.slow
def test_the_block_study_as_a_fraction_crosses_the_six_changes_of_its_rows(tmp_path, capsys):
    jobs = Sweep(Command(["sweep=block", "design=fraction", "seed=1", f"output_dir={tmp_path}"])).jobs

    assert len({job.variant for job in jobs}) == len(jobs) == 16
    assert BLOCK_OF_2017 in [job.choices for job in jobs]
    assert sorted(job.config.model.kv_heads for job in jobs) == [2] * 8 + [4] * 8
    assert sum(job.config.pe["name"] == "rope" and job.config.model.qk_norm for job in jobs) == 4
    assert {(job.config.study, job.config.match) for job in jobs} == {("block_fraction", "parameters")}
    assert "model.norm × norm_layer + pe × model.n_kv_heads + ffn × model.qk_norm" in capsys.readouterr().err


def test_a_fraction_holds_the_chosen_baseline_with_every_seed_and_every_value_of_a_longer_list():
    values = np.stack(np.meshgrid(*[["0", "1"]] * 5, ["x", "y", "z"]), axis=-1).reshape(-1, 6)
    grid = [dict(zip(["a", "b", "c", "d", "seed", "long"], point, strict=True)) for point in values.tolist()]

    kept = [point for point, is_run in zip(grid, in_fraction(grid, "a=1"), strict=True) if is_run]

    assert len(kept) == 8 * 2 * 3
    assert sum([point[key] for key in "abcd"] == ["1", "0", "0", "0"] for point in kept) == 2 * 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("design=fraction pe=rope,learned ffn=mlp,swiglu seed=1,2", "needs 4 or more settings with two values each"),
        ("design=fraction sweep=table3 row=base,A_heads_1,A_heads_32", "model.n_heads does not take one of two values"),
        ("design=grid,fraction", "Give it one value"),
    ],
)
def test_a_sweep_that_has_no_fraction_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        Sweep(Command(overrides.split()))


def test_one_run_has_no_design():
    with pytest.raises(InputError, match="design=fraction is for a study"):
        Command(["design=fraction"]).config()
