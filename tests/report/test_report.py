from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
from oracle import svd_spectrum
from servers import browser_page

import effdim
from effdim.report.build import build_report
from effdim.report.dimensions import comparability_warnings, dimensions, facets
from effdim.report.page import page
from effdim.report.pairs import pairs_of
from effdim.report.paper import paper_figures
from effdim.report.runs import Curves, summarised
from effdim.runs.layers import model_layers
from effdim.runs.selection import spread_ranks

HOSTILE = "=cmd|'$x^$<img src=x onerror=window.ran=1><b>@DATA@"


@pytest.fixture
def run(measure):
    return summarised(measure(count=6))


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
    length, ceiling = comparability_warnings([run, summarised(measure(length=16))])
    assert "(16, 64 tokens)" in length and "(15, 32)" in ceiling


def test_the_table_and_the_figures(measure, tmp_path):
    results = [measure(pool=pool, views=["raw"], ablation="project", layers=[1]) for pool in (1, 2)]
    runs = [summarised(result) for result in results]
    runs = [replace(run, values=run.values | {"dataset": HOSTILE}) for run in runs]
    build_report(variants(runs[0], {"threshold": 0.5}, {"threshold": 0.6}), [], tmp_path)
    assert (tmp_path / "figures/heatmap_threshold_raw.png").exists()
    (tmp_path / "figures/heatmap_attention.pdf").touch()  # the user's own
    build_report(runs, [], tmp_path)
    table = pd.read_csv(tmp_path / "results.csv")
    assert list(table)[:6] == ["run", "model", "dataset", "control", "threshold", "sample.pool"]
    np.testing.assert_allclose(table[table["sample.pool"] == 2]["mean"], results[1].profile["mean"])
    assert set(table["dataset"]) == {f"'{HOSTILE}"}
    assert {path.name for path in tmp_path.glob("figures/*")} == {
        f"{name}.{suffix}"
        for name in (
            "profiles_raw",
            "heatmap_sample.pool_raw",
            "curves_sample.pool_raw",
            "functional",
        )
        for suffix in ("png", "pdf")
    } | {"heatmap_attention.pdf"}


@pytest.mark.slow
def test_100_runs_of_xl_size_stay_under_15_mb(run):
    # Unrelated random numbers compress worse than real profiles, and no two runs share a series.
    rng, layers = np.random.default_rng(0), model_layers(48, range(50))

    def noise(condition):
        mean, half = rng.uniform(100, 1000, 50), rng.uniform(1, 30, 50)
        p = rng.uniform(size=50) if condition == "gap" else np.full(50, np.nan)
        return {"mean": mean, "low": mean - half, "high": mean + half, "p_adjusted": p}

    def of_xl_size(run):
        ranks = spread_ranks(1023)
        values = {key: rng.uniform(100, 1000, (6, 50)) for key in run.side.values}
        return replace(
            run,
            layers=layers,
            series={key: noise(key[-1]) for key in run.series},
            spectra={
                x: Curves(ranks, *rng.uniform(0, 100, (2, 50, len(ranks)))) for x in run.spectra
            },
            side=replace(run.side, layers=layers, values=values),
        )

    grid = ({"seed": n // 10, "sample.offset": n % 10} for n in range(100))
    runs = list(map(of_xl_size, variants(run, *grid)))
    pairs = pairs_of(runs, dims := dimensions(runs))
    assert len(pairs) == 180 and len(page(runs, dims, pairs, [], []).encode()) < 15e6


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
    runs = [summarised(result) for result in results]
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
            "Differences from a baseline",
            "Spectra",
            "Dimensions that the model needs",
            "Definitions",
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


def test_the_slider_moves_the_halves_counts_too(measure):
    series = summarised(measure(halves=True, pool=6)).series
    direct = summarised(measure(halves=True, pool=6, threshold=0.7)).series
    for metric in ("effdim_extrapolated", "effdim_held_out"):
        np.testing.assert_equal(
            series["raw", metric, 0.7, "gap"], direct["raw", metric, None, "gap"]
        )


def test_a_caption_names_every_setting_that_separates_its_runs(run):
    lengths = variants(run, *({"sample.count": 64 // n, "sample.length": n} for n in (16, 32)))
    (dim,) = dimensions(lengths)
    assert (dim.title, dim.caption(0)) == (
        "sample.length and sample.count",
        "sample.length=16, sample.count=4",
    )


def test_two_releases_of_one_sweep_share_their_panels(run):
    old = replace(run, record=replace(run.record, versions={"effdim": "0.1.0a"}))
    runs = [
        x for each in (run, old, old) for x in variants(each, *({"seed": n} for n in range(30)))
    ]
    dims = dimensions(runs)
    assert [dim.key for dim in dims] == ["seed", "release", "repeat"] and len(
        facets(dims, dims[0])
    ) == 3


def test_models_of_a_series_get_unlike_colours(run):
    (dim,) = dimensions(variants(run, *({"model": f"p-{n}m"} for n in (70, 160, 410))))
    assert list(dim.colours.values()) == ["#0072B2", "#D55E00", "#009E73"]


def test_panels_share_a_scale_and_none_is_empty(measure, run):
    bare = summarised(measure(count=6, control="none", threshold=0.5))
    runs = [*variants(run, {"seed": 0}, {"seed": 1}), *variants(bare, {"seed": 0}, {"seed": 1})]
    dims = sorted(dimensions(runs), key=lambda dim: dim.key != "seed")
    axes = paper_figures(runs, dims)["profiles_raw"]().axes
    assert [each.get_visible() for each in axes] == [True, True, True, False]
    assert axes[0].get_ylim() == axes[2].get_ylim()


def test_differences_are_those_of_compare_and_texts_are_warned_of(measure, tmp_path, no_figures):
    results = [
        measure(count=6, source=source, control=control)
        for source in ("bundled:prose", "bundled:code")
        for control in ("shuffled", "none")
    ]
    (warning,) = build_report(list(map(summarised, results)), [], tmp_path)
    table = pd.read_csv(tmp_path / "differences.csv")
    assert "differ in distinct tokens" in warning
    assert table[["run", "baseline", "setting"]].drop_duplicates().values.tolist() == [
        [3, 1, "dataset"],
        [4, 2, "dataset"],
    ]
    with pytest.warns(UserWarning, match="distinct tokens"):
        expected = effdim.compare(results[2], results[0]).difference
    pd.testing.assert_frame_equal(table.query("run == 3")[list(expected)], expected)


@pytest.mark.slow
def test_the_address_the_spectra_the_export_and_printing(measure, tmp_path, no_figures):
    keep = {"count": 6, "keep_states": 99, "keep_components": True}
    models = [
        tiny.save(tmp_path / name, tiny.gpt2(seed)) for seed, name in enumerate(["base", "tuned"])
    ]
    results = [measure(model=model, pool=pool, **keep) for pool in (1, 2) for model in models]
    build_report(list(map(summarised, results)), [], tmp_path)
    (tmp_path / "framed.html").write_text(
        '<iframe sandbox="allow-scripts" src="report.html" width=1200 height=900>'
    )

    with browser_page() as browser:
        problems = []
        browser.on("pageerror", lambda error: problems.append(error))
        browser.goto((tmp_path / "report.html").as_uri())
        browser.select_option("#view", "no_sinks")
        browser.fill("#threshold", "2")
        browser.fill("#depth", "66")
        browser.locator("#chosen input").first.uncheck()
        address = browser.url
        browser.goto("about:blank")
        browser.goto(address)
        assert (browser.input_value("#view"), browser.inner_text("#shown")) == ("no_sinks", "0.7")
        assert "do not follow the slider" in browser.inner_text("#notes")

        browser.locator("#spectra").scroll_into_view_if_needed()
        lines = browser.locator("#spectra .js-plotly-plot").first.evaluate("plot => plot.data")
        assert len(lines) == 3 and lines[0]["name"] == "tuned, sample.pool=1: block 2"
        spectra = [svd_spectrum(each[2, 1:]) for each in tiny.windows(tiny.gpt2(1), 6, 64)]
        shares = np.mean([100 * each / each.sum() for each in spectra], 0)
        assert lines[0]["y"] == pytest.approx(shares[np.array(lines[0]["x"]) - 1], rel=0.01)

        with browser.expect_download() as download:
            browser.locator("figure > button").first.click()
        svg = download.value.path().read_text()
        assert all(
            x in svg
            for x in ("Profiles: effdim", "view no_sinks", "threshold 0.7", "tuned", "Dotted")
        )

        browser.goto("about:blank")
        browser.goto(address)
        browser.locator(".js-plotly-plot").first.wait_for()
        assert browser.locator(".js-plotly-plot").count() < browser.locator(".plot").count()
        browser.pdf()
        assert browser.locator(".js-plotly-plot").count() == browser.locator(".plot").count()
        assert "The same space?" in browser.locator("h2").all_inner_texts()

        browser.goto((tmp_path / "framed.html").as_uri())
        frame = browser.frame_locator("iframe")
        frame.locator("#view").select_option("no_sinks")
        frame.locator("figure > button").first.click()
        assert "blocks downloads" in frame.locator("figcaption").first.inner_text() and not problems


def test_two_trainings_with_steps_of_their_own_are_not_drawn_as_one(run):
    steps = [("a", 100), ("a", 200), ("b", 63), ("b", 126)]
    runs = variants(run, *({"model.id": f"{x}/checkpoint-{n}", "model.step": n} for x, n in steps))
    dims = dimensions(runs)
    assert dims[0].title == "model.step" and facets(dims, dims[0]) == {"a": [0, 1], "b": [2, 3]}


def test_the_pairs_that_can_have_a_cka_get_one(measure, tmp_path, monkeypatch):
    monkeypatch.setattr("effdim.report.pairs.MAX_SPACES", 1)
    models, keep = [tiny.save(tmp_path / x, tiny.gpt2(ord(x))) for x in "ab"], {"keep_states": 20}
    runs = [summarised(measure(model=x, offset=n, **keep)) for x in models for n in (0, 99, 999)]
    assert [(x.run, x.baseline) for x in pairs_of(runs, dimensions(runs)) if x.spaces] == [(3, 0)]
