"""What meets what in two runs: their values, samples and layers."""

from dataclasses import dataclass

import numpy as np

from effdim.geometry.statistics import ROUND_OFF
from effdim.geometry.two_runs import Covariates
from effdim.measuring.quantities import counts_at
from effdim.runs.data import RunData
from effdim.runs.layers import Layers
from effdim.runs.record import Record
from effdim.runs.tables import CORPUS_COUNT, NO_METRICS


@dataclass(frozen=True)
class RunValues:
    """All that a difference needs of one run, which is far less than the run."""

    record: Record
    layers: Layers
    values: dict[tuple[str, str], np.ndarray]  # by view and metric: (samples, layers)
    sizes: dict[tuple[str, str], np.ndarray]  # the same of `rows` and `ceiling`
    counts: tuple[str, ...]  # the metrics that lie between 0 and the width

    def per_sample(self, view: str, column: str) -> np.ndarray | None:
        """A column's value in each sample, if it has one for all layers."""
        values = self.values.get((view, column), self.sizes.get((view, column)))
        if values is None or not np.allclose(values, values[:, :1], rtol=ROUND_OFF, atol=0):
            return None
        return values[:, 0]


def values_of(run: RunData, threshold: float) -> RunValues:
    real = {key: each["real"] for key, each in run.values.items()}
    values = {key: each for key, each in real.items() if key[1] not in NO_METRICS}
    for view in run.settings.views if threshold != run.settings.threshold else []:
        recounted = counts_at(run, "real", view, [threshold])
        values |= {(view, metric): each[0] for metric, each in recounted.items()}
    if run.lead_count != CORPUS_COUNT:  # it is empty, if it is there
        values = {key: each for key, each in values.items() if key[1] != CORPUS_COUNT}
    sizes = {key: each for key, each in real.items() if key[1] in NO_METRICS}
    counts = tuple(name for name, column in run.metrics.items() if column.is_count)
    return RunValues(run.record, run.layers, values, sizes, counts)


def shared_views(a: Record, b: Record) -> list[str]:
    return [view for view in a.settings.views if view in b.settings.views]


def namesakes(a: Record, b: Record) -> list[str]:
    """Return the names under which the runs have different metrics of the user's."""
    return [name for name, code in a.extra_code.items() if b.extra_code.get(name, code) != code]


def covariates_of(a: RunValues, b: RunValues, view: str, column: str) -> Covariates | None:
    first = a.per_sample(view, column)
    second = b.per_sample(view, column)
    return None if first is None or second is None else (first, second)


def same_tokens(a: Record, b: Record) -> bool:
    """And cut into the same windows, which the hash does not show."""
    cuts = [(x.text.samples * x.settings.sample.pool, x.text.longest_window) for x in (a, b)]
    return a.text.token_ids_sha256 == b.text.token_ids_sha256 and cuts[0] == cuts[1]


def same_records(a: Record, b: Record) -> bool:
    return a.text.records_sha256 is not None and a.text.records_sha256 == b.text.records_sha256


def are_paired(a: Record, b: Record) -> bool:
    return a.text.units == b.text.units and (same_tokens(a, b) or same_records(a, b))


def are_states(a: Record, b: Record) -> bool:
    return a.model.type == b.model.type == "states"


def shared_names(a: RunData | RunValues, b: RunData | RunValues) -> list[str]:
    """A model's "block 3" says nothing about its depth, so only a user's own names count."""
    if not are_states(a.record, b.record):
        return []
    return [name for name in a.layers.names if name in b.layers.names]


def layer_pairs(a: RunData | RunValues, b: RunData | RunValues) -> tuple[list[int], list[int]]:
    """Places in a's layers, and the place in b's that each meets. There may be none."""
    names = shared_names(a, b)
    if not names:
        return _by_depth(a.layers, b.layers)
    return [a.layers.names.index(x) for x in names], [b.layers.names.index(x) for x in names]


def _by_depth(a: Layers, b: Layers) -> tuple[list[int], list[int]]:
    """Two layers meet if each is the other's nearest, so the runs' order does not matter."""
    distances = np.abs(a.depths[:, None] - b.depths).round(9)
    # An embedding meets only another, and so does a final norm.
    kinds_a, kinds_b = (np.digitize(each.depths, [0, 1], right=True) for each in (a, b))
    distances[kinds_a[:, None] != kinds_b] = np.inf
    # One depth, taken to each model's nearest block, differs by less than this.
    farthest = 0.5 / a.blocks + 0.5 / b.blocks - 1e-9
    pairs = [
        (in_a, in_b)
        for in_a, in_b in enumerate(distances.argmin(1).tolist())
        if distances[:, in_b].argmin() == in_a and distances[in_a, in_b] < farthest
    ]
    return [in_a for in_a, _ in pairs], [in_b for _, in_b in pairs]
