from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
from servers import browser_page

from effdim.report.build import build_report
from effdim.report.dimensions import comparability_warnings, dimensions
from effdim.report.page import page
from effdim.report.runs import SLIDER, summarised

HOSTILE = "=cmd|'$x^$<img src=x onerror=window.ran=1><b>@DATA@"


@pytest.fixture
def run(measure):
    return summarised(measure(count=6), list(SLIDER))


def variants(run, *changes):
    return [replace(run, values=run.values | change) for change in changes]


def test_the_slider_gives_what_a_run_at_that_threshold_would(measure, run):
    direct = measure(count=6, threshold=0.7).profile.query("view == 'no_sinks'")
    for metric in ("effdim", "effdim_fraction"):
        for condition in ("real", "control", "gap"):
            rows = direct[(direct["metric"] == metric) & (direct["condition"] == condition)]
            for column, values in run.series["no_sinks", metric, 0.7, condition].items():
                np.testing.assert_array_equal(values, rows[column])


@pytest.mark.parametrize(
    ("key", "given", "ordered"),
    [
        (
            "model.revision",
            ["step1000", "step0", "step64", "main"],
            ["step0", "step64", "step1000"],
        ),
        ("control", ["block64", "shuffled", "block4", "block16"], ["block4", "block16", "block64"]),
        ("sample.pool", [16, 2, 1], ["1", "2", "16"]),
        ("threshold", [0.99, 0.9, 0.975], ["0.9", "0.975", "0.99"]),
        ("model", ["p-1.4b", "p-70m", "p-160m"], ["p-70m", "p-160m", "p-1.4b"]),
        ("model", ["gpt2", "distilgpt2"], []),
        ("seed", [0, 1], []),
    ],
)
def test_ordered_settings_are_in_numeric_order(run, key, given, ordered):
    (dim,) = dimensions(variants(run, *({key: value} for value in given)))
    assert (dim.key, dim.ordered) == (key, ordered)


def test_runs_that_share_a_name_are_told_apart(run):
    finals = variants(run, *({"model": "final", "model.id": f"/x/{n}/final"} for n in "ab"))
    assert dimensions(finals)[0].levels == ["a/final", "b/final"]
    retrained = replace(
        run, record=replace(run.record, model=replace(run.record.model, fingerprint="new"))
    )
    assert [dim.key for dim in dimensions([run, retrained])] == ["weights"]


def test_different_lengths_and_ceilings_are_warned_of(measure, run):
    assert not comparability_warnings([run, run])
    length, ceiling = comparability_warnings([run, summarised(measure(length=16), list(SLIDER))])
    assert "(16, 64 tokens)" in length and "(15, 32)" in ceiling


def test_the_table_and_the_figures(measure, tmp_path):
    results = [measure(pool=pool, views=["raw"], ablation="project", layers=[1]) for pool in (1, 2)]
    runs = [summarised(result, list(SLIDER)) for result in results]
    runs = [replace(run, values=run.values | {"dataset": HOSTILE}) for run in runs]
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/heatmap_threshold_raw.png").touch()  # from an earlier report
    build_report(runs, [], tmp_path)
    table = pd.read_csv(tmp_path / "results.csv")
    assert list(table)[:6] == ["run", "model", "dataset", "control", "threshold", "sample.pool"]
    np.testing.assert_allclose(table[table["sample.pool"] == 2]["mean"], results[1].profile["mean"])
    assert set(table["dataset"]) == {f"'{HOSTILE}"}
    assert {path.name for path in tmp_path.glob("figures/*")} == {
        f"{name}.{suffix}"
        for name in ("profiles_raw", "heatmap_sample.pool_raw", "functional")
        for suffix in ("png", "pdf")
    }


@pytest.mark.slow
def test_100_runs_of_xl_size_stay_under_15_mb(run):
    # Unrelated random numbers compress worse than real profiles, and no two runs share a series.
    rng = np.random.default_rng(0)

    def noise(condition):
        mean, half = rng.uniform(100, 1000, 50), rng.uniform(1, 30, 50)
        p = rng.uniform(size=50) if condition == "gap" else np.full(50, np.nan)
        return {"mean": mean, "low": mean - half, "high": mean + half, "p_adjusted": p}

    runs = [
        replace(each, layers=list(range(50)), series={key: noise(key[-1]) for key in run.series})
        for each in variants(run, *({"seed": n // 10, "sample.offset": n % 10} for n in range(100)))
    ]
    assert len(page(runs, dimensions(runs), [], []).encode()) < 15e6


@pytest.mark.slow
def test_wide_intervals_and_many_settings_leave_the_page_readable(run, tmp_path, no_figures):
    wide = {key: each | {"high": each["mean"] + 500} for key, each in run.series.items()}
    run = replace(run, series=wide, record=replace(run.record, notes=["A long note. " * 20]))
    keys = ("dataset.source", "dataset.field", "dataset.start_at", "model.revision")
    build_report(variants(run, *(dict.fromkeys(keys, x * 60) for x in "ab")), [], tmp_path)
    with browser_page() as browser:
        browser.goto((tmp_path / "report.html").as_uri())
        plot = browser.locator(".js-plotly-plot").first
        assert plot.evaluate("plot => plot.layout.yaxis.range[0]") == 0
        assert browser.locator("tr").last.bounding_box()["height"] < 200
        assert browser.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


@pytest.mark.slow
def test_the_page_in_a_browser(measure, tmp_path, no_figures):
    models = [tiny.save(tmp_path / HOSTILE), tiny.save(tmp_path / "deep", tiny.gpt2(1, n_layer=5))]
    options = {"count": 6, "ablation": "project", "layers": [1, 2]}
    results = [measure(model=m, threshold=t, **options) for m in models for t in (0.93, 0.8)]
    runs = [summarised(result, sorted({*SLIDER, 0.93})) for result in results]
    build_report(runs, [("</script><script>window.ran=1</script>", "<i>why</i>")], tmp_path)

    def expected(result, view, metric):
        rows = result.profile.query(
            f"condition == 'real' and view == '{view}' and metric == '{metric}'"
        )
        return pytest.approx(rows["mean"].tolist()[:-1], rel=1e-3)

    with browser_page() as browser:
        problems, requests = [], []
        browser.on("pageerror", lambda error: problems.append(error))
        browser.on("request", lambda request: requests.append(request.url))
        browser.goto((tmp_path / "report.html").as_uri())

        def first_line():
            return browser.locator(".js-plotly-plot").first.evaluate("plot => plot.data[1].y")

        assert first_line() == expected(results[1], "raw", "effdim")
        assert browser.locator("h3").all_inner_texts()[:2] == ["threshold=0.8", "threshold=0.93"]
        assert browser.locator("h2").all_inner_texts() == [
            "Jobs without results",
            "Profiles",
            "Layer by threshold",
            "Dimensions that the model needs",
            "Runs",
        ]
        assert browser.locator(".legendtext").first.text_content() == HOSTILE
        browser.locator(".scatterlayer .point").first.hover(force=True)
        assert "embedding: " in browser.locator(".hovertext").first.text_content()

        browser.fill("#threshold", "0")
        assert browser.inner_text("#shown") == "0.5"
        assert first_line() == expected(measure(count=6, threshold=0.5), "raw", "effdim")
        browser.select_option("#view", "no_sinks")
        browser.select_option("#metric", "top1_share")
        assert first_line() == expected(results[0], "no_sinks", "top1_share")
        for control in ("metric", "colour"):
            for option in browser.locator(f"#{control} option").all_inner_texts():
                browser.select_option(f"#{control}", option)
        assert "<i>why</i>" in browser.inner_text("body")
        assert browser.evaluate("window.ran") is None and not problems
        assert all(url.startswith(("file:", "data:", "blob:")) for url in requests)
