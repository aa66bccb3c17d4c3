"""Streaming moments of rows, in float64, in memory that does not grow with their number."""

from dataclasses import dataclass

from effdim.geometry.arrays import Array, joined


@dataclass(frozen=True)
class Scatter:
    count: int
    mean: Array  # (layers, 1, width)
    matrix: Array  # (layers, width, width), about the mean

    def scaled(self, scales: Array) -> "Scatter":
        """Of the same rows, with each column multiplied by its scale."""
        return Scatter(self.count, self.mean * scales, self.matrix * scales * scales.mT)


def with_rows(base: Scatter | None, rows: Array) -> Scatter:
    """The scatter of `base`'s rows and these, by the pairwise update of Chan, Golub and LeVeque."""
    count = rows.shape[-2]
    mean = rows.mean(-2)[..., None, :]
    if base is None:
        centred = rows - mean
        return Scatter(count, mean, centred.mT @ centred)
    total = base.count + count
    step = mean - base.mean
    # Rows that sum to zero, moved by a constant, gain its outer product in their scatter. That
    # supplies the update's term for the two means within the one matrix product.
    moved = rows - (mean - step * (base.count / total) ** 0.5)
    matrix = moved.mT @ moved
    matrix += base.matrix
    return Scatter(total, base.mean + step * (count / total), matrix)


def merged(first: Scatter | None, second: Scatter) -> Scatter:
    if first is None:
        return second
    total = first.count + second.count
    step = second.mean - first.mean
    between = step.mT * step * (first.count * second.count / total)
    mean = first.mean + step * (second.count / total)
    return Scatter(total, mean, first.matrix + second.matrix + between)


class Moments:
    """Takes float64 rows as they come, and keeps them only while they are fewer than the width."""

    def __init__(self) -> None:
        self.count = 0
        self.folded: Scatter | None = None
        self.waiting: list[Array] = []

    def update(self, rows: Array) -> None:
        count, width = rows.shape[-2:]
        if count == 0:
            return
        self.count += count
        self.waiting.append(rows)
        if self.count - (self.folded.count if self.folded else 0) > width:
            self.folded = with_rows(self.folded, joined(self.waiting))
            self.waiting = []


def scatter_of(parts: list[Moments]) -> Scatter:
    """The scatter of all the parts' rows together."""
    scatter = None
    for part in parts:
        if part.folded:
            scatter = merged(scatter, part.folded)
    waiting = [rows for part in parts for rows in part.waiting]
    if waiting or scatter is None:
        return with_rows(scatter, joined(waiting))
    return scatter
