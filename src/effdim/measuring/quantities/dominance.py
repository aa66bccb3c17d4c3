"""How much of a sample's variance its few farthest tokens hold, and how much its sinks.

It serves the notes alone. A pooled sample's distances are from the mean so far, which is close
enough for them and needs no second pass.
"""

import numpy as np

from effdim.geometry.arrays import Array, as_numpy, like, reciprocal, row_norms
from effdim.geometry.views import ROW_SCALINGS, View
from effdim.measuring.quantity import Measured, Quantity, Rows, Setup, each_view
from effdim.messages.wording import counted
from effdim.runs.contents import Note, Outputs
from effdim.runs.layers import layer_words
from effdim.settings import Settings
from effdim.storage.cache import Entry

FEW = 5
TOKENS_FOR_EACH_OF_THE_FEW = 10  # so that 5 of 8 tokens are not called a few
_RESOLUTION = 1e-4  # of the squared norms; less variance than this is lost in their round-off


class Dominance:
    def __init__(self, view: View, setup: Setup) -> None:
        layers = setup.stacks.layers
        self.view = view
        self.count = 0
        self.sums = np.zeros((layers, 1))  # by column
        self.squares = np.zeros((layers, 1))
        self.total = np.zeros(layers)
        self.in_sinks = np.zeros(layers)
        self.uncentred = np.zeros(layers)
        self.farthest = np.zeros((layers, FEW))
        self.ids = np.zeros((layers, FEW), np.int64)

    def update(self, rows: Rows) -> None:
        keeps = self.view.keeps(rows.sinks)
        if not keeps.any():
            return
        distances = self._squared_distances(rows.in_view(self.view), rows.norms[:, keeps])
        self.total += distances.sum(-1)
        self.in_sinks += distances[:, rows.sinks[keeps]].sum(-1)
        ids = np.hstack([self.ids, np.broadcast_to(rows.ids[keeps], distances.shape)])
        distances = np.hstack([self.farthest, distances])
        top = np.argsort(-distances)[:, :FEW]
        self.farthest = np.take_along_axis(distances, top, -1)
        self.ids = np.take_along_axis(ids, top, -1)

    def finish(self) -> dict[str, np.ndarray]:
        per_total = reciprocal(self.total * (self.total > _RESOLUTION * self.uncentred))
        return {
            "shares": self.farthest * per_total[:, None],  # (layers, FEW), descending
            "ids": self.ids,
            "sinks_share": self.in_sinks * per_total,
            "count": np.array(self.count),
        }

    def _squared_distances(self, states: Array, norms: np.ndarray) -> np.ndarray:
        if self.view.scaling in ROW_SCALINGS:
            states = ROW_SCALINGS[self.view.scaling](states)
            norms = as_numpy(row_norms(states))
        ones = like(states, np.ones(norms.shape[-1]))
        self.count += norms.shape[-1]
        self.sums = self.sums + as_numpy(ones @ states)
        mean = self.sums / self.count
        if self.view.standardizes:
            centred = states - like(states, mean[:, None])
            self.squares = self.squares + as_numpy(ones @ centred**2)
            weights = reciprocal(self.squares / self.count)
            return as_numpy(centred**2 @ like(states, weights[..., None]))[..., 0]
        squares = norms.astype(np.float64) ** 2
        self.uncentred += squares.sum(-1)
        along = as_numpy(states @ like(states, mean[..., None]))[..., 0]
        return np.maximum(squares - 2 * along + row_norms(mean)[:, None] ** 2, 0)


def views(settings: Settings) -> list[str]:
    """Where a window gives one row, its single tokens are not what the count is made of."""
    return settings.views if settings.sample.rows == "all" else []


def outputs(measured: Measured) -> Outputs:
    notes = []
    for view in views(measured.settings):
        entries = measured.real("dominance", view)
        in_sinks = np.stack([each["sinks_share"] for each in entries])
        in_few = np.stack([_held_by_few(each)[:, -1] for each in entries])
        beyond_sinks = np.where(in_sinks > 0.5, 0, in_few)
        if in_sinks.max() > 0.5:
            notes.append(Note("sinks", _dominant_sinks(measured, view, in_sinks), view))
        if beyond_sinks.max() > 0.5:
            text = _dominant_tokens(measured, view, beyond_sinks)
            # No finding rests on the final norm, so none is in doubt for its sake.
            in_blocks = beyond_sinks[:, : max(1, sum(measured.layers.depths <= 1))].max() > 0.5
            notes.append(Note("dominant_tokens" if in_blocks else "final_tokens", text, view))
    return Outputs(notes=notes)


def _held_by_few(entry: Entry) -> np.ndarray:
    """The share of the farthest token, of the two farthest, and so on: (layers, few)."""
    few = max(1, int(entry["count"]) // TOKENS_FOR_EACH_OF_THE_FEW)
    return entry["shares"][:, :few].cumsum(-1)


def _where(measured: Measured, held: np.ndarray) -> str:
    """The layers in which some sample's share is over half."""
    return layer_words(measured.layers, np.array(measured.layers.numbers)[(held > 0.5).any(0)])


def _dominant_sinks(measured: Measured, view: str, in_sinks: np.ndarray) -> str:
    in_one = np.stack([each["shares"][:, 0] for each in measured.real("dominance", view)])
    in_one = in_one * (in_sinks > 0.5)
    is_one = in_one.max() > 0.5
    who = "One token holds" if is_one else "Sink tokens hold"
    held = in_one if is_one else in_sinks
    sinks = measured.real("tokens", view)[held.max(1).argmax()]["sinks"]
    largest = sinks[sinks["norm_ratio"].argmax()]
    has_view = "no_sinks" in measured.settings.views
    remedy = "Read the no_sinks view" if has_view else "Add no_sinks to views"
    return (
        f"{who} over half of a sample's variance in {_where(measured, held)} "
        f"(up to {held.max():.1%}), which pulls the {view} count down. The largest sink is "
        f"{measured.spell(int(largest['token']))!r} at position {largest['position']}, "
        f"{largest['norm_ratio']:.0f} times the median norm. {remedy}, which leaves sinks out."
    )


def _dominant_tokens(measured: Measured, view: str, held: np.ndarray) -> str:
    sample, layer = np.unravel_index(held.argmax(), held.shape)
    entry = measured.real("dominance", view)[sample]
    shares = _held_by_few(entry)[layer]
    needed = int(np.argmax(shares > 0.5)) + 1
    tokens = ", ".join(repr(measured.spell(x)) for x in entry["ids"][layer, :needed].tolist())
    worst = layer_words(measured.layers, [measured.layers.numbers[layer]])
    return (
        f"In {view}, a few tokens hold over half of a sample's variance in "
        f"{_where(measured, held)}, which pulls the count down: "
        f"{shares[needed - 1]:.0%} of {worst} in sample {sample} is in "
        f"{counted(needed, 'token')} ({tokens}). Compare the samples in samples.csv."
    )


QUANTITY = Quantity(
    each_view(Dominance), views=views, by_layer=("shares", "ids", "sinks_share"), outputs=outputs
)
