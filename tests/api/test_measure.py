import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from matplotlib.figure import Figure
from oracle import assert_same_to_round_off, svd_count

import effdim
from effdim import EffdimError
from effdim.runs.record import TextRecord


def test_the_tables_have_the_promised_columns(measure):
    result = measure(twonn=True)
    assert ",".join(result.samples) == (
        "condition,view,sample,layer,layer_name,rows,ceiling,effdim,effdim_fraction,"
        "participation_ratio,erank_variance,erank_singular,top1_share,alpha,total_variance,"
        "mean_cosine,twonn,distinct_tokens,record,label"
    )
    assert (
        ",".join(result.profile)
        == "condition,view,layer,layer_name,metric,mean,low,high,p_adjusted"
    )
    assert ",".join(result.sinks) == "condition,sample,window,position,token,norm_ratio,layer"
    assert result.samples["twonn"].gt(0).all()
    assert isinstance(result.plot(), Figure)


def test_samples_and_profile_follow_from_the_models_own_states(measure):
    result = measure(count=3, offset=5, threshold=0.8)
    ids = torch.tensor(tiny.tokenizer()(tiny.PROSE)["input_ids"][5 : 5 + 3 * 64]).view(3, 64)
    with torch.no_grad():
        states = tiny.gpt2()(ids, output_hidden_states=True).hidden_states[2]
    rows = result.samples.query("layer == 2 and view == 'raw'")
    real, control = (rows.query(f"condition == {name!r}") for name in ("real", "control"))
    assert real["effdim"].tolist() == [svd_count(each, 0.8) for each in states]
    assert real["distinct_tokens"].tolist() == [len(each.unique()) for each in ids]
    profile = result.profile.query("layer == 2 and view == 'raw' and metric == 'top1_share'")
    means = [real["top1_share"].mean(), control["top1_share"].mean()]
    assert profile["mean"].tolist() == pytest.approx([*means, means[0] - means[1]])


def test_a_sample_does_not_depend_on_how_many_there_are(measure):
    few, many = measure(count=2).samples, measure(count=5).samples
    assert many.query("sample < 2").reset_index(drop=True).equals(few)


def test_a_callers_model_is_left_as_it_was_found(measure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = measure(control="untrained", ablation="project", layers=[1])
    model = tiny.gpt2().train()
    model.transformer.h[0].eval()

    def state():
        return (
            [
                (m.training, len(m._forward_hooks), len(m._forward_pre_hooks), sorted(vars(m)))
                for m in model.modules()
            ],
            torch.get_rng_state().tolist(),
            torch.get_float32_matmul_precision(),
        )

    torch.set_float32_matmul_precision("medium")
    try:
        before = state()
        with torch.autocast("cpu"):
            found = measure(
                model=model,
                tokenizer=tiny.tokenizer(),
                control="untrained",
                ablation="project",
                layers=[1],
            )
        assert state() == before
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_same_to_round_off(found.samples, expected.samples)
    assert_same_to_round_off(found.ablation, expected.ablation)
    assert not list(tmp_path.iterdir())


def test_a_text_a_list_and_a_path_are_the_same_input(measure, tmp_path):
    parts = [tiny.PROSE[:300], tiny.PROSE[300:900]]
    (tmp_path / "a.txt").write_text("\n\n".join(parts))
    first, *rest = (
        measure(x) for x in (parts, pd.Series(parts), "\n\n".join(parts), tmp_path / "a.txt")
    )
    assert all(first.samples.equals(each.samples) for each in rest)


def test_a_planted_sink_is_listed_masked_and_explained(measure):
    model = tiny.gpt2()
    model.transformer.wpe.weight.data[9] *= 300
    result = measure(model=model, tokenizer=tiny.tokenizer(), count=1, control="none")
    assert result.sinks["position"].tolist() == [0, 9]
    token = tiny.tokenizer().decode(tiny.tokenizer()(tiny.PROSE)["input_ids"][9])
    assert result.sinks["token"][1] == token
    layer = result.samples.query("layer == 1").set_index("view")
    assert layer["rows"].tolist() == [64, 62]
    assert layer["effdim"]["raw"] == 1 < 10 < layer["effdim"]["no_sinks"]
    assert "One token holds over half" in result.info["notes"][0]
    assert "position 9" in result.info["notes"][0] and "no_sinks" in result.info["notes"][0]


def test_few_samples_and_a_near_ceiling_are_pointed_out(measure):
    with pytest.warns(UserWarning, match="near its ceiling.*raise sample.pool"):
        result = measure(length=8, count=5)
    assert result.profile["p_adjusted"].isna().all()
    assert "p-values need 6 samples" in result.info["notes"][-1]
    enough = measure(count=6, threshold=0.5)
    assert enough.profile["p_adjusted"].notna().any() and not enough.info["warnings"]


def test_views_that_disagree_are_pointed_out_but_not_about_a_gap_of_zero():
    from effdim.runs.layers import model_layers
    from effdim.runs.notes import profile_notes

    gaps = {  # mean, half of the interval, p
        "raw": [(5, 1, 0.01), (5, 1, 0.01), (1, 2, 0.9), (5, 1, 0.01), (5, 1, 0.01)],
        "no_sinks": [(-3, 2, 0.2), (1, 2, 0.9), (-1, 2, 0.9), (4, 1, 0.01), (-0.1, 7, 0.9)],
    }
    rows = [
        ("gap", "effdim", view, layer, mean, mean - half, mean + half, p)
        for view in gaps
        for layer, (mean, half, p) in enumerate(gaps[view])
    ]
    columns = ["condition", "metric", "view", "layer", "mean", "low", "high", "p_adjusted"]
    notes = profile_notes(
        pd.DataFrame(rows, columns=columns),
        model_layers(12, range(14)),
        TextRecord("", "", 8, 0, 0, 0),
    )
    opposed, fades = (note.text for note in notes)
    assert "sign of the gap in layer 0." in opposed and "not in no_sinks in layers 1, 4." in fades


def test_a_saved_result_loads_equal_and_tokens_stay_text(measure, tmp_path, no_figures):
    result = measure(ablation="project", layers=[1], count=6)
    tokens = ["=1+1", "NA", "", " ", "\r", "'a", "a\nb", '"', "007", " @x", "-", "null"]
    result.sinks["token"] = np.resize(tokens, len(result.sinks))
    result.save(tmp_path)
    again = effdim.load(tmp_path)
    for name in ("samples", "profile", "sinks", "ablation", "functional"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(result, name), check_exact=True)
    assert again.info == result.info
    np.testing.assert_equal(dict(np.load(tmp_path / "spectra.npz")), result.spectra)
    assert ",'=1+1," in (tmp_path / "sinks.csv").read_text()


def test_a_run_in_format_1_keeps_opening():
    result = effdim.load(Path(__file__).parents[1] / "stored" / "format_1")
    assert result.info["format_version"] == 1
    for (condition, view, sample), rows in result.samples.groupby(["condition", "view", "sample"]):
        spectrum = result.spectra[f"{condition}/{view}/{sample}"]
        np.testing.assert_allclose(rows["top1_share"], spectrum[:, 0] / spectrum.sum(1))
    assert result.functional["layer"].tolist() == [1] and isinstance(result.plot(), Figure)


def test_a_folder_that_is_no_whole_run_is_refused(measure, tmp_path, no_figures):
    with pytest.raises(EffdimError, match="no finished run"):
        effdim.load(tmp_path)
    result = measure()
    for name in ("samples.csv", "profile.csv", "spectra.npz", "run.json"):
        result.save(tmp_path)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:900])
        with pytest.raises(EffdimError, match="damaged"):
            effdim.load(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(result.info | {"format_version": 99}))
    with pytest.raises(EffdimError, match="Upgrade"):
        effdim.load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 95}, "Did you mean 0.95"),
        ({"count": 2.5}, "whole number"),
        ({"layers": [1]}, "in Python is at_layers="),
        ({"views": ["raw", "raw"]}, "without repeats"),
        ({"views": ["standardized.no_sinks"]}, "no_sinks.standardized"),
        ({"pack": "false"}, "true or false"),
        ({"rows": "last"}, "Raise sample.pool"),
        ({"twonn": True, "pool": 2}, "sample.pool=1"),
        ({"block_size": 4}, "has no blocks"),
        ({"control": "block64"}, "nothing to permute"),
        ({"length": 65}, "Use 64 or less"),
        ({"device": "cuda:99"}, "not available"),
        ({"revision": "step0"}, "no revisions"),
        ({"encoding": "klingon"}, "not a text encoding"),
        ({"layers": [1]}, "without ablation=project"),
        ({"ablation": "project", "site": "mlp"}, "site=residual"),
        ({"ablation": "project", "rows": "mean", "pool": 2}, "sample.rows=all"),
        ({"ablation": "project", "layers": [4]}, "between 0 and 3"),
        ({"ablation": "project", "eval_windows": 999}, "needs 1003 windows"),
        ({"text": __file__}, "names a file"),
        ({"text": "data/my_bok.txt"}, "pass source="),
        ({"text": "bundled:prose"}, "pass source="),
        ({"device": 0}, "device must be"),
        ({"tokenizer": 3}, "loaded tokenizer"),
        ({"tokenizer": "./no/such/folder"}, "model.tokenizer=./no/such/folder is neither"),
        ({"text": {"text": ["a"]}}, "list of strings"),
        ({"text": "half \ud83d"}, "surrogate"),
        ({"model": tiny.gpt2()}, "tokenizer="),
        (
            {"model": tiny.gpt2(), "tokenizer": tiny.tokenizer(), "dtype": "float16"},
            "used as it is",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named_before_weights_load(measure, no_weights, settings, message):
    no_weights()
    with pytest.raises(EffdimError, match=message):
        measure(**settings)


def test_an_unknown_keyword(measure):
    with pytest.raises(TypeError, match="Did you mean threshold"):
        measure(treshold=0.9)


@pytest.mark.slow
def test_measuring_needs_neither_hydra_nor_mlflow(model_folder):
    script = (
        "import sys; sys.modules.update(hydra=None, omegaconf=None, mlflow=None); import effdim; "
        f"print(len(effdim.measure({str(model_folder)!r}, source='bundled:code', count=1).samples))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "20\n", done.stderr
