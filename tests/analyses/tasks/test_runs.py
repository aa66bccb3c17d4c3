import warnings

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import task_data
from pages import page_data
from scipy.stats import spearmanr, ttest_rel
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, normalize
from task_data import csv, labelled, layer_vectors

import effdim
from effdim.analyses.tasks import vectors
from effdim.analyses.tasks.units import folds_of
from effdim.api.from_model import plan_for
from effdim.errors import EffdimError, EffdimWarning
from effdim.study import measure_plan, network_of

pytestmark = pytest.mark.filterwarnings("ignore:The test set is too small")
PAIRS = {"task": "similarity", "pair": ["a", "b"], "label": "score"}
FEW = {"widths": [8], "at_layers": [3]}
PLACE = ["view", "layer", "basis", "k"]


def default_of(result):
    return result.choices.set_index("choice").loc["default"]


def warnings_of(*arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EffdimWarning)
        return "\n".join(effdim.measure(*arguments, **keywords).info["warnings"])


@pytest.fixture(scope="module")
def baseline(model_folder, classes):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EffdimWarning)
        return effdim.measure(model_folder, **classes, widths=[8])


@pytest.fixture
def each_task(request, classes, tmp_path):
    task_data.beir(tmp_path / "beir")
    return {
        "classify": classes,
        "similarity": PAIRS | {"source": csv(task_data.pairs(60), tmp_path / "pairs.csv")},
        "retrieval": {"task": "retrieval", "source": tmp_path / "beir"},
        "neighbours": {"task": "neighbours", "source": classes["source"]},
    }[request.param]


def test_a_classification_is_scikit_learns_by_fold_and_on_all(model_folder, classes):
    bases = ["pca", "whitened", "leading"]
    result = effdim.measure(model_folder, **classes, widths=[4, 16], bases=bases)
    train, test = (pd.read_csv(classes[name], dtype=str) for name in ("source", "test"))
    assert result.samples["rows"].unique().tolist() == [150]
    fit, asked = (layer_vectors(model_folder, table["text"], 2) for table in (train, test))
    labels = train["category"].to_numpy()
    folds = folds_of(np.arange(150), np.unique(labels, return_inverse=True)[1], 0)
    rows = result.scores.query("layer == 2")
    assert len(rows) == 7 and rows["score"].nunique() > 2
    for row in rows.itertuples():
        cut = FunctionTransformer(lambda x, k=row.k: x[:, :k])
        if row.basis in ("pca", "whitened"):
            cut = PCA(row.k, whiten=row.basis == "whitened")
        oracle = make_pipeline(
            cut, Normalizer(), LogisticRegression(C=30, tol=1e-10, solver="newton-cg")
        )
        validation = [oracle.fit(fit[~x], labels[~x]).score(fit[x], labels[x]) for x in folds]
        expected = [np.mean(validation), oracle.fit(fit, labels).score(asked, test["category"])]
        assert row.validation == pytest.approx(expected[0], abs=1.1 / 150)  # a record may be a tie
        assert row.score == pytest.approx(expected[1])
    assert ",".join(result.choices) == (
        "choice,view,layer,layer_name,basis,k,validation,score,low,high,gain,gain_low,gain_high"
    )
    assert default_of(result)[["layer", "basis", "k"]].tolist() == [3, "none", 32]


PROMPTS = {"prompts": {"query": "ask: ", "document": "a text: "}, "default_prompt_name": "query"}


@pytest.mark.parametrize(
    ("is_encoder", "options"),
    [
        (True, {"pooling": "cls", "further": ["Dense", "LayerNorm", "Normalize"]}),
        (True, {"include_prompt": False, "further": ["Normalize"], "truncate_dim": 20} | PROMPTS),
        (False, {"pooling": "lasttoken"} | PROMPTS),
        (True, {"pooling": "max", "similarity_fn_name": "dot"}),
    ],
)
def test_the_default_is_what_encode_gives(is_encoder, options, bert_folder, model_folder, tmp_path):
    model = task_data.embedder(bert_folder if is_encoder else model_folder, **options)
    model.save(str(tmp_path / "own"), create_model_card=False)
    tables = [task_data.pairs(40, seed) for seed in (0, 1)]
    tables[1].loc[0, "a"] = "\n  Spaces, CRLF\r\nand a </s> count. "
    files = {
        "source": csv(tables[0], tmp_path / "a.csv"),
        "test": csv(tables[1], tmp_path / "b.csv"),
    }
    expected = [
        spearmanr(
            model.similarity_pairwise(*map(model.encode, (x.a.tolist(), x.b.tolist()))), x.score
        )
        for x in tables
    ]
    for given in (tmp_path / "own", model):
        result = effdim.measure(given, **PAIRS, **files, widths=[8])
        default = default_of(result)
        assert [default["validation"], default["score"]] == pytest.approx([x[0] for x in expected])
        assert default["k"] == model.encode("a").size
    lengths = [len(x) for x in model.tokenizer(tables[0][["a", "b"]].stack().tolist())["input_ids"]]
    if "prompts" not in options:
        assert f"{sum(x > 40 for x in lengths)} of 80 records were cut" in str(result.info["notes"])


def test_an_encode_that_does_more_than_its_modules_is_refused(bert_folder, classes):
    model = task_data.embedder(bert_folder)
    encode = model.encode
    model.encode = lambda *texts, **options: encode(*texts, **options) + 1
    with pytest.raises(EffdimError, match="encode does more than to pool"):
        effdim.measure(model, **classes, **FEW)


def test_a_retrieval_names_the_prompts_where_none_is_for_queries(bert_folder, tmp_path):
    task_data.beir(tmp_path)
    model = task_data.embedder(bert_folder, prompts={"web": "Search: ", "sts": "Like: "})
    with pytest.raises(EffdimError, match="has the prompts web, sts, but none for queries"):
        effdim.measure(model, task="retrieval", source=tmp_path)


def test_a_table_of_questions_and_answers_is_a_retrieval(bert_folder, tmp_path):
    table = task_data.pairs(60)
    model = task_data.embedder(bert_folder)
    source = csv(table, tmp_path / "faq.csv")
    result = effdim.measure(model, task="retrieval", source=source, pair=["a", "b"], **FEW)
    cosines = model.similarity(*(model.encode(table[x].tolist()) for x in "ab")).numpy()
    ranks = (cosines > cosines.diagonal()[:, None]).sum(1)
    expected = np.where(ranks < 10, 1 / np.log2(ranks + 2), 0)[result.outcomes["record"]]
    assert len(expected) == 18 and expected.any()
    assert result.outcomes["default"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("splits", [("test", "dev", "train"), ("test", "train"), ("test",)])
def test_retrieval_is_pytrec_evals_on_encodes_vectors(splits, bert_folder, tmp_path):
    documents, queries, qrels = task_data.beir(tmp_path / "beir", splits)
    model = task_data.embedder(bert_folder, further=["Dense"], **PROMPTS)
    result = effdim.measure(
        model, task="retrieval", source=tmp_path / "beir", widths=[8], bases=["pca"]
    )
    rows = model.encode_document(list(documents.values()))
    asked = model.encode_query(list(queries.values()))
    pca = PCA(8).fit(rows)
    for basis, change in [("none", np.asarray), ("pca", pca.transform)]:
        cosines = normalize(change(asked)) @ normalize(change(rows)).T
        run = pd.DataFrame(cosines, list(queries), list(documents), float).to_dict("index")
        run = {id: {x: run[id][x] for x in documents if x != id} for id in queries}  # as BEIR does
        expected = [
            pd.DataFrame(
                pytrec_eval.RelevanceEvaluator(qrels[x], {"ndcg_cut.10"}).evaluate(run)
            ).mean(axis=None)
            for x in splits[:2]
        ]
        ours = result.scores.query(f"layer == 3 and basis == '{basis}'").iloc[0]
        found = [ours["score"], ours["validation"]]
        assert (found if splits[1:] else [np.mean(found)]) == pytest.approx(expected)


def test_neighbours_are_counted_against_the_default_vectors(model_folder, classes):
    keywords = {"task": "neighbours", "source": classes["source"], "test": classes["test"]}
    result = effdim.measure(model_folder, **keywords, widths=[8], keep_states=999)
    fit = pd.read_csv(classes["source"])["text"][result.rows()["record"]]
    test = pd.read_csv(classes["test"])["text"]

    def nearest(layer):
        rows, asked = (normalize(layer_vectors(model_folder, x, layer)) for x in (fit, test))
        return np.argsort(-asked @ rows.T)[:, :10]

    kept = [len(np.intersect1d(a, b)) / 10 for a, b in zip(nearest(1), nearest(3), strict=True)]
    whole = result.scores.query("basis == 'none'").set_index("layer")["score"]
    assert [whole[1], whole[3]] == pytest.approx([np.mean(kept), 1])


def test_the_test_labels_decide_nothing(model_folder, classes, tmp_path):
    table = pd.read_csv(classes["test"], dtype=str)
    table["category"] = np.random.default_rng(0).permutation(table["category"])
    honest = effdim.measure(model_folder, **classes, cache_dir=tmp_path)
    shuffled = classes | {"test": csv(table, tmp_path / "test.csv")}
    other = effdim.measure(model_folder, **shuffled, cache_dir=tmp_path)
    for name in ("scores", "choices"):
        columns = [*PLACE, "validation"]
        pd.testing.assert_frame_equal(honest.tables[name][columns], other.tables[name][columns])
    assert honest.choices["score"].min() > 0.5 > other.choices["score"].max()


def test_with_random_labels_the_best_is_no_better_than_chance(model_folder):
    labels = np.random.default_rng(0).integers(2, size=200)
    result = effdim.measure(model_folder, labelled(200)["text"], task="classify", label=labels)
    best = result.choices.set_index("choice").loc["best"]
    assert best["low"] < 0.5 < best["high"]
    assert "on 60 test records" in result.summary() and "a random 30% of" in result.methods()
    assert result.summary().startswith("tiny on text, task classify (label): ")
    assert "intervals need" not in str(result.info["notes"])


@pytest.mark.parametrize(
    "each_task", ["classify", "similarity", "retrieval", "neighbours"], indirect=True
)
def test_some_layers_score_as_in_the_whole_run(each_task, model_folder, tmp_path, no_weights):
    views = {"views": ["raw", "no_sinks.standardized"], "widths": [8], "bases": ["pca"]}
    alone = effdim.measure(model_folder, **each_task, **views, at_layers=[1])
    whole = effdim.measure(model_folder, **each_task, **views, cache_dir=tmp_path)
    no_weights()
    served = effdim.measure(model_folder, **each_task, **views, at_layers=[1], cache_dir=tmp_path)
    expected = whole.scores.query("layer in (1, 3)").reset_index(drop=True)
    for result in (alone, served):
        pd.testing.assert_frame_equal(result.scores, expected, check_exact=True)


def test_other_widths_and_bases_need_no_weights(
    baseline, model_folder, classes, tmp_path, no_weights
):
    other = {"widths": [5], "bases": ["leading"], "margin": 0.9}
    first = effdim.measure(model_folder, **classes, **other, cache_dir=tmp_path)
    no_weights()
    warm = effdim.measure(model_folder, **classes, widths=[8], cache_dir=tmp_path)
    assert warm.choices.equals(baseline.choices) and first.choices["k"][2] == 5
    warm.save(tmp_path / "run")
    loaded = effdim.load(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.scores, baseline.scores)
    assert f"task classify ({classes['label']}): " in loaded.summary()
    assert loaded.summary() == baseline.summary() and loaded.methods() == baseline.methods()


def test_another_dense_module_is_not_served_from_the_cache(bert_folder, classes, tmp_path):
    model = task_data.embedder(bert_folder, further=["Dense"])
    keywords = classes | {"widths": [4], "at_layers": [3], "cache_dir": tmp_path / "cache"}
    model.save(str(tmp_path / "own"), create_model_card=False)
    before = effdim.measure(tmp_path / "own", **keywords)
    model[2].linear.weight.data[:, 2:] = 0
    model[2].save(str(tmp_path / "own/2_Dense"))
    assert not effdim.measure(tmp_path / "own", **keywords).scores.equals(before.scores)


def test_a_plan_that_is_measured_again_sees_a_dense_module_as_trained(bert_folder, classes):
    model = task_data.embedder(bert_folder, further=["Dense"])
    plan = plan_for(model, None, None, classes | {"widths": [4], "at_layers": [3]})
    model[2].linear.weight.data.zero_()
    assert measure_plan(plan, network_of(plan)).tables["choices"]["score"].max() < 0.4


def test_vectors_that_go_through_the_disk_give_the_same(
    baseline, model_folder, classes, monkeypatch
):
    monkeypatch.setattr(vectors, "BYTES_IN_MEMORY", 7 * 4 * 32 * 4)  # 7 records
    assert effdim.measure(model_folder, **classes, widths=[8]).scores.equals(baseline.scores)


def test_a_smaller_pool_and_a_control_change_the_counts_alone(baseline, model_folder, classes):
    result = effdim.measure(
        model_folder, **classes, widths=[8], pool=20, count=3, control="untrained"
    )
    pd.testing.assert_frame_equal(result.scores, baseline.scores)
    assert result.samples.groupby("condition")["sample"].nunique().tolist() == [3, 3]


@pytest.mark.slow
def test_a_sweep_overlays_its_models_in_the_report_and_in_mlflow(
    command, model_folder, bert_folder, classes, store, logged, tmp_path, no_figures
):
    data = [f"dataset.source={classes['source']}", "dataset.label=category", "task=classify"]
    grid = ["task.widths=[4,8]", "task.bases=[pca]", "layers=[1]", "hydra.sweep.dir=sweep"]
    status, output = command("-m", f"model.id={model_folder},{bert_folder}", *data, *grid)
    assert status == 0, output
    client, runs = logged(tmp_path)
    page = str(page_data(tmp_path / "sweep"))
    for number, run in enumerate(runs):
        result = effdim.load(tmp_path / f"sweep/{number}")
        whole = result.scores.query("basis == 'none'")
        history = client.get_metric_history(run.info.run_id, "score_by_layer/raw/none")
        assert [(x.step, x.value) for x in history] == list(
            zip(whole.layer, whole.score, strict=True)
        )
        assert run.data.metrics["choices/best_k"] == result.choices["k"][1]
    assert len(runs) == 2 and "Accuracy by width" in page and "layer 1, all 32 dimensions" in page


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")
def test_two_embedders_are_compared_record_by_record(model_folder, bert_folder):
    table = labelled(400)
    a, b, other = (
        effdim.measure(model, table, task="classify", label="category", seed=seed, **FEW)
        for model, seed in [(model_folder, 0), (bert_folder, 0), (bert_folder, 1)]
    )
    assert a.outcomes["record"].equals(b.outcomes["record"])
    assert a.outcomes["narrowest"].mean() == pytest.approx(a.choices["score"][2])
    row = effdim.compare(a, b).scores.set_index(["choice_a", "choice_b"]).loc["default", "best"]
    first, second = a.outcomes["default"], b.outcomes["best"]
    assert row["mean"] == pytest.approx((first - second).mean())
    plain = ttest_rel(first, second).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(plain, abs=0.006)
    apart = effdim.compare(a, other)
    assert apart.scores is None and "their test records differ" in apart.summary()


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")
def test_random_labels_score_as_chance_where_their_groups_are_kept_whole(model_folder):
    rng = np.random.default_rng(0)
    openings = labelled(40)["text"].repeat(8)
    table = pd.DataFrame(
        {"text": openings + " " + rng.choice(task_data.WORDS, 320), "paper": openings.index}
    )
    table["class"] = rng.integers(4, size=40)[table["paper"]]
    keywords = FEW | {"task": "classify", "label": "class", "field": "text"}
    leaking = default_of(effdim.measure(model_folder, table, **keywords))
    grouped = default_of(effdim.measure(model_folder, table, **keywords, group="paper"))
    assert grouped["low"] < 0.25 < grouped["high"] and leaking["low"] > 0.4


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")
def test_copies_stay_on_one_side_and_count_once(model_folder):
    table = labelled(90)
    twice = pd.concat([table, table.assign(text=table["text"].str.upper() + " ")])
    result = effdim.measure(model_folder, twice, task="classify", label="category", **FEW)
    assert set((result.outcomes["record"] % 90).value_counts()) == {2}
    assert result.outcomes["unit"].nunique() == 27


def test_what_makes_scores_doubtful_is_said(model_folder, tmp_path):
    train = labelled(60)
    train.loc[:1, "category"] = "rare"
    train.loc[2:4, "category"] = None
    test = pd.concat([labelled(9, seed=1), train[10:12]], ignore_index=True)
    test.loc[0, "category"] = "new"
    files = {"source": csv(train, tmp_path / "a.csv"), "test": csv(test, tmp_path / "b.csv")}
    said = warnings_of(model_folder, task="classify", label="category", **files, widths=[8, 33])
    for words in (
        "1 of the 4 classes ('rare') are too rare to split",
        "Skipped 3 records with no label",
        "the label of 1 test record ('new')",
        "too small to tell the choices apart: its 11 records",
        "[33] are more than",
    ):
        assert words in said


@pytest.mark.parametrize("pair", [("Spam", "spam"), ("TRUE", "true")])
def test_classes_that_differ_only_in_spelling_are_named(pair, model_folder):
    labels = [*pair, "10", "1.5"] * 15
    said = warnings_of(model_folder, labelled(60)["text"], task="classify", label=labels, **FEW)
    assert f"2 of the 4 classes differ only in spelling, such as {pair[0]!r}, {pair[1]!r}." in said


@pytest.mark.parametrize(("task", "label"), [("classify", "category"), ("neighbours", None)])
def test_records_without_a_text_are_counted(task, label, model_folder, tmp_path):
    train = labelled(60)
    train.loc[4, "text"] = "  "
    test = labelled(12, seed=1)
    test.loc[:2, "text"] = None
    files = {"source": csv(train, tmp_path / "a.csv"), "test": csv(test, tmp_path / "b.csv")}
    said = warnings_of(model_folder, task=task, label=label, **files, **FEW)
    assert "1 record of a.csv without a text" in said
    assert "3 records of b.csv without a text" in said


@pytest.mark.parametrize(
    ("change", "keywords", "cause"),
    [
        (lambda x: x, {"label": None}, "needs the column of classes"),
        (lambda x: x, {"label": "intent"}, "no column 'intent'. Its columns: 'text', 'category'"),
        (lambda x: x.assign(category="a"), {}, "Every record to fit on has the label 'a'"),
        (lambda x: x.assign(category=None), {}, "No record of train.csv has a label"),
        (lambda x: x.assign(category=x.index / 7), {}, "For scores of pairs, use task=similarity"),
        (lambda x: x.assign(category=x.index % 3), {}, "none of those to fit on"),
        (lambda x: x.rename(columns={"category": "y"}), {"label": "y"}, "task.test: .* no column"),
        (lambda x: x.rename(columns={"text": "body"}), {}, "text in 'text', and .* in 'body'"),
        (lambda x: x[:2], {}, "needs 3 validation records or more"),
        (lambda x: x, {"test": "absent.csv"}, "task.test=absent.csv does not exist"),
        (lambda x: x, {"pool": 70}, "its 60 fit texts alone: train.csv fills 60 windows"),
        (lambda x: x, {"pack": True}, "one vector a record"),
    ],
)
def test_bad_classes_are_refused(
    change, keywords, cause, model_folder, classes, tmp_path, no_weights
):
    no_weights()
    source = csv(change(labelled(60)), tmp_path / "train.csv")
    with pytest.raises(EffdimError, match=cause):
        effdim.measure(model_folder, **classes | {"source": source} | keywords)


@pytest.mark.parametrize(
    ("score", "cause"),
    [("three", "'three' in 'score', which is not a number"), ("inf", "not a number"), (2, "Every")],
)
def test_bad_scores_are_refused(score, cause, model_folder, tmp_path, no_weights):
    no_weights()
    source = csv(task_data.pairs(20).assign(score=score), tmp_path / "pairs.csv")
    with pytest.raises(EffdimError, match=cause):
        effdim.measure(model_folder, **PAIRS, source=source)


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("qrels/dev.tsv", "q999\td1\t1", "queries that queries.jsonl lacks"),
        ("qrels/test.tsv", "q1\td2\thigh", "a whole number as its score"),
        ("qrels/test.tsv", "q1\td1\t9", "two scores"),
        ("corpus.jsonl", '\n{"_id": "d1", "text": "again"}', "Two records .* the id 'd1'"),
        ("queries.jsonl", '\n{"id": 1}', 'Record 41 of .* needs an "_id"'),
    ],
)
def test_a_bad_collection_is_refused(file, line, cause, model_folder, tmp_path, no_weights):
    no_weights()
    task_data.beir(tmp_path)
    with (tmp_path / file).open("a") as opened:
        opened.write(line)
    with pytest.raises(EffdimError, match=cause):
        effdim.measure(model_folder, task="retrieval", source=tmp_path)
