"""Each query's nearest documents, found in blocks so that memory stays small."""

import numpy as np

QUERIES_PER_BLOCK = 1024
DOCUMENTS_PER_BLOCK = 8192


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
    room = ((0, 0), (0, places.max(initial=count) + 1 - count))
    best = np.pad(best, room, constant_values=-np.inf)
    found = np.pad(found, room)
    best[rows, places] = values
    found[rows, places] = indices
    order = np.argsort(-best, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(best, order, 1), np.take_along_axis(found, order, 1)
