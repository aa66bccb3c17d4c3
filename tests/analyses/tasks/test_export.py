import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import task_data
import tiny
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize
from task_data import layer_vectors

import effdim
from effdim.errors import EffdimError

pytestmark = pytest.mark.filterwarnings("ignore:The test set is too small")
TEXTS = task_data.labelled(12, seed=2)["text"].tolist()
MORE_TEXTS = task_data.labelled(24, seed=3)["text"].tolist()
FEW = {"task": "neighbours", "bases": ["pca", "whitened"], "widths": [8], "at_layers": [3]}
ENCODE_ALL = """
import json, sys, numpy
sys.modules["effdim"] = None
from sentence_transformers import SentenceTransformer
texts = json.loads(sys.argv[1])
for folder in sys.argv[2:]:
    numpy.save(f"{folder}.npy", SentenceTransformer(folder).encode(texts, batch_size=5))
"""


def encoded(folder, texts=TEXTS):
    return SentenceTransformer(str(folder), device="cpu").encode(texts)


def assert_same_up_to_signs(ours, expected):
    signs = np.sign((ours * expected).sum(0))
    assert ours * signs == pytest.approx(expected, abs=1e-4)


def fit_texts(result, classes):
    return pd.read_csv(classes["source"])["text"][result.rows()["record"]].tolist()


@pytest.mark.slow
def test_an_export_gives_the_scored_vectors_without_effdim(
    bert_folder, model_folder, classes, tmp_path
):
    expected = {}
    for model in (bert_folder, model_folder):
        grid = {"widths": [8], "bases": ["pca", "whitened", "leading"], "keep_states": 999}
        result = effdim.measure(model, **classes, **grid)
        for layer in (1, 3):
            fit = layer_vectors(model, fit_texts(result, classes), layer)
            rows = layer_vectors(model, TEXTS, layer)
            vectors = {
                "none": rows,
                "leading": rows[:, :8],
                "pca": PCA(8).fit(fit).transform(rows),
                "whitened": PCA(8, whiten=True).fit(fit).transform(rows),
            }
            for basis, wanted in vectors.items():
                folder = tmp_path / f"{model.name}-{layer}-{basis}"
                result.export(folder, layer=layer, basis=basis)
                expected[folder] = (rows, normalize(wanted))
                assert (
                    json.loads((folder / "config.json").read_text()).get(
                        "num_hidden_layers" if model == bert_folder else "n_layer"
                    )
                    == layer
                )
    subprocess.run([sys.executable, "-c", ENCODE_ALL, json.dumps(TEXTS), *expected], check=True)
    for folder, (rows, wanted) in expected.items():
        ours = np.load(f"{folder}.npy")
        assert_same_up_to_signs(ours, wanted)
        stored = load_file(folder / "projection.safetensors")
        projected = normalize((rows - stored["mean"]) @ stored["projection"])
        assert projected == pytest.approx(ours, abs=1e-4)


def test_an_embedders_modules_and_prompts_go_with_it(bert_folder, tmp_path):
    documents, _, _ = task_data.beir(tmp_path / "beir")
    prompts = {"query": "ask: ", "document": "a text: "}
    own = task_data.embedder(bert_folder, "mean", False, ["Dense", "Normalize"], prompts=prompts)
    own.save(str(tmp_path / "own"), create_model_card=False)
    result = effdim.measure(
        tmp_path / "own", task="retrieval", source=tmp_path / "beir", widths=[8], bases=["pca"]
    )
    ours = SentenceTransformer(str(result.export(tmp_path / "out", basis="pca", k=8)), device="cpu")
    pca = PCA(8).fit(own.encode_document(list(documents.values())))
    expected = pca.transform(np.vstack([own.encode_query(TEXTS), own.encode_document(TEXTS)]))
    found = np.vstack([ours.encode_query(TEXTS), ours.encode_document(TEXTS)])
    assert_same_up_to_signs(found, normalize(expected))
    assert str(tmp_path) not in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("view", ["standardized", "unit_rows"])
def test_a_scaled_view_of_the_embedding_layer_is_exported(view, model_folder, classes, tmp_path):
    grid = {"views": [view], "widths": [8], "keep_states": 999, "at_layers": [0], "rows": "last"}
    result = effdim.measure(model_folder, **classes, **grid)
    fit, rows = (
        layer_vectors(model_folder, x, 0, "last") for x in (fit_texts(result, classes), TEXTS)
    )
    scale = StandardScaler().fit(fit).transform if view == "standardized" else normalize
    expected = normalize(PCA(8).fit(scale(fit)).transform(scale(rows)))
    assert_same_up_to_signs(encoded(result.export(tmp_path, layer=0, basis="pca")), expected)


def test_a_loaded_model_with_an_adapter_is_merged_and_left_as_it_was(tmp_path):
    import peft

    config = peft.LoraConfig(
        target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
    )
    model = peft.get_peft_model(tiny.gpt2(), config).eval()
    given = {"model": model, "tokenizer": tiny.tokenizer()}
    result = effdim.measure(**given, text=MORE_TEXTS, **FEW)
    with pytest.raises(EffdimError, match="pass that as model="):
        result.export(tmp_path / "out")
    result.export(tmp_path / "out", choice="default", **given)
    tiny.save(tmp_path / "merged", model.merge_and_unload())
    expected = normalize(layer_vectors(tmp_path / "merged", TEXTS, 3))
    assert encoded(tmp_path / "out") == pytest.approx(expected, abs=1e-4)


def test_other_weights_fail_the_check_and_leave_the_earlier_export(model_folder, tmp_path):
    result = effdim.measure(model_folder, MORE_TEXTS, **FEW)
    folder = result.export(tmp_path / "out", basis="pca")
    with pytest.raises(EffdimError, match="from the scored ones"):
        result.export(folder, choice="default", model=tiny.save(tmp_path / "b", tiny.gpt2(seed=1)))
    assert encoded(folder).shape == (12, 8)
    assert encoded(result.export(folder, choice="default")).shape == (12, 32)
    with pytest.raises(EffdimError, match="not an earlier export"):
        result.export(tmp_path / "b")


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"views": ["no_sinks"]}, {}, r"leave out sinks.*\nRun the task with 'views=\[raw\]'"),
        ({"site": "residual"}, {"layer": 3}, "Run the task with site=normed"),
        ({}, {"k": 9, "basis": "pca"}, r"did not score k=9 there. Use one of \[8\]"),
        ({}, {"k": 8}, "Name the basis too"),
        ({}, {"choice": "widest"}, "narrowest"),
        ({}, {"choice": "best", "layer": 3}, "either a choice"),
        ({}, {"drop": 1}, "has no drop"),
    ],
)
def test_what_cannot_be_exported_is_refused(settings, options, cause, model_folder, tmp_path):
    result = effdim.measure(model_folder, MORE_TEXTS, **FEW, **settings)
    with pytest.raises(EffdimError, match=cause):
        result.export(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_real_embedders_default_is_its_own(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = [*tiny.PROSE.split(". ")[:23], tiny.PROSE[:2000]]
    result = effdim.measure(name, texts, task="neighbours", widths=[4], at_layers=[6])
    ours = encoded(result.export(tmp_path, choice="default"), texts[-4:])
    assert ours == pytest.approx(encoded(name, texts[-4:]), abs=1e-5)
    assert result.settings.sample.length == 256


@pytest.mark.slow
def test_the_manual_runs(command, bert_folder, tmp_path, no_figures):
    page = (Path(__file__).parents[3] / "docs/tasks.md").read_text("utf-8")
    page = re.sub(r"(sentence-transformers/all|intfloat/e5)-[\w-]+", "own", page)
    task_data.embedder(bert_folder).save("own", create_model_card=False)
    task_data.csv(task_data.labelled(150), "train.csv")
    task_data.csv(task_data.labelled(60, seed=1), "test.csv")
    pairs = task_data.pairs(40).rename(columns={"a": "sentence1", "b": "sentence2"})
    task_data.csv(pairs, "pairs.csv")
    task_data.beir(tmp_path / "scifact")
    names = {}
    said = []
    for language, code in re.findall(r"```(\w*)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else []:
            words = shlex.split(line)[1:]
            status, output = command(*words, *["tracking.enabled=false"] * (words[0] != "export"))
            assert status == 0, output
            said.append(" ".join(output.split()))
    narrowest = effdim.load("outputs/intents").choices.iloc[2]
    assert "With the whole last layer, accuracy is" in said[0]
    assert f"with a test score of {narrowest['score']:.3f}" in said[2]
    assert names["vectors"].shape == (1, narrowest["k"])
    pd.testing.assert_frame_equal(names["result"].scores, effdim.load("outputs/intents").scores)
    assert "Spearman" in said[3] and "nDCG@10" in said[4]


def test_the_card_and_the_methods_name_the_test_file(model_folder, classes, tmp_path):
    result = effdim.measure(model_folder, **classes, widths=[8], at_layers=[3])
    card = (result.export(tmp_path / "out") / "README.md").read_text()
    assert "train.csv, tested on test.csv" in card
    assert "The test records were those of test.csv." in result.methods()
    assert str(classes["test"].parent) not in card


def test_the_projection_fits_the_vectors_that_encode_gave(bert_folder, classes, tmp_path):
    own = task_data.embedder(bert_folder, further=["Normalize"])
    result = effdim.measure(own, **FEW, source=classes["source"])
    arrays = load_file(
        result.export(tmp_path, basis="pca", k=8, model=own) / "projection.safetensors"
    )
    moved = normalize((own.encode(TEXTS) - arrays["mean"]) @ arrays["projection"])
    assert moved == pytest.approx(encoded(tmp_path), abs=1e-4)


@pytest.mark.slow
def test_the_default_is_the_original_for_every_pooling(bert_folder, tmp_path):
    from sentence_transformers.sentence_transformer.modules import Pooling

    expected = {}
    for at, mode in enumerate([*Pooling.POOLING_MODES, ("cls", "max")]):
        own = task_data.embedder(bert_folder, mode, similarity_fn_name=["dot", "cosine"][at % 2])
        own.save(str(tmp_path / f"own{at}"), create_model_card=False)
        result = effdim.measure(tmp_path / f"own{at}", MORE_TEXTS, **FEW)
        folder = result.export(tmp_path / f"out{at}", choice="default")
        expected[folder] = own.encode(TEXTS)
        assert SentenceTransformer(str(folder)).similarity_fn_name == own.similarity_fn_name
    subprocess.run([sys.executable, "-c", ENCODE_ALL, json.dumps(TEXTS), *expected], check=True)
    for folder, vectors in expected.items():
        assert np.load(f"{folder}.npy") == pytest.approx(vectors, abs=1e-4)


def test_the_measured_model_is_never_written_over(model_folder, tmp_path):
    first = effdim.measure(model_folder, MORE_TEXTS, **FEW).export(
        tmp_path / "out", choice="default"
    )
    with pytest.raises(EffdimError, match="holds the model that the run measured"):
        effdim.measure(first, MORE_TEXTS, **FEW).export(first)


def test_a_relative_folder_is_not_sought_on_the_hub(model_folder, classes, tmp_path, monkeypatch):
    monkeypatch.chdir(model_folder.parent)
    result = effdim.measure(model_folder.name, **FEW, source=classes["source"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("effdim.models.location._answers", pytest.fail)
    with pytest.raises(EffdimError, match="no folder tiny from here"):
        result.export("out")
