"""Known answers on real checkpoints and real texts."""

import json

import numpy as np
import pytest
import torch
from oracle import svd_count
from transformers import AutoModel, AutoTokenizer

import effdim

GPT2 = "openai-community/gpt2"
PASSAGE = " stay!” sighed the Lory"
slow = pytest.mark.slow


@pytest.fixture
def on_alice(texts):
    def call(model=GPT2, **settings):
        source = texts / "alice_crlf.txt"
        return effdim.measure(model, source, **{"start_at": PASSAGE, "newlines": "keep"} | settings)

    return call


def test_the_articles_recipe_gives_the_reference_counts(command, texts, tmp_path, no_figures):
    reference = json.loads((texts.parent / "reference/gpt2_alice.json").read_text())
    code, output = command(
        "-m",
        "preset=article",
        "model=gpt2",
        f"dataset.source={texts / 'alice_crlf.txt'},{texts / 'alice_other_header.txt'}",
        "threshold=0.95,0.99",
        "views=[raw,no_sinks]",
        "tracking.enabled=false",
        "hydra.sweep.dir=sweep",
    )
    assert code == 0 and "One token holds over half" in output
    for job, threshold in enumerate([0.95, 0.99] * 2):
        result = effdim.load(tmp_path / f"sweep/{job}")
        assert result.info["text"]["token_ids_sha256"] == reference["sha256_of_comma_joined_ids"]
        assert result.info["samples"]["measured"] == (0 if job else 2)
        for view, name in [("raw", "all_tokens"), ("no_sinks", "without_first_token")]:
            rows, expected = (
                result.samples.query(f"condition == 'real' and view == {view!r}"),
                reference[name],
            )
            assert rows["effdim"].tolist() == expected[f"effdim_{threshold}"]
            for metric in ("top1_share", "participation_ratio"):
                np.testing.assert_allclose(rows[metric], expected[metric], rtol=2e-4)


@pytest.mark.parametrize(("name", "windows"), [("prose", 8), ("html", 4), ("code", 4)])
def test_the_bundled_texts_fill_their_windows(name, windows):
    from effdim.corpus.reading.sources import read_records
    from effdim.corpus.settings import DatasetSettings

    (record,) = read_records(DatasetSettings(f"bundled:{name}"), None, print)
    assert len(AutoTokenizer.from_pretrained(GPT2)("".join(record))["input_ids"]) >= 1024 * windows


def test_every_real_text_runs(texts, measure):
    needs = {"verwandlung_latin1.txt": {"encoding": "latin-1"}}
    needs |= {f"gsm8k_test.{suffix}": {"field": "question"} for suffix in ("jsonl", "parquet")}
    results = {path.name: measure(path, **needs.get(path.name, {})) for path in texts.iterdir()}
    assert all(result.info["text"]["samples"] == 2 for result in results.values())
    assert results["gsm8k_test.jsonl"].samples.equals(results["gsm8k_test.parquet"].samples)
    for name in needs:
        with pytest.raises(effdim.EffdimError, match=r"dataset\.(encoding|field)="):
            measure(texts / name)


def test_mean_cosine_is_near_ethayarajhs(texts):
    published = [
        0.611,
        0.644,
        0.597,
        0.614,
        0.587,
        0.573,
        0.578,
        0.582,
        0.595,
        0.617,
        0.667,
        0.758,
        0.978,
    ]
    options = {"pack": False, "pool": 150, "count": 1, "views": ["raw"], "control": "none"}
    result = effdim.measure(GPT2, texts / "banking77_test.csv", **options)
    np.testing.assert_allclose(
        result.samples.query("layer != 12")["mean_cosine"], published, atol=0.1
    )


@slow
@pytest.mark.parametrize(
    ("name", "context", "layers"),
    [
        ("EleutherAI/pythia-70m", 2048, 8),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 8192, 32),
        ("google-bert/bert-base-uncased", 512, 13),
        ("FacebookAI/roberta-base", 512, 13),
        ("google-t5/t5-small", 512, 8),
    ],
)
def test_real_models_against_their_own_hidden_states(name, context, layers):
    import tiny

    result = effdim.measure(name, tiny.PROSE, length=512, count=1, views=["raw"], control="none")
    assert (result.info["model"]["context"], len(result.samples)) == (context, layers)
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(name)(
        tiny.PROSE, truncation=True, max_length=512, return_tensors="pt"
    )
    with torch.no_grad():
        trunk = model.get_encoder() if model.config.is_encoder_decoder else model
        states = trunk(input_ids=ids["input_ids"], output_hidden_states=True).hidden_states
    counts = result.samples["effdim"].tolist()
    assert counts[: len(states) - 1] + counts[-1:] == [svd_count(state[0]) for state in states]


@slow
def test_smollm2_reads_one_until_its_sinks_are_masked(on_alice):
    result = on_alice("HuggingFaceTB/SmolLM2-135M-Instruct", count=1, control="none")
    middle = result.samples.query("12 <= layer <= 20").groupby("view")["effdim"]
    assert middle.max()["raw"] == 1 and middle.min()["no_sinks"] > 150
    assert "no_sinks" in result.info["notes"][0]


@slow
def test_the_gap_vanishes_without_sinks_and_returns_with_pooling(on_alice):
    def gaps(result):
        rows = result.profile.query("condition == 'gap' and metric == 'effdim' and layer == 9")
        return rows["mean"].tolist()

    assert gaps(on_alice(count=16)) == pytest.approx([26, -1], abs=8)
    assert gaps(on_alice(count=1, pool=16, views=["no_sinks"])) == pytest.approx([34], abs=8)


@slow
def test_projection_costs_what_was_measured_independently(on_alice):
    options = {"ablation": "project", "layers": [3, 6, 9], "eval_windows": 1}
    result = on_alice(newlines="lf", count=1, control="none", **options)
    assert result.functional["effdim"].tolist() == [274, 398, 430]
    rows = result.ablation.merge(
        result.functional, left_on=["layer", "k"], right_on=["layer", "effdim"]
    )
    top, random = (
        rows.query(f"subspace == {name!r}")["loss_rise"].to_numpy() for name in ("top", "random")
    )
    np.testing.assert_allclose(top, [0.052, 0.050, 0.037], atol=0.02)
    assert (random > 10 * top).all()
