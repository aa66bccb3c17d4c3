"""Rows of the real condition, kept for later questions."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.arrays import as_numpy
from effdim.geometry.views import View, selected
from effdim.measuring.quantity import Measured, Quantity, Rows, Setup, Size, each_view
from effdim.messages.wording import counted
from effdim.runs.contents import Outputs
from effdim.runs.data import RunData
from effdim.runs.display import Display
from effdim.runs.kept import KEPT, NO_VALUE, by_layer, stored_view
from effdim.settings import Settings

MIN_POSITIONS = 32
MAX_ADJACENT_WINDOWS = 4


def chosen_rows(windows: list[Window], wanted: int, seed: int, reduced: bool) -> np.ndarray:
    """Pairs of a window and a position, in order. They depend on no model.

    Positions are taken in a seeded order, each in every window that has it, until there are enough.
    Where that reaches too few positions, each is taken in only a few windows.
    """
    rng = np.random.default_rng(seed)
    window_ranks = rng.permutation(len(windows))
    position_ranks = rng.permutation(max(map(len, windows)))
    by_window = [np.zeros(1, int) if reduced else np.flatnonzero(x.counted) for x in windows]
    numbers = np.repeat(np.arange(len(windows)), list(map(len, by_window)))
    positions = np.concatenate(by_window)
    wanted = min(wanted, len(positions))
    order = np.lexsort([window_ranks[numbers], position_ranks[positions]])

    reached = len(np.unique(positions[order[:wanted]]))
    adjacent = int(np.clip(wanted // MIN_POSITIONS, 2, MAX_ADJACENT_WINDOWS))
    if reached < min(MIN_POSITIONS, len(np.unique(positions))) and adjacent < len(windows):
        order = _spread_order(numbers, positions, adjacent, rng)
    chosen = np.sort(order[:wanted])
    return np.column_stack([numbers[chosen], positions[chosen]])


def _spread_order(
    windows: np.ndarray, positions: np.ndarray, adjacent: int, rng: np.random.Generator
) -> np.ndarray:
    """An order of the rows, in groups of adjacent windows at one position, as `cka_floor` needs.

    Any start of it holds each position in proportion to its rows, so it is a fair sample of tokens.
    """
    count = windows.max() + 1
    shifts = rng.integers(count, size=positions.max() + 1)
    places = (windows + shifts[positions]) % count
    groups, group_of_row = np.unique(positions * count + places // adjacent, return_inverse=True)
    position_of_group = groups // count

    # A position's groups are spaced evenly from 0 to 1, in a random order and with a random start.
    sizes = np.bincount(position_of_group)
    firsts = np.cumsum(sizes) - sizes
    shuffled = np.lexsort([rng.random(len(groups)), position_of_group])
    ranks = shuffled - firsts[position_of_group]
    starts = rng.random(len(sizes))
    keys = (ranks + starts[position_of_group]) / sizes[position_of_group]
    return np.lexsort([places, keys[group_of_row]])


class KeptStates:
    def __init__(self, view: View, setup: Setup) -> None:
        self.view = view
        self.reduction = setup.reduction
        self.layers = len(setup.layers)
        wanted = setup.settings["keep.states"]
        seed = setup.settings["seed"]
        self.chosen = chosen_rows(setup.windows, wanted, seed, reduced=setup.reduction != "all")
        self.states = np.empty(0)
        self.ids = np.full(len(self.chosen), NO_VALUE)
        self.positions = np.full(len(self.chosen), NO_VALUE)
        self.sinks = np.zeros(len(self.chosen), bool)
        self.filled = np.zeros(len(self.chosen), bool)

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
            tokens = np.flatnonzero(mask)
            if self.reduction != "all":
                tokens = tokens[0 if self.reduction == "first" else -1]
            self.ids[here] = rows.ids[tokens]
            self.positions[here] = rows.positions[tokens]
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


def disk(size: Size, settings: Settings) -> int:
    rows = min(size.rows, settings.keep.states)
    return 4 * len(views(settings)) * size.layers * rows * size.width


def outputs(measured: Measured) -> Outputs:
    """Under the names that `runs.kept` reads."""
    arrays: dict[str, np.ndarray] = {}
    for view in views(measured.settings):
        rows = dict(measured.whole_run[view]["states"])
        arrays |= by_layer(f"states/{view}", rows.pop("states"), measured.layers)
        windows = [measured.windows[number] for number in rows["window"]]
        records = [window.record for window in windows]
        rows["record"] = np.array([NO_VALUE if x is None else x for x in records], np.int64)
        tokens = [measured.spell(x) if x != NO_VALUE else "" for x in rows["token_id"].tolist()]
        rows["token"] = _as_bytes(tokens)
        if any(window.label is not None for window in windows):
            rows["label"] = _as_bytes([window.label for window in windows])
        arrays |= {f"rows/{view}/{name}": array for name, array in rows.items()}
    return Outputs(arrays={KEPT.name: arrays})


def _as_bytes(texts: list[Any]) -> np.ndarray:
    return np.frombuffer(json.dumps(texts).encode(), np.uint8)


def methods(run: RunData) -> Iterator[str]:
    rows = max(len(run.arrays[KEPT.name][f"rows/{view}/window"]) for view in views(run.settings))
    yield f"We kept {counted(rows, 'row')} of the real condition in each layer, chosen by the seed."


QUANTITY = Quantity(
    each_view(KeptStates),
    version=2,
    switch="keep.states",
    reads=("keep.states", "seed"),
    whole_run=True,
    views=views,
    memory=disk,
    disk=disk,
    by_layer=("states",),
    arrays=(KEPT,),
    outputs=outputs,
    display=Display(methods=methods),
)
