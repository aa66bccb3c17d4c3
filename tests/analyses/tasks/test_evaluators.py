import tracemalloc

import numpy as np
import pytest
import pytrec_eval
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression

from effdim.analyses.tasks import evaluators
from effdim.analyses.tasks.evaluators import Judged
from effdim.analyses.tasks.intervals import score_of
from effdim.analyses.tasks.logistic import fit_classifier
from effdim.geometry.bases import at_unit_length


def unit(rng, *shape):
    return at_unit_length(rng.normal(size=shape).astype(np.float32))


@pytest.mark.parametrize(
    ("records", "width", "classes", "offset"),
    [(300, 12, 2, 0), (400, 24, 7, 0), (400, 24, 7, 30), (20, 48, 5, 0), (200, 1, 3, 0)],
)
def test_the_classifier_is_scikit_learns_optimum(records, width, classes, offset):
    rng = np.random.default_rng(0)
    labels = np.r_[np.arange(classes), rng.zipf(1.5, records - classes) % classes]
    rows = rng.normal(size=(classes, width))[labels] + 2 * rng.normal(size=(records, width))
    rows = at_unit_length((rows + offset).astype(np.float32))
    oracle = LogisticRegression(C=30, tol=1e-12, solver="newton-cg")
    expected = oracle.fit(rows.astype(float), labels).predict_proba(rows)
    ours = fit_classifier(rows, labels).logits(rows)
    warm = fit_classifier(rows, labels, ours + rng.normal(size=ours.shape)).logits(rows)
    for logits in (ours, warm):
        assert softmax(logits, 1) == pytest.approx(expected, abs=3e-3)


def test_equal_vectors_are_all_given_the_commonest_class():
    rows = np.full((30, 4), 0.5, np.float32)
    assert set(fit_classifier(rows, np.r_[[0] * 10, [1] * 15, [2] * 5]).logits(rows).argmax(1)) == {
        1
    }


@pytest.mark.parametrize("documents", [1, 9, 10, 11, 64, 321, 500, 1500])
def test_a_search_in_blocks_equals_a_plain_one_with_ties_too(documents, monkeypatch):
    monkeypatch.setattr(evaluators, "FEWEST_QUERIES", 7)
    monkeypatch.setattr(evaluators, "PRODUCTS_AT_ONCE", 64)
    rng = np.random.default_rng(documents)
    queries, rows = (rng.integers(-3, 4, (n, 4)).astype(np.float32) for n in (30, documents))
    expected = np.argsort(-queries @ rows.T, axis=1, kind="stable")[:, :10]
    assert np.array_equal(evaluators.nearest(queries, rows, 10), expected)


def test_equal_documents_need_little_more_memory_than_their_products():
    queries, documents = np.ones((128, 2), np.float32), np.ones((20_000, 2), np.float32)
    tracemalloc.start()
    found = evaluators.nearest(queries, documents, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found == range(10)).all()
    assert peak < 2 * len(queries) * len(documents) * 4


def test_ndcg_is_pytrec_evals_with_graded_judgements():
    rng = np.random.default_rng(0)
    documents, queries = unit(rng, 60, 8), unit(rng, 40, 8)
    grades = [
        {int(row): int(rng.integers(0, 4)) for row in rng.choice(60, rng.integers(1, 25), False)}
        for _ in queries
    ]
    grades[0] = {3: 0}
    qrels = {f"q{at}": {f"d{row}": g for row, g in each.items()} for at, each in enumerate(grades)}
    run = {
        f"q{at}": {f"d{row}": float(cosine) for row, cosine in enumerate(cosines)}
        for at, cosines in enumerate(queries @ documents.T)
    }
    expected = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(run)
    judged = [Judged({row: g for row, g in each.items() if g}) for each in grades]
    ours = evaluators.retrieval(
        judged[:15], judged[15:], lambda part, fold: documents if part == "fit" else queries
    )
    assert np.concatenate(ours) == pytest.approx([expected[x]["ndcg_cut_10"] for x in qrels])


@pytest.mark.parametrize("levels", [2, 6, 10**6])
def test_spearman_is_scipys_and_its_terms_are_the_jackknifes(levels):
    rng = np.random.default_rng(0)
    scores = rng.integers(levels, size=400) / levels
    cosines = scores + rng.normal(size=400) / 4
    terms = evaluators.spearman_terms(cosines, scores)
    whole = spearmanr(cosines, scores).statistic
    without = [spearmanr(np.delete(cosines, i), np.delete(scores, i)).statistic for i in range(40)]
    assert terms.mean() == pytest.approx(whole)
    assert terms[:40] == pytest.approx(400 * whole - 399 * np.array(without), abs=0.05)


def test_the_interval_of_a_correlation_covers_the_truth():
    rng = np.random.default_rng(0)
    truth = 6 / np.pi * np.arcsin(0.7 / 2)
    draws = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], (500, 150))
    ends = np.array(
        [score_of(evaluators.spearman_terms(*x.T), np.arange(150), "similarity")[1:] for x in draws]
    )
    assert 0.92 < np.mean((ends[:, 0] < truth) & (truth < ends[:, 1])) < 0.98


def test_equal_cosines_have_no_correlation():
    assert np.isnan(evaluators.spearman_terms(np.ones(5), np.arange(5.0))).all()
