"""The quantity that a task rests on: each record's pooled state, in every layer."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from effdim.geometry.arrays import as_numpy
from effdim.geometry.views import VIEWS, View
from effdim.measuring.quantity import Quantity, Rows, Setup, Size, each_view
from effdim.settings import Settings
from effdim.storage.atomic import check_disk

if TYPE_CHECKING:
    from effdim.models.embedder import Embedder

Embed = Callable[[Any, np.ndarray, np.ndarray], np.ndarray]  # from states, ids and positions
BYTES_IN_MEMORY = 2**28  # beyond them, the vectors go through a temporary file
NO_TOKENS = "no_tokens"  # an entry's mask of the records that the view leaves empty


class LayerVectors(Mapping[str, np.ndarray]):
    """Takes a record at a time, in any order, and gives a layer at a time, by its number.

    The file is read and not mapped, since mapped pages would count as the process's memory.
    """

    def __init__(self, layers: tuple[int, ...], records: int, width: int) -> None:
        self._places = {str(layer): place for place, layer in enumerate(layers)}
        self._shape = records, width
        self._order: list[int] = []
        size = 4 * len(layers) * records * width
        if size > BYTES_IN_MEMORY:
            remedy = "Set TMPDIR to a larger disk, or measure fewer layers with layers=."
            check_disk(size, [Path(tempfile.gettempdir())], remedy)
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115
        self._file.truncate(size)  # which moves a large one to the disk now
        weakref.finalize(self, self._file.close)

    def add(self, record: int, vectors: np.ndarray) -> None:
        """`vectors` has a line a layer."""
        for place, vector in enumerate(np.ascontiguousarray(vectors, np.float32)):
            self._file.seek((place * self._shape[0] + len(self._order)) * vector.nbytes)
            self._file.write(vector.data)
        self._order.append(record)

    def __getitem__(self, name: str) -> np.ndarray:
        if name == NO_TOKENS:
            return ~np.isin(range(self._shape[0]), self._order)
        rows = np.zeros(self._shape, np.float32)
        self._file.seek(self._places[name] * rows.nbytes)
        for record in self._order:
            self._file.readinto(rows[record].data)
        return rows

    def __iter__(self) -> Iterator[str]:
        return iter([*self._places, NO_TOKENS])

    def __len__(self) -> int:
        return len(self._places) + 1


class Pooled:
    def __init__(self, embed: Embed | None, view: View, setup: Setup) -> None:
        self.embed = embed
        self.view = view
        self.setup = setup
        self.vectors: LayerVectors | None = None
        self.width = 0

    def update(self, rows: Rows) -> None:
        setup = self.setup
        self.width = rows.states.shape[-1]
        kept = self.view.keeps(rows.sinks)
        if not kept.any():
            return
        if self.embed:
            ids = setup.windows[rows.window].ids
            pooled = self.embed(rows.in_view(self.view), ids, rows.positions[kept])
        else:
            pooled = as_numpy(rows.in_view(self.view, setup.reduction)[:, 0])
        self._of_width(pooled.shape[-1]).add(rows.window, pooled)

    def finish(self) -> LayerVectors:
        return self._of_width(self.width)

    def _of_width(self, width: int) -> LayerVectors:
        if self.vectors is None:
            self.vectors = LayerVectors(self.setup.layers, len(self.setup.windows), width)
        return self.vectors


def unscaled(view: str) -> str:
    """Scaling is arithmetic on the vectors, so views that differ only in it share theirs."""
    return View(VIEWS[view].masks_sinks, None).name


def _views(settings: Settings) -> list[str]:
    return list(dict.fromkeys(map(unscaled, settings.views)))


def _bytes(size: Size, settings: Settings) -> int:
    return len(_views(settings)) * min(4 * size.layers * size.rows * size.width, BYTES_IN_MEMORY)


def quantity(embedder: "Embedder | None", method: str) -> Quantity:
    """Return each record's x, as that method of the embedder makes it, or else by `sample.rows`."""
    embed = partial(embedder.vectors, method=method) if embedder else None
    return Quantity(
        each_view(partial(Pooled, embed)),
        version=[2, embedder.digest] if embedder else 1,
        whole_run=True,
        views=_views,
        memory=_bytes,
        is_lazy=True,
        by_layer=(),
    )
