"""Headlines, effects and the answer, on studies whose truth is planted."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats
from sklearn.linear_model import LinearRegression

import effdim
from effdim.report.answer import answer
from effdim.report.runs import USUAL, summarised
from effdim.report.studies import studies_of
from effdim.report.tables import effects_table, runs_as_latex
from effdim.runs.headlines import Estimate

pytestmark = [
    pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning"),
    pytest.mark.usefixtures("no_figures"),
]
GRID = [{"lr": lr, "wd": wd} for lr, wd in itertools.product((1, 2, 3), (0, 1))]


@pytest.fixture(scope="module")
def blank():
    rng = np.random.default_rng(0)
    return summarised(effdim.from_states({x: rng.normal(size=(3, 20, 8)) for x in "ab"}))


@pytest.fixture
def planted(blank):
    """The effects on `mean`, and the sentences, of runs whose half-interval is 1."""

    def call(cells, mean, rng=None):
        runs = []
        for cell in cells:
            value = mean(**cell) + (rng.normal(0, 1 / 1.96) if rng else 0)
            headlines = {blank.own(USUAL): {"mean": Estimate(value, value - 1, value + 1)}}
            runs.append(replace(blank, values=blank.values | cell, by_choice=headlines))
        study = studies_of(runs)[0]
        return effects_table(study, USUAL).set_index("setting"), answer(study, USUAL).opening

    return call


def test_one_effect(planted):
    table, said = planted(GRID, lambda lr, wd: 10 * lr + 0.5 * wd)
    assert table["spread"].dropna().to_dict() == pytest.approx({"lr": 20, "wd": 0.5})
    assert table["noise"].dropna().tolist() == pytest.approx([3.314 / 1.96, 2**0.5], abs=1e-3)
    assert table.loc["lr", ["lowest", "highest"]].tolist() == ["1", "3"]
    assert table["share"].tolist() == pytest.approx([400 / 400.375, 0.375 / 400.375, 0])
    assert said == ["Lr decides the mean count.", "The wd moves it less than its noise (1.4)."]


def test_an_interaction_is_credited_to_neither_setting(planted):
    table, said = planted(GRID, lambda lr, wd: 10 * (lr - 2) * (2 * wd - 1))
    assert table["share"].tolist() == pytest.approx([0, 0, 1])
    assert "No setting by itself" in said[0] and "100%" in said[1]


def test_pure_noise_is_rarely_credited_and_a_seed_never(planted):
    rng = np.random.default_rng(0)
    said = [planted(GRID[:4], lambda **_: 5, rng)[1] for _ in range(10)]
    assert all(len(each) == 1 and each[0].startswith("No setting") for each in said)
    _, said = planted([{"seed": 0}, {"seed": 1}], lambda seed: 50 * seed)
    assert "decide" not in said[0]


def test_a_missing_job_is_fitted_as_scikit_learn_does(planted):
    def mean(lr, wd):
        return 10 * lr + 4 * wd + (lr == 2) * wd

    cells = GRID[:-1]
    table, said = planted(cells, mean)
    design = pd.get_dummies(pd.DataFrame(cells).astype(str), drop_first=True)
    y = [mean(**cell) for cell in cells]
    whole = LinearRegression().fit(design, y)
    without = LinearRegression().fit(design[["wd_1"]], y).score(design[["wd_1"]], y)
    assert table.loc[["lr", "wd"], "spread"].tolist() == pytest.approx(whole.coef_[1:])
    assert table.loc["lr", "share"] == pytest.approx(whole.score(design, y) - without)
    assert said == ["Lr and wd decide the mean count."]


def test_settings_that_change_together_are_one_and_a_models_id_is_none(planted):
    cells = [x | {"size": 8 * x["lr"], "model": str(x), "model.id": str(x)} for x in GRID]
    table, said = planted(cells, lambda lr, **_: 10 * lr)
    assert list(table.index) == ["lr and size", "wd", "interactions"]
    assert said[0] == "Lr and size decide the mean count."


def test_headlines_are_those_of_the_samples_without_the_final_norm(measure):
    result = measure(count=6, loss=True)
    rows = result.samples.query("view == 'no_sinks' and layer <= 3")
    real, control = (
        rows[rows["condition"] == x].pivot(index="sample", columns="layer", values="effdim")
        for x in ("real", "control")
    )
    found = result.headlines
    assert (found["peak"], found["peak_depth"]) == (real.mean().max(), real.mean().idxmax() / 3)
    assert found["gap_min"] == pytest.approx((real - control).mean().min())
    for name, values in {"mean": real, "gap_mean": real - control}.items():
        ends = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
        assert [found[f"{name}_low"], found[f"{name}_high"]] == pytest.approx(list(ends))
    assert found["loss"] == pytest.approx(rows.query("condition == 'real'")["loss"].mean())


def test_users_text_stays_text_in_latex(blank):
    runs = [replace(blank, values=blank.values | {"my_x": x}) for x in (r"\input{a}&50%", "~_$#")]
    lines = runs_as_latex(runs, USUAL).splitlines()
    assert r"my\_x" in lines[2] and r"\textbackslash{}input\{a\}\&50\%" in lines[4]
    assert r"\textasciitilde{}\_\$\#" in lines[5]
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in (lines[2], *lines[4:6])}) == 1


@pytest.mark.slow
def test_a_sweep_ends_in_one_screen_and_its_tables_go_to_the_logs(command, model_folder):
    grid = ("sample.length=16,48", "threshold=0.5,0.9", "seed=0,1", "control=shuffled,reversed")
    words = (f"model.id={model_folder}", "sample.count=3", "tracking.enabled=false")
    code, output = command("-m", *grid, *words, "hydra.sweep.dir=s")
    jobs, ending = output.split("Report:")
    assert code == 0 and len(jobs.strip().splitlines()) == 17 and len(ending.splitlines()) <= 30
    assert "16 of 16 runs finished" in ending and "model-written" in ending
    assert re.search(r"(?i)threshold.* decides? the mean count", ending)
    assert "block 3" in Path("s/0/effdim.log").read_text()
    table = effdim.collect("s", table="headlines")
    assert pd.read_csv("s/runs.csv")["gap_mean"].tolist() == pytest.approx(table["gap_mean"])
    assert f"{(table['gap_mean'] < 0).sum()} " in ending.split("than its control")[1]
    assert pd.read_csv("s/results.csv")["depth"].between(0, 1).all()


def test_a_report_takes_factors_a_metric_and_a_view(command, measure):
    for name in "ab":
        measure(model=tiny.save(name, tiny.gpt2(ord(name)))).save(f"runs/{name}")
    Path("f.csv").write_text("\ufeffmodel;lr\r\na;0,5\r\nb;0,25\r\n")
    Path("empty").mkdir()
    options = ("--factors", "f.csv", "--metric", "top1_share", "--view", "raw", "--output", "r")
    code, output = command("report", "runs", "empty", *options)
    assert code == 0 and "empty holds no run" in output
    rows = effdim.load("runs/b").profile.query(
        "metric == 'top1_share' and view == 'raw' and layer < 4"
    )
    table = pd.read_csv("r/runs.csv")
    assert table["lr"].tolist() == [0.5, 0.25]
    assert table["mean"][1] == pytest.approx(rows.query("condition == 'real'")["mean"].mean())
    assert set(pd.read_csv("r/effects.csv")["setting"]) == {"lr", "interactions"}
    assert command("report", "runs", "--metric", "nothing")[0] == 1


def test_a_swept_control_is_judged_by_the_gap(blank):
    def closing(gaps):
        runs = []
        for control, gap in gaps.items():
            found = {"mean": Estimate(5, 4, 6), "gap_mean": Estimate(gap, gap - 1, gap + 1)}
            values = blank.values | {"control": control}
            series = {blank.own(USUAL): {"gap": dict.fromkeys(("low", "high"), np.zeros(2))}}
            runs.append(
                replace(blank, values=values, by_choice={blank.own(USUAL): found}, series=series)
            )
        return " ".join(answer(studies_of(runs)[0], USUAL).closing)

    assert "control moves the mean gap by 15.0" in closing({"shuffled": -2, "reversed": -17})
    assert "moves" not in closing({"shuffled": -2, "reversed": -3})


def test_the_latex_table_names_a_model_once(blank):
    models = [{"model": name, "model.id": f"lab/{name}"} for name in "ab"]
    latex = runs_as_latex([replace(blank, values=blank.values | each) for each in models], USUAL)
    assert "1 & a & $" in latex and "lab/" not in latex
