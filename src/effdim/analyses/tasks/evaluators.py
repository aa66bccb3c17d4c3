"""The tasks, each over plain arrays whose dot products are the model's similarity.

An evaluator gives one value for each validation record and each test record. Their mean is the
score and their spread is its uncertainty, so intervals and paired gains are the same for all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from effdim.analyses.tasks.choices import Outcomes
from effdim.analyses.tasks.logistic import fit_classifier
from effdim.geometry.bases import at_unit_length

FEWEST_QUERIES = 128  # in a block; fewer would wait for the documents to be read
TOP = 10  # of nDCG@10, and the neighbours that should stay
PRODUCTS_AT_ONCE = 2**22  # a search goes in blocks, so that memory stays small
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


# The "fit" or the "asked" records, in a basis that was fitted without a fold, or else on all.
Mapped: TypeAlias = Callable[[str, int | None], np.ndarray]
Evaluator: TypeAlias = Callable[[Mapped], Outcomes]


@dataclass(frozen=True)
class Judged:
    """One query's judgements. A document is its row."""

    grades: dict[int, int]  # of the relevant documents; those that were left out have rows below 0
    itself: int | None = None  # the document that is the query, and so is no answer


def classify(
    labels: np.ndarray, test: np.ndarray, folds: list[np.ndarray], mapped: Mapped
) -> Outcomes:
    """Return whether each record is classified rightly. A class that was not fitted is -1."""
    right = []
    for at, fold in enumerate(folds):
        rows = at_unit_length(mapped("fit", at))
        present, classes = np.unique(labels[~fold], return_inverse=True)
        logits = fit_classifier(rows[~fold], classes).logits(rows)
        right.append(present[logits[fold].argmax(1)] == labels[fold])
    start = logits if len(present) > labels.max() else None
    classifier = fit_classifier(at_unit_length(mapped("fit", None)), labels, start)
    found = classifier.logits(at_unit_length(mapped("asked", None))).argmax(1)
    return Outcomes(np.concatenate(right).astype(float), (found == test).astype(float))


def similarity(validation: np.ndarray, test: np.ndarray, is_dot: bool, mapped: Mapped) -> Outcomes:
    """A pair's texts are in consecutive rows. The fit pairs are the validation pairs."""
    measure = _products if is_dot else _cosines
    return Outcomes(
        spearman_terms(measure(mapped("fit", None)), validation),
        spearman_terms(measure(mapped("asked", None)), test),
    )


def retrieval(validation: list[Judged], test: list[Judged], mapped: Mapped) -> Outcomes:
    """Return each query's nDCG@10."""
    values = _ndcg(nearest(mapped("asked", None), mapped("fit", None), TOP + 1), validation + test)
    return Outcomes(values[: len(validation)], values[len(validation) :])


def neighbours_of(folds: list[np.ndarray], mapped: Mapped) -> Outcomes:
    found = []
    for at, fold in enumerate(folds):
        rows = mapped("fit", at)
        found.append(nearest(rows[fold], rows[~fold], TOP))
    return Outcomes(np.concatenate(found), nearest(mapped("asked", None), mapped("fit", None), TOP))


def neighbours(reference: Outcomes, folds: list[np.ndarray], mapped: Mapped) -> Outcomes:
    """Return the share of each record's neighbours in `reference` that are still its neighbours."""
    shares = [
        (before[:, :, None] == after[:, None, :]).any(2).mean(1)
        for before, after in zip(reference, neighbours_of(folds, mapped), strict=True)
    ]
    return Outcomes(*shares)


def spearman_terms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Spearman's correlation plus each pair's influence on it: the infinitesimal jackknife."""
    ones = np.ones(len(first))
    a = 0.5 - _share_above(first, ones)  # centred ranks, as shares
    b = 0.5 - _share_above(second, ones)
    if np.ptp(a) == 0 or np.ptp(b) == 0:
        return np.full(len(first), np.nan)
    spread = np.sqrt(np.mean(a * a) * np.mean(b * b))
    correlation = np.mean(a * b) / spread
    # A pair counts through its own ranks, and by raising the ranks of all that lie above it.
    on_product = a * b + _share_above(first, b) + _share_above(second, a)
    on_first = (a * a + 2 * _share_above(first, a)) / np.mean(a * a)
    on_second = (b * b + 2 * _share_above(second, b)) / np.mean(b * b)
    influence = on_product / spread - correlation * (on_first + on_second) / 2
    return correlation + influence - influence.mean()


def _share_above(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each value, the weights of the greater ones and half those of its equals, over n."""
    groups = np.unique(values, return_inverse=True)[1]
    sums = np.bincount(groups, weights)
    return (sums.sum() - sums.cumsum() + sums / 2)[groups] / len(values)


def _products(pairs: np.ndarray) -> np.ndarray:
    return np.vecdot(pairs[0::2], pairs[1::2])


def _cosines(pairs: np.ndarray) -> np.ndarray:
    # Through the distance, which is exactly 0 for equal texts, where a product is only near 1.
    return 1 - np.square(pairs[0::2] - pairs[1::2]).sum(1, dtype=np.float64) / 2


def _ndcg(rankings: np.ndarray, judgements: list[Judged]) -> np.ndarray:
    """As trec_eval has it: the gain is the grade, and a query with no relevant document gets 0."""
    values = np.zeros(len(judgements))
    for at, (ranking, judged) in enumerate(zip(rankings.tolist(), judgements, strict=True)):
        gains = [judged.grades.get(row, 0) for row in ranking if row != judged.itself][:TOP]
        ideal = sorted(judged.grades.values(), reverse=True)[:TOP]
        if ideal:
            values[at] = _DISCOUNTS[: len(gains)] @ gains / (_DISCOUNTS[: len(ideal)] @ ideal)
    return values


def nearest(queries: np.ndarray, documents: np.ndarray, count: int) -> np.ndarray:
    """(queries, count) indices, by falling dot product. Of equals, the earlier document wins."""
    count = min(count, len(documents))
    size = max(FEWEST_QUERIES, PRODUCTS_AT_ONCE // len(documents))
    parts = min(32 * count, len(documents))
    found = []
    for start in range(0, len(queries), size):
        products = queries[start : start + size] @ documents.T
        # The best of each part show how good the last that is found must be, so few are sorted.
        bests = products[:, : len(documents) // parts * parts].reshape(len(products), -1, parts)
        for row, least in zip(products, np.sort(bests.max(1))[:, -count], strict=True):
            good = (row >= least).nonzero()[0]
            found.append(good[(-row[good]).argsort(kind="stable")[:count]])
    return np.array(found)
