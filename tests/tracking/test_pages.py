"""MLflow's own pages in a real browser, on one server that holds two sweeps."""

import io
import json
import re
import shlex
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest
import tiny
from api.train import train
from servers import browser_page, mlflow_server

import effdim

pytestmark = pytest.mark.slow
MARKUP = "**a** _b_ `c` <b>d</b> &amp; [e](http://127.0.0.1/f) http://127.0.0.1/g :smile: ~~h~~"
NOTE = f"{MARKUP} {'and so on ' * 40}\n\n# {'/a/long/path' * 30}\n```\n- i\n```"
DRAWN = "document.querySelector('.js-plotly-plot')?.data?.filter(line => line.x?.length)"
# As release 0.2 left an experiment.
OLD_VIEW = "mlflow.sharedViewState.effdim_old"


def printed(*arguments):
    from effdim.run import main

    with pytest.MonkeyPatch.context() as patch, io.StringIO() as output:
        patch.setattr(sys, "argv", ["effdim", *arguments])
        patch.setattr("effdim.findings.displays.figures_of", lambda run: {})
        patch.setattr("effdim.report.build.paper_figures", lambda *_: {})
        with redirect_stdout(output), redirect_stderr(output), pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == 0, output.getvalue()
        return output.getvalue()


@pytest.fixture(scope="module")
def site(tmp_path_factory, model_folder, empty_store):
    from effdim.runs.ledger import Outcome
    from effdim.settings import TrackingSettings
    from effdim.tracking.runs import log_failure
    from effdim.tracking.store import open_store

    folder = tmp_path_factory.mktemp("site")
    uri = f"sqlite:///{shutil.copy(empty_store, folder)}"
    store = open_store(TrackingSettings(uri))
    client = store.client
    old_view = {"searchFilter": "params.threshold = '0.6'"}
    client.set_experiment_tag("1", OLD_VIEW, json.dumps(old_view))
    log_failure(store, Outcome("", 0, "noted", cause=NOTE))

    common = ("-m", f"model.id={model_folder}", f"tracking.uri={uri}", f"cache.dir={folder}/cache")
    links = []
    tags = []
    for number, thresholds in enumerate(("0.8,0.9", "0.5,0.6")):
        output = printed(
            *common, f"threshold={thresholds}", f"hydra.sweep.dir={folder}/sweep{number}"
        )
        links.append(re.search(r"Open: +http://127.0.0.1:5000(\S+)", output)[1])
        tags.append(client.get_experiment("1").tags)
    other = ("sample.length=64,8,16", "ablation=skip", "sample.count=2")
    output = printed(*common, *other, f"hydra.sweep.dir={folder}/lengths")
    links.append(re.search(r"Open: +http://127.0.0.1:5000(\S+)", output)[1])
    callback = effdim.Callback(tiny.PROSE, 1, count=1, control="none", views=["raw"])
    train(model_folder, folder / "tuned", [callback], max_steps=3, logging_steps=1)
    output = printed("upload", str(folder / "tuned"), "--uri", uri)
    links.append(re.search(r"Open: +http://127.0.0.1:5000(\S+)", output)[1])
    ui = shlex.split(re.search("MLflow: (.*)", output)[1])
    with mlflow_server(folder, *ui[ui.index("ui") + 1 :]) as address, browser_page() as page:
        yield SimpleNamespace(
            address=address,
            link=address + links[0],
            links=[address + x for x in links],
            tags=tags,
            client=client,
            page=page,
        )


@pytest.fixture
def page(site):
    """That of a browser which has never seen MLflow."""
    with site.page.context.browser.new_page(viewport=site.page.viewport_size) as page:
        page.context.set_default_timeout(90_000)  # for the tabs that it opens too
        yield page


def assert_shows_the_first_sweep(page, site):
    page.wait_for_function(f"new Set({DRAWN}?.map(line => line.name)).size == 2")
    body = page.inner_text("body")
    assert re.search(r"(.*\S)\s+\(\d+\)", body)[1] == "1 Effdim by layer - no_sinks"
    assert "0.5 tiny" not in body
    for name, layers, values in page.evaluate(f"{DRAWN}.map(x => [x.name, [...x.x], [...x.y]])"):
        (run,) = site.client.search_runs(["1"], f"run_name = '{name}'")
        stored = site.client.get_metric_history(run.info.run_id, "effdim/no_sinks/real")
        assert (layers, values) == ([0, 1, 2, 3], [point.value for point in stored])


def test_the_link_shows_its_own_runs_without_sinks_also_after_a_reload_and_back(site, page):
    page.goto(site.link)
    assert_shows_the_first_sweep(page, site)
    colours = page.evaluate(f"{DRAWN}.map(line => line.marker.color)")
    assert len({colour[:7] for colour in colours}) == 2  # a line may have a faint twin
    page.reload()
    assert_shows_the_first_sweep(page, site)
    page.get_by_role("link", name="0.9 tiny").click()
    page.get_by_role("tab", name="Artifacts").wait_for()
    page.go_back()
    assert_shows_the_first_sweep(page, site)


def test_the_first_sweeps_link_leads_to_its_own_report_which_works_inside_mlflow(site, page):
    page.goto(site.link)
    page.get_by_text("A sweep's report heads its list.").wait_for()
    assert not page.locator("a[href*='report.html']").count()
    page.get_by_role("link", name=re.compile(r"^(sweep0|0\.\d tiny)")).first.click()
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="Open the report").click()
    frame = tab.value.frame_locator("iframe")
    frame.locator(".js-plotly-plot .scatterlayer .trace").first.wait_for(state="attached")
    report = site.client.get_run(re.search(r"/runs/(\w+)/", tab.value.url)[1])
    sweep = re.search(r"sweep\.\w+", site.link)[0]
    assert report.data.tags[sweep] == "report"
    frame.locator("figure > button").first.click()
    assert "blocks downloads" in frame.locator("figcaption").first.inner_text()


def test_sweeps_add_no_tags_and_an_earlier_releases_link_still_opens(site, page):
    assert site.tags[0] == site.tags[1]
    query = "workflowType=machine_learning&viewStateShareKey=effdim_old"
    page.goto(f"{site.address}/#/experiments/1/runs?{query}")
    page.get_by_role("link", name="0.6 tiny").wait_for()
    assert "0.5 tiny" not in page.inner_text("body")
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="All reports").click()
    tab.value.get_by_text("4 matching runs").wait_for()
    reports = tab.value.get_by_role("link", name=re.compile("^(sweep[01]|lengths|tuned)$"))
    reports.nth(3).wait_for()  # the table is drawn after its count
    assert reports.count() == 4


def test_a_note_wraps_and_stays_text(site, page):
    (run,) = site.client.search_runs(["1"], "run_name = 'noted'")
    page.goto(f"{site.address}/#/experiments/1/runs/{run.info.run_id}")
    note = page.get_by_test_id("note-editor-preview-content")
    assert "".join(note.inner_text().split()) == "".join(NOTE.split())
    assert not note.locator(":not(div, br)").count()
    right_edge = """note => {
        const text = document.createRange();
        text.selectNodeContents(note);
        return text.getBoundingClientRect().right;
    }"""
    box = note.bounding_box()
    assert note.evaluate(right_edge) <= min(box["x"] + box["width"] + 1, 1500)


def test_a_second_kind_of_sweep_leaves_the_first_charts_first(site, page):
    page.goto(site.link)
    assert_shows_the_first_sweep(page, site)
    page.goto(site.links[2])
    page.wait_for_function(f"new Set({DRAWN}?.map(line => line.name)).size == 3")
    page.goto(site.link)
    page.reload()
    assert_shows_the_first_sweep(page, site)


def test_runs_sort_by_window_length_as_numbers(site, page):
    order = "&orderByAsc=true&orderByKey=metrics.%60setting%2Fsample.length%60"
    page.goto(site.links[2].replace("CHART", "TABLE") + order)
    page.get_by_role("link", name="length=64").wait_for()
    links = page.get_by_role("link", name=re.compile("^length=")).all()
    links.sort(key=lambda link: link.bounding_box()["y"])
    assert [x.inner_text().split()[0] for x in links] == ["length=8", "length=16", "length=64"]


def test_a_sweep_is_found_by_its_name_and_leads_to_its_runs(site, page):
    page.goto(site.link)
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="All reports").click()
    tab.value.get_by_role("link", name="lengths", exact=True).click()
    tab.value.get_by_text("3 of 3 jobs finished.").wait_for()
    with page.context.expect_page() as runs:
        tab.value.get_by_role("link", name="Its runs").click()
    runs.value.get_by_role("link", name="length=64").wait_for()


def test_a_training_is_read_by_step(site, page):
    page.goto(site.links[3])
    page.wait_for_function(f"{DRAWN}?.some(line => line.name == 'tuned')")
    assert re.search(r"(.*\S)\s+\(\d+\)", page.inner_text("body"))[1].startswith(
        "0 By training step"
    )
    assert page.evaluate(f"[...{DRAWN}[0].x]") == [1, 2, 3]
