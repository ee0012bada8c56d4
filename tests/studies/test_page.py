from tercet.studies.plots import draw_plots
from tercet.studies.report import build_report

AWKWARD = "<i>한글</i> $a$"


def test_the_heat_map_puts_each_mean_in_its_cell(study):
    for pe, offset in [("learned", 10), ("sinusoidal", 20)]:
        for heads in (16, 2):
            study.add({"pe": pe, "model.n_heads": heads}, [offset + heads - 1, offset + heads + 1])
    study.add_run({"pe": "learned", "model.n_heads": 2}, seed=3, status="failed")

    [axes] = draw_plots(build_report(study.path))["heat_map"].figure.axes

    assert [label.get_text() for label in axes.get_yticklabels()] == ["learned", "sinusoidal"]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "16"]
    assert axes.collections[0].get_array().tolist() == [[12, 26], [22, 36]]
    assert [text.get_text() for text in axes.texts] == ["12.00 (1 failed)", "26.00", "22.00", "36.00"]


def test_the_plot_against_length_starts_at_the_length_of_training(study):
    study.add_run(metrics={"val/loss": 2.0, "val/loss@128": 3.0, "val/loss@256": 5.0})

    [axes] = draw_plots(build_report(study.path))["lengths"].figure.axes

    assert axes.lines[0].get_xydata().tolist() == [[64, 2], [128, 3], [256, 5]]


def test_a_large_study_plots_its_best_variants_and_says_so(study):
    for width in range(1, 41):
        study.add({"model.d_ff": width}, [width])

    plot = draw_plots(build_report(study.path))["differences"]

    assert [label.get_text() for label in plot.figure.axes[0].get_yticklabels()] == [
        f"model.d_ff={width}" for width in range(12, 41)
    ]
    assert "Of 40 variants, the baseline and the best 29 others" in plot.caption


def test_each_budget_keeps_its_baseline_and_its_best_variants_in_the_plots(study):
    for budget in (0.25, 1.0):
        for width in range(1, 9):
            study.add({"budget": budget, "model.d_ff": width}, [100 * budget + width])

    report = build_report(study.path)

    assert [variant.name for variant in report.featured] == [
        f"budget={budget} model.d_ff={width}" for budget in (0.25, 1) for width in (1, 5, 6, 7, 8)
    ]
    assert "are shown" not in draw_plots(report)["differences"].caption


def test_the_same_runs_give_the_same_page(two_variants):
    two_variants.report()
    first = two_variants.read("html")
    two_variants.report()

    assert two_variants.read("html") == first


def test_the_page_works_offline_in_chromium_and_shows_users_text_as_text(study, page):
    log = [{"step": step, "seconds": step / 2, "val/loss": 10 / step} for step in (1, 2, 3)]
    for row, output in [("base", "나는 너를 사랑한다"), (AWKWARD, "<script>console.error('ran')</script>")]:
        for heads in (1, 2):
            samples = [{"input": "I love you", "reference": "사랑해", "output": output}]
            study.add({"row": row, "model.n_heads": heads}, [20, 20 + heads], log=log, samples=samples)
    study.add_run({"row": "base", "model.n_heads": 1}, seed=3, status="failed", error="<img src=missing.png>")
    study.report()
    page.on("console", lambda message: page.faults.append(message.text))
    page.goto((study.path / "report.html").as_uri())

    assert page.faults == []
    assert f"row={AWKWARD} model.n_heads=1" in page.locator(".scores td").all_text_contents()
    for plot in ("differences", "curves", "heat_map"):
        assert page.locator(f"#{plot} svg text", has_text=AWKWARD).first.is_visible()
    samples = page.locator("#samples td").all_text_contents()
    assert samples[:3] == ["I love you", "사랑해", "나는 너를 사랑한다"]
    assert "<script>console.error('ran')</script>" in samples
    assert page.locator("#left-out td").last.text_content() == "<img src=missing.png>"
