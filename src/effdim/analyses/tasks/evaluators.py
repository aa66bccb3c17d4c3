"""The tasks, each over plain arrays of unit vectors.

An evaluator gives one value for each validation record and each test record. Their mean is the
score and their spread is its uncertainty, so intervals and paired gains are the same for all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from effdim.analyses.tasks.logistic import fit_classifier

TOP = 10  # of nDCG@10, and the neighbours that should stay
QUERIES_PER_BLOCK = 1024  # a search goes in blocks, so that memory stays small
DOCUMENTS_PER_BLOCK = 8192
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


class Parts(NamedTuple):
    """An array for each part of the records."""

    fit: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def each(self, change: Callable[[np.ndarray], np.ndarray]) -> "Parts":
        return Parts(*map(change, self))


class Outcomes(NamedTuple):
    validation: np.ndarray
    test: np.ndarray


Evaluator: TypeAlias = Callable[[Parts], Outcomes]


@dataclass(frozen=True)
class Judged:
    """One query's judgements. A document is its row."""

    grades: dict[int, int]  # of the relevant documents; those that were left out have rows below 0
    itself: int | None = None  # the document that is the query, and so is no answer


def classify(labels: Parts, vectors: Parts) -> Outcomes:
    """Whether each record is classified rightly. A class that was not fitted has the label -1."""
    classifier = fit_classifier(vectors.fit, labels.fit)
    return Outcomes(
        (classifier.predict(vectors.validation) == labels.validation).astype(float),
        (classifier.predict(vectors.test) == labels.test).astype(float),
    )


def similarity(validation: np.ndarray, test: np.ndarray, vectors: Parts) -> Outcomes:
    """A pair's texts are in consecutive rows. The fit pairs are the validation pairs."""
    return Outcomes(
        spearman_terms(_cosines(vectors.fit), validation),
        spearman_terms(_cosines(vectors.test), test),
    )


def retrieval(validation: list[Judged], test: list[Judged], vectors: Parts) -> Outcomes:
    """Each query's nDCG@10."""
    return Outcomes(
        _ndcg(nearest(vectors.validation, vectors.fit, TOP + 1), validation),
        _ndcg(nearest(vectors.test, vectors.fit, TOP + 1), test),
    )


def neighbours_of(vectors: Parts) -> Outcomes:
    return Outcomes(
        nearest(vectors.validation, vectors.fit, TOP), nearest(vectors.test, vectors.fit, TOP)
    )


def neighbours(reference: Outcomes, vectors: Parts) -> Outcomes:
    """The share of each record's neighbours in `reference` that are still its neighbours."""
    shares = [
        (before[:, :, None] == after[:, None, :]).any(2).mean(1)
        for before, after in zip(reference, neighbours_of(vectors), strict=True)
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
    starts = range(0, len(queries), QUERIES_PER_BLOCK)
    blocks = [queries[start : start + QUERIES_PER_BLOCK] for start in starts]
    return np.concatenate([_nearest_of_block(block, documents, count) for block in blocks])


def _nearest_of_block(queries: np.ndarray, documents: np.ndarray, count: int) -> np.ndarray:
    """Only what beats a query's worst so far is sorted, and that soon becomes very little."""
    best = np.full((len(queries), count), -np.inf, np.float32)
    found = np.zeros((len(queries), count), np.int64)
    for start in range(0, len(documents), DOCUMENTS_PER_BLOCK):
        products = queries @ documents[start : start + DOCUMENTS_PER_BLOCK].T
        done = 0
        while done < products.shape[1]:
            # A part as large as all before it holds about `count` that are better.
            part = products[:, done : done + max(start + done, count)]
            better = np.flatnonzero(part > best[:, -1:])
            rows, columns = np.divmod(better, part.shape[1])
            best, found = _merged(best, found, rows, part[rows, columns], start + done + columns)
            done += part.shape[1]
    return found


def _merged(
    best: np.ndarray, found: np.ndarray, rows: np.ndarray, values: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best, of those that it had and these newcomers. `rows` is in order."""
    count = best.shape[1]
    places = count + np.arange(len(rows)) - np.searchsorted(rows, rows)
    padding = ((0, 0), (0, places.max(initial=count) + 1 - count))
    best = np.pad(best, padding, constant_values=-np.inf)
    found = np.pad(found, padding)
    best[rows, places] = values
    found[rows, places] = indices
    order = np.argsort(-best, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(best, order, 1), np.take_along_axis(found, order, 1)
