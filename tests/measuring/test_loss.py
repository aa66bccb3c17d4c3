"""metrics.loss, against the loss that transformers computes itself."""

import re

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from models.test_families import DECODERS, IDS, build, measured
from scipy import stats
from transformers import AutoModelForCausalLM

import effdim
from effdim.findings.displays import displays_of
from effdim.models.untrained import initialised


@torch.no_grad()
def own_loss(model, ids):
    ids = torch.as_tensor(ids).view(1, -1)
    return float(model(ids, labels=ids).loss)


@pytest.mark.parametrize("family", DECODERS)
def test_the_loss_is_transformers_own_in_every_family(family):
    model = build(family, AutoModelForCausalLM)
    found = measured(model, loss=True).samples["loss"]
    assert found.to_numpy() == pytest.approx(own_loss(model, IDS), abs=1e-5)


def test_it_is_the_same_in_every_layer_and_view_and_changes_no_count(measure):
    model = tiny.gpt2()
    options = {"pool": 2, "control": "reversed", "views": ["raw", "no_sinks.unit_rows"]}
    result = measure(loss=True, **options)
    windows = np.reshape(tiny.prose_ids()[: 4 * 64], (2, 2, 64))
    for (condition, sample), rows in result.samples.groupby(["condition", "sample"]):
        ids = windows[sample] if condition == "real" else windows[sample, :, ::-1].copy()
        expected = np.mean([own_loss(model, each) for each in ids])
        assert rows["loss"].to_numpy() == pytest.approx(expected, abs=1e-5)
    pd.testing.assert_frame_equal(result.samples.drop(columns="loss"), measure(**options).samples)
    mean = result.samples.query("condition == 'real'")["loss"].mean()
    said = [text for display in displays_of(result) for text in display.sentences(result)]
    (shown,) = re.findall(r"loss is ([\d.]+) ±", " ".join(said))
    assert float(shown) == pytest.approx(mean, abs=10 ** -len(shown.partition(".")[2]))


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox"])  # a tied head, and one of its own
def test_an_untrained_control_has_a_loss_and_the_same_counts(family, monkeypatch):
    built = []
    monkeypatch.setattr(
        "effdim.models.network.initialised",
        lambda *given: built.append(initialised(*given)) or built[-1],
    )
    model = build(family, AutoModelForCausalLM)
    samples = measured(model, control="untrained", loss=True).samples
    (untrained,) = built
    found = samples.query("condition == 'control'")["loss"].to_numpy()
    assert found == pytest.approx(own_loss(untrained, IDS), abs=1e-5)
    head = untrained.get_output_embeddings().weight
    assert torch.equal(head, untrained.get_input_embeddings().weight) == (family == "gpt2")
    without = measured(model, control="untrained").samples
    pd.testing.assert_frame_equal(samples.drop(columns="loss"), without, check_exact=True)


@pytest.mark.parametrize("rows", ["all", "mean"])
def test_records_weigh_by_their_tokens(measure, rows):
    records = ["a", tiny.PROSE[:20], tiny.PROSE[500:600], tiny.PROSE[900:950]]
    options = {"pack": False, "min_tokens": 1, "pool": 4, "count": 1, "control": "none"}
    result = measure(records, loss=True, rows=rows, views=["raw"], **options)
    ids = tiny.tokenizer()(records[1:])["input_ids"]
    losses = [own_loss(tiny.gpt2(), each) for each in ids]
    expected = np.average(losses, weights=[len(each) - 1 for each in ids])
    assert result.samples["loss"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_some_layers_have_the_same_loss_fresh_or_from_the_cache(measure, tmp_path, no_weights):
    fresh = measure(loss=True, at_layers=[1])
    every = measure(loss=True, cache_dir=tmp_path)
    no_weights()
    cached = measure(loss=True, at_layers=[1], cache_dir=tmp_path)
    expected = every.samples.query("layer == 1")["loss"].tolist()
    assert fresh.samples["loss"].tolist() == cached.samples["loss"].tolist() == expected


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")  # of the small samples
def test_a_comparison_at_equal_loss_is_a_regression_on_it(measure, tmp_path):
    options = {"loss": True, "count": 8, "control": "none", "views": ["raw"], "at_layers": [2]}
    first = measure(**options)
    second = measure(model=tiny.save(tmp_path, tiny.gpt2(seed=1)), **options)
    gaps = first.samples[["loss", "effdim"]] - second.samples[["loss", "effdim"]]
    found = effdim.compare(first, second, adjust="loss").difference.set_index("metric")["mean"]
    assert found["loss"] == pytest.approx(gaps["loss"].mean())
    assert found["effdim"] == pytest.approx(stats.linregress(*gaps.T.to_numpy()).intercept)
    assert abs(found["effdim"] - gaps["effdim"].mean()) > 0.01


def test_an_encoder_is_refused_before_any_work(no_weights):
    no_weights()
    with pytest.raises(effdim.EffdimError, match=r"metrics\.loss needs a causal language model"):
        measured(build("bert"), loss=True)


def test_logits_that_overflow_are_refused():
    model = tiny.gpt2(tie_word_embeddings=False).half()
    model.lm_head.weight.data.uniform_(-3e4, 3e4)
    with pytest.raises(effdim.EffdimError, match=r"logits .* NaN or infinity.*bfloat16"):
        measured(model, loss=True)


def test_each_samples_count_is_plotted_against_its_loss(measure):
    result = measure(count=3, loss=True, at_layers=[0, 1, 3, 4])
    plots = [plot for display in displays_of(result) for plot in display.plots(result)]
    lines = [plot.lines[0] for plot in plots if plot.view == "no_sinks"]
    assert [line.name for line in lines] == ["block 1", "block 3"]
    rows = result.samples.query("condition == 'real' and view == 'no_sinks' and layer == 3")
    assert lines[1].y == rows["effdim"].tolist()
    windows = np.reshape(tiny.prose_ids()[: 3 * 64], (3, 64))
    assert lines[1].x == pytest.approx([own_loss(tiny.gpt2(), ids) for ids in windows], abs=1e-5)
