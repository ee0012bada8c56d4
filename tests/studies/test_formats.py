import csv
import io
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from scipy import stats

import tercet
from tercet.errors import InputError

AWKWARD = r"=1+1 | <b>한글</b> $x^2$ *a* _b_ [c](d) `e` 5% & \f #{~}"


@pytest.fixture
def awkward(study):
    study.add({"row": "base"}, [20.0, 23.0])
    study.add({"row": AWKWARD}, [18.0, 22.0])
    return study


def test_the_printed_table_has_scores_verdicts_and_costs(two_variants):
    lines = str(tercet.report(two_variants.path)).splitlines()
    cells = next(re.split(r"\s{2,}", line) for line in lines if line.startswith("pe=learned"))
    assert cells == [
        "pe=learned",
        "3",
        "25.00 ± 7.70",
        "+2.00 [+1.75, +2.25]",
        "better",
        "at one rate",
        "1.25M",
        "2,000",
        "50.0 s",
    ]
    assert "recipe: fast; data: multi30k; budget: 100 steps, 100k tokens; seeds: 1, 2, 3" in lines[1]
    assert sorted(path.suffix for path in two_variants.path.glob("report.*")) == [".csv", ".html", ".json", ".md"]


def test_json_and_csv_hold_the_same_unrounded_numbers(two_variants):
    row = two_variants.report("--baseline", "pe=learned", "--margin", "1")["rows"][1]

    reference = stats.ttest_rel([20.0, 23.0, 26.0], [21.9, 25.0, 28.1])
    assert (row["pe"], row["mean"], row["verdict"]) == ("sinusoidal", 23.0, "worse")
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(tuple(reference.confidence_interval()))
    assert list(csv.DictReader(io.StringIO(two_variants.read("csv"))))[1] == {
        key: "" if value is None else str(value) for key, value in row.items()
    }


def test_csv_lets_no_text_start_a_formula_and_leaves_negative_numbers_alone(awkward):
    awkward.report()

    row = list(csv.DictReader(io.StringIO(awkward.read("csv"))))[1]
    assert (row["row"], row["difference"]) == (f"'{AWKWARD}", "-1.5")


def test_markdown_renders_users_text_as_it_was_typed(awkward):
    awkward.report()

    tokens = MarkdownIt().enable("table").parse(awkward.read("md"))
    cells = [tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "td_open"]
    assert [(part.type, part.content) for part in cells[9]] == [("text", f"row={AWKWARD}")]


def test_latex_escapes_every_special_character(awkward):
    awkward.report("--latex")

    name, _, score, difference, *_ = (
        cell.strip() for cell in re.search("row==.*", awkward.read("tex"))[0].split(" & ")
    )
    assert name == (
        r"row==1+1 \textbar{} \textless{}b\textgreater{}한글\textless{}/b\textgreater{} \$x\textasciicircum{}2\$ "
        r"{*}a{*} \_b\_ {[}c{]}(d) `e` 5\% \& \textbackslash{}f \#\{\textasciitilde{}\}"
    )
    assert (score, difference) == (r"20.00 $\pm$ 25.41", "$-$1.50 {[}$-$7.85, +4.85{]}")


def test_a_sweep_in_which_every_run_failed_still_gets_its_report(study, capsys):
    for pe in ("sinusoidal", "learned"):
        study.add_run({"pe": pe}, status="failed", error="Out of\nmemory\x1b", fingerprints={})

    assert [row["mean"] for row in study.report()["rows"]] == [None, None]
    assert "Failed: run0001: Out of memory" in capsys.readouterr().out


def test_a_study_of_damaged_folders_alone_lists_them(study):
    (study.add_run() / "config.yaml").unlink()

    assert [run["status"] for run in study.report("--latex")["left_out"]] == ["damaged"]


def test_a_sweep_of_seeds_alone_gives_one_mean(study):
    study.add({}, [1.0, 2.0, 3.0])

    [row] = study.report()["rows"]

    assert (row["variant"], row["seeds"], row["mean"]) == ("all runs", 3, 2.0)


def test_a_report_that_cannot_be_written_says_where(two_variants):
    (two_variants.path / "report.html").mkdir()

    with pytest.raises(InputError, match=r"cannot be written in .*trial"):
        two_variants.report()


def test_the_command_loads_nothing_heavy_until_it_runs_and_never_torch(two_variants):
    script = """
import sys
import tercet.cli.studies
from tercet.cli.main import main
assert not {"scipy", "matplotlib", "pydantic"} & set(sys.modules)
main(["report", sys.argv[1]])
assert not {"torch", "wandb"} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script, two_variants.path], capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
