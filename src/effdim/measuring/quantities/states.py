"""Rows of the real condition, kept for later questions."""

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.arrays import as_numpy
from effdim.geometry.views import View, selected
from effdim.measuring.quantity import Extent, Quantity, Rows, Task, each_view
from effdim.runs.kept import NO_VALUE, stored_view
from effdim.settings import Settings


def chosen_rows(windows: list[Window], wanted: int, seed: int, reduced: bool) -> np.ndarray:
    """Pairs of a window and a position, in order. They depend on no model.

    Positions are taken in a seeded order, each in every window that has it, until there are enough.
    """
    rng = np.random.default_rng(seed)
    window_ranks, position_ranks = (
        rng.permutation(len(windows)),
        rng.permutation(max(map(len, windows))),
    )
    positions = [np.zeros(1, int) if reduced else np.flatnonzero(x.counted) for x in windows]
    numbers = np.repeat(np.arange(len(windows)), list(map(len, positions)))
    pairs = np.column_stack([numbers, np.concatenate(positions)])
    order = np.lexsort([window_ranks[pairs[:, 0]], position_ranks[pairs[:, 1]]])
    return pairs[np.sort(order[: min(wanted, len(order))])]


class States:
    def __init__(self, view: View, task: Task) -> None:
        settings = task.settings
        self.view, self.reduction, self.layers = view, settings.sample.rows, task.stacks.layers
        reduced = self.reduction != "all"
        self.chosen = chosen_rows(task.windows, settings.keep.states, settings.seed, reduced)
        self.states = np.empty(0)
        self.ids, self.positions = np.full((2, len(self.chosen)), NO_VALUE)
        self.sinks, self.filled = np.zeros((2, len(self.chosen)), bool)

    def update(self, rows: Rows) -> None:
        if not self.states.size:
            self.states = np.empty(
                (self.layers, len(self.chosen), rows.states.shape[-1]), np.float32
            )
        here = slice(*np.searchsorted(self.chosen[:, 0], [rows.window, rows.window + 1]))
        mask = self.view.keeps(rows.sinks)
        if self.reduction == "all":
            mask = np.isin(rows.positions, self.chosen[here, 1])
        if here.start == here.stop or not mask.any():
            return
        self.states[:, here] = as_numpy(selected(rows.states, mask, self.reduction))
        self.filled[here] = True
        if self.reduction != "mean":  # which is no one token's row
            tokens = np.flatnonzero(mask)[here.start - here.stop :]
            self.ids[here], self.positions[here] = rows.ids[tokens], rows.positions[tokens]
            self.sinks[here] = rows.sinks[tokens]

    def finish(self) -> dict[str, np.ndarray]:
        filled = slice(None) if self.filled.all() else self.filled  # a slice saves a copy
        return {
            "states": self.states[:, filled],
            "window": self.chosen[filled, 0],
            "position": self.positions[filled],
            "token_id": self.ids[filled],
            "sink": self.sinks[filled],
        }


def views(settings: Settings) -> list[str]:
    return list(dict.fromkeys(stored_view(view, settings) for view in settings.views))


def stored(extent: Extent, settings: Settings) -> int:
    rows = min(extent.rows, settings.keep.states)
    return 4 * len(views(settings)) * extent.layers * rows * extent.width


QUANTITY = Quantity(
    each_view(States),
    is_on=lambda settings: settings.keep.states > 0,
    whole_run=True,
    depends_on=lambda settings: [settings.keep.states, settings.seed],
    views=views,
    memory=stored,
    stored=stored,
)
