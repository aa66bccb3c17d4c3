"""Scoring a layer whole, and at each width in each basis."""

from collections.abc import Iterator
from functools import partial

from effdim.analyses.tasks.bases import FITTED_BASES, Axes, at_unit_length, projected
from effdim.analyses.tasks.evaluators import Evaluator, Outcomes, Parts
from effdim.geometry.dimension import count_components

NARROWEST_DEFAULT = 16


def effdim_of(axes: Axes, threshold: float) -> int:
    return int(count_components(axes.variances, threshold)) if axes.rank else 0


def default_widths(axes: Axes, threshold: float) -> list[int]:
    powers = [2**power for power in range(axes.width.bit_length())]
    widths = {k for k in powers if NARROWEST_DEFAULT <= k < axes.width}
    return sorted((widths | {effdim_of(axes, threshold)}) - {0})


def widths_by_basis(axes: Axes, bases: list[str], widths: list[int]) -> dict[str, list[int]]:
    """Without those that the layer lacks: beyond its rank, a component is round-off."""
    possible = {"none": [axes.width]}
    for basis in bases:
        most = axes.rank if basis in FITTED_BASES else axes.width
        possible[basis] = sorted(k for k in widths if k <= most)
    return {basis: each for basis, each in possible.items() if each}


def scored_layer(
    vectors: Parts, axes: Axes, widths: dict[str, list[int]], evaluate: Evaluator
) -> Iterator[tuple[str, int, Outcomes]]:
    """Each basis and width with its outcomes. The widths of a basis share one projection."""
    for basis, sizes in widths.items():
        widest = vectors.each(partial(projected, axes=axes, basis=basis, k=max(sizes)))
        for k in sizes:
            yield basis, k, evaluate(Parts(*(at_unit_length(part[:, :k]) for part in widest)))
        del widest  # before the next is made
