"""Known answers on real checkpoints and real texts."""

import json

import numpy as np
import pytest
import tiny
import torch
from oracle import assert_spectra_close, svd_count, svd_spectrum
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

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
    code, _ = command(
        "-m",
        "preset=article",
        "model=gpt2",
        f"dataset.source={texts / 'alice_crlf.txt'},{texts / 'alice_other_header.txt'}",
        "threshold=0.95,0.99",
        "views=[raw,no_sinks]",
        "tracking.enabled=false",
        "hydra.sweep.dir=sweep",
    )
    assert (
        code == 0 and "One token holds over half" in (tmp_path / "sweep/0/effdim.log").read_text()
    )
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


@slow
def test_gpt2s_mlp_activations_equal_a_hook_and_an_svd():
    settings = {"count": 1, "length": 128, "control": "none", "views": ["raw"]}
    result = effdim.measure(
        GPT2, source="bundled:prose", draw="consecutive", site="module:mlp.act", **settings
    )
    model = AutoModel.from_pretrained(GPT2)
    seen = []
    for block in model.h:
        block.mlp.act.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    with torch.no_grad():
        model(
            torch.tensor([AutoTokenizer.from_pretrained(GPT2)(tiny.PROSE[:2000]).input_ids[:128]])
        )
    expected = np.array([svd_spectrum(each) for each in seen])
    assert_spectra_close(result.spectra["real/raw/0"], expected, 1e-5)
    assert result.samples["effdim"].tolist() == [svd_count(each) for each in seen]
    assert result.samples["layer"].tolist() == list(range(1, 13))
    assert result.info["model"]["width"] == 3072


@pytest.mark.parametrize(("name", "windows"), [("prose", 8), ("html", 4), ("code", 4)])
def test_the_bundled_texts_fill_their_windows(name, windows):
    from effdim.corpus.reading.sources import read_records
    from effdim.corpus.settings import DatasetSettings

    (record,) = read_records(DatasetSettings(f"bundled:{name}"), None, print)
    assert len(AutoTokenizer.from_pretrained(GPT2)("".join(record))["input_ids"]) >= 1024 * windows


def test_every_real_text_runs(texts, measure):
    needs = {"verwandlung_latin1.txt": {"encoding": "latin-1"}}
    needs |= {f"gsm8k_test.{suffix}": {"field": "question"} for suffix in ("jsonl", "parquet")}
    files = [path for path in texts.iterdir() if path.is_file()]
    results = {path.name: measure(path, **needs.get(path.name, {})) for path in files}
    assert all(result.info["text"]["samples"] == 2 for result in results.values())
    assert results["gsm8k_test.jsonl"].samples.equals(results["gsm8k_test.parquet"].samples)
    for name in needs:
        with pytest.raises(effdim.EffdimError, match=r"dataset\.(encoding|field)="):
            measure(texts / name)


@slow
def test_mean_cosine_is_near_ethayarajhs(texts):
    published = ".611 .644 .597 .614 .587 .573 .578 .582 .595 .617 .667 .758 .978"
    options = {"pack": False, "pool": 150, "count": 1, "views": ["raw"], "control": "none"}
    with pytest.warns(UserWarning, match="Skipped"):
        result = effdim.measure(GPT2, texts / "banking77_test.csv", draw="consecutive", **options)
    found = result.samples.query("layer != 12")["mean_cosine"]
    np.testing.assert_allclose(found, np.array(published.split(), float), atol=0.052)


@slow
def test_real_gpt2_on_the_bundled_prose_equals_the_oracle():
    result = effdim.measure(
        GPT2, source="bundled:prose", count=1, control="none", draw="consecutive"
    )
    ids = AutoTokenizer.from_pretrained(GPT2)(tiny.PROSE[:6000])["input_ids"][:1024]
    states = tiny.states(AutoModelForCausalLM.from_pretrained(GPT2), ids)
    for view, rows in [("raw", states), ("no_sinks", states[:, 1:])]:
        expected = np.array([svd_spectrum(each) for each in rows])
        assert_spectra_close(result.spectra[f"real/{view}/0"], expected, 1e-6)
        counts = (expected.cumsum(1) < 0.95 * expected.sum(1, keepdims=True)).sum(1) + 1
        assert result.samples.query(f"view == {view!r}")["effdim"].tolist() == counts.tolist()


@slow
def test_gpt2_medium_gives_the_reference_counts(on_alice, texts, tmp_path):
    reference = json.loads((texts.parent / "reference/gpt2_medium_alice.json").read_text())
    for threshold in (0.95, 0.99):
        options = {"count": 1, "control": "none", "threshold": threshold, "cache_dir": tmp_path}
        counts = on_alice(f"{GPT2}-medium", **options).samples["effdim"].tolist()
        names = ("all_tokens", "without_first_token")
        assert counts == [k for name in names for k in reference[name][f"effdim_{threshold}"]]


@slow
@torch.no_grad()
def test_a_conversation_on_a_tuned_model():
    name, answer = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        f"Two things:\n\n1. {tiny.PROSE[:500].strip()}",
    )
    chat = [{"role": "user", "content": "What happened?"}, {"role": "assistant", "content": answer}]
    tokenizer, model = (
        PreTrainedTokenizerFast.from_pretrained(name),  # as its tokenizer.json has it
        AutoModel.from_pretrained(name, dtype=torch.float32),
    )
    ids = tokenizer.apply_chat_template(chat)["input_ids"]
    states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[:-1]
    for tokens, rows in [
        ("all", slice(None)),
        ("assistant", slice(-2 - len(tokenizer.encode(answer)), -2)),
    ]:
        result = effdim.measure(
            name, [chat], count=1, control="none", tokens=tokens, keep_states=999
        )
        assert result.rows()["token_id"].tolist() == ids[rows]
        assert result.samples["effdim"].tolist()[:30] == [
            svd_count(each[0, rows]) for each in states
        ]


@slow
@pytest.mark.parametrize(
    ("name", "context", "layers"),
    [
        ("EleutherAI/pythia-70m", 2048, 8),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 8192, 32),
        ("google-bert/bert-base-uncased", 512, 13),
        ("FacebookAI/roberta-base", 512, 13),
        ("google-t5/t5-small", 512, 8),
        ("sentence-transformers/all-MiniLM-L6-v2", 512, 7),
    ],
)
def test_real_models_against_their_own_hidden_states(name, context, layers):
    length = context if "roberta" in name else 96  # it reserves positions, so its last is in doubt
    result = effdim.measure(
        name, tiny.PROSE, draw="consecutive", length=length, count=1, views=["raw"], control="none"
    )
    assert (result.info["model"]["context"], len(result.samples)) == (context, layers)
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(name)(
        tiny.PROSE, truncation=True, max_length=length, return_tensors="pt"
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
def test_the_gap_of_gpt2_small_vanishes_without_sinks(on_alice):
    rows = on_alice(count=6, at_layers=[9]).profile.query(
        "condition == 'gap' and metric == 'effdim'"
    )
    assert rows["mean"].tolist() == pytest.approx([26, -1], abs=8)


@slow
def test_one_sample_of_eight_windows_estimates_the_whole_texts_count(texts):
    options = {
        "draw": "random",
        "halves": True,
        "pool": 8,
        "at_layers": [3, 9],
        "views": ["no_sinks"],
        "control": "none",
    }
    rows = effdim.measure(GPT2, texts / "wikitext.txt", count=1, **options).samples
    whole = np.array([394, 566])
    assert rows["effdim_extrapolated"].tolist() == pytest.approx(whole, rel=0.05)
    assert (rows["effdim"] < whole).all() and (whole < rows["effdim_held_out"]).all()


@slow
def test_projection_costs_what_was_measured_independently(on_alice):
    options = {"ablation": "project", "layers": [9], "eval_windows": 1}
    result = on_alice(newlines="lf", count=1, control="none", **options)
    assert result.functional["effdim"].tolist() == [430]
    rows = result.ablation.merge(
        result.functional, left_on=["layer", "k"], right_on=["layer", "effdim"]
    )
    top, random = (
        rows.query(f"subspace == {name!r}")["loss_rise"].to_numpy() for name in ("top", "random")
    )
    np.testing.assert_allclose(top, [0.037], atol=0.02)
    assert (random > 10 * top).all()
