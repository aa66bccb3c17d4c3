"""A view's sums of squares, in all and within groups of rows, added up window by window.

The sum of squares within groups is that of all their rows, less each group's squared sum over its
size. So a group needs only its sum, and only until its last window, which the ids foretell.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from effdim.corpus.window import Window
from effdim.errors import EffdimError
from effdim.geometry.arrays import Array, as_float64, as_numpy, like, precision
from effdim.geometry.moments import Scatter
from effdim.geometry.spectrum import column_scales
from effdim.geometry.views import ROW_SCALINGS, View
from effdim.measuring.quantity import Rows, Setup

KINDS = ("token", "position", "window", "label")
HELD_BYTES = 2**28  # of the sums of open groups; the rest wait on disk
_ORIGIN_ROWS = 64
_STACK_NUMBERS = 2**19  # a short window's layers are taken together, up to this size


class OpenSums:
    """Arrays of one shape by key: in memory up to HELD_BYTES, and then in a temporary file."""

    def __init__(self) -> None:
        self._offsets: dict[Hashable, int] = {}
        self._free: list[int] = []
        self.file = SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115

    def put(self, key: Hashable, array: np.ndarray) -> None:
        offset = self._free.pop() if self._free else len(self._offsets) * array.nbytes
        self._offsets[key] = offset
        try:
            self.file.seek(offset)
            self.file.write(array.tobytes())
            self.file.flush()
        except OSError as error:
            raise EffdimError(
                f"metrics.shares cannot keep its sums in {gettempdir()}: {error.strerror}.\n"
                "Set TMPDIR to a larger disk, lower sample.pool, or measure fewer layers."
            ) from None

    def take(self, key: Hashable, like: Any) -> np.ndarray:
        self._free.append(self._offsets.pop(key))
        self.file.seek(self._free[-1])
        return np.frombuffer(self.file.read(like.nbytes)).reshape(like.shape)


@dataclass(frozen=True)
class Membership:
    """One window's rows by group. A group of one has no spread, and is left out."""

    members: csr_array  # (groups, rows), those that lie wholly in this window first
    sizes: np.ndarray  # of those first groups
    carried: list[int]  # the other groups


class Grouping:
    """The groups of one kind, and the sum of squares within them, by layer and column."""

    def __init__(self, to_come: Counter[int], sums: OpenSums) -> None:
        self.to_come = to_come  # each group's tokens in the windows not yet seen
        self.sums = sums
        self.open: dict[int, int] = {}  # rows so far
        self.count = 0  # of groups
        self.within: np.ndarray | float = 0.0

    def split(self, groups: np.ndarray, chosen: np.ndarray) -> Membership:
        """`groups` has each of the window's tokens, and `chosen` says which of them are rows."""
        self.to_come.subtract(Counter(groups.tolist()))
        names, places, sizes = np.unique(groups[chosen], return_inverse=True, return_counts=True)
        self.count += sum(name not in self.open for name in names.tolist())
        is_carried = np.array([x in self.open or self.to_come[x] > 0 for x in names.tolist()], bool)
        whole = np.flatnonzero(~is_carried & (sizes > 1))
        members = csr_array(
            (np.ones(len(places)), (places, np.arange(len(places)))), (len(names), len(places))
        )
        order = np.concatenate([whole, np.flatnonzero(is_carried)])
        return Membership(members[order], sizes[whole], names[is_carried].tolist())

    def carry(self, split: Membership, sums: np.ndarray) -> None:
        """Adds a window's sums, (layers, groups, width), to those of its groups elsewhere."""
        sizes = split.members.sum(1)[len(split.sizes) :]
        for at, group in enumerate(split.carried):
            total = sums[:, at]
            if group in self.open:
                total = total + self.sums.take((self, group), like=total)
            size = self.open.pop(group, 0) + int(sizes[at])
            if self.to_come[group] > 0:
                self.open[group] = size
                self.sums.put((self, group), total)
            else:
                self.within -= total**2 / size

    def close(self) -> None:
        """A group is still open if its last tokens were no rows, such as sinks."""
        for group, size in self.open.items():
            self.within -= self.sums.take((self, group), like=self.within) ** 2 / size
        self.open = {}


class Variance:
    """The sums of squares of one view's rows, in all and within each kind of groups."""

    def __init__(self, view: View, setup: Setup, sums: OpenSums) -> None:
        self.view = view
        self.reduction = setup.reduction
        self.stacks = setup.stacks
        self.labels = _label_numbers(setup.windows)
        to_come: dict[str, Counter[int]] = {}
        for number, window in enumerate(setup.windows):
            positions = np.flatnonzero(window.counted)
            for kind, groups in self._groups(number, window.ids[positions], positions):
                to_come.setdefault(kind, Counter()).update(groups.tolist())
        # A kind with one group explains nothing.
        self.groupings = {x: Grouping(left, sums) for x, left in to_come.items() if len(left) > 1}
        self.sizes = np.zeros(len(setup.windows))  # each window's rows
        self.count = 0
        self.eps = 0.0
        self.origin = np.empty(0)  # near the mean, so that squares about it lose no digits
        self.sums: np.ndarray | float = 0.0
        self.squares: np.ndarray | float = 0.0

    def update(self, rows: Rows) -> None:
        states = rows.in_view(self.view, self.reduction)
        chosen = np.flatnonzero(self.view.keeps(rows.sinks))
        if self.reduction != "all":
            chosen = chosen[-1:] if self.reduction == "last" else chosen[:1]
        splits = {
            kind: self.groupings[kind].split(groups, chosen)
            for kind, groups in self._groups(rows.window, rows.ids, rows.positions)
            if kind in self.groupings
        }
        if not len(chosen):
            return
        layers, count, width = states.shape
        if not self.count:
            self.eps = precision(rows.states)
            self.origin = np.empty((layers, 1, width))
        carried = {x: np.empty((layers, len(splits[x].carried), width)) for x in splits}
        size = max(self.stacks.size, _STACK_NUMBERS // (count * width))
        stacks = replace(
            self.stacks, size=size, threads=self.stacks.threads if size < layers else 1
        )
        found = stacks.gather(lambda stack: self._add_up(states, stack, splits, carried))
        self.count += count
        self.sizes[rows.window] = count
        self.sums += found["sums"]
        self.squares += found["squares"]
        for kind, split in splits.items():
            self.groupings[kind].within += found[kind]
            self.groupings[kind].carry(split, carried[kind])

    def shares(self, standardized: bool) -> dict[str, np.ndarray]:
        found = {kind: np.full(self.stacks.layers, np.nan) for kind in KINDS}
        if self.count < 2:
            return found
        total = np.asarray(self.squares - self.sums**2 / self.count).clip(0)
        mean = self.origin[:, 0] + self.sums / self.count
        # Each column as a sample of its own. One that varies only by round-off gets 0.
        columns = Scatter(self.count, mean[..., None, None], total[..., None, None])
        weights = column_scales(columns, self.eps)[..., 0, 0] ** 2
        varies = weights.any(-1)
        if not standardized:
            weights = np.ones_like(weights)
        total = (total * weights).sum(-1)[varies]
        within = {}
        for kind, grouping in self.groupings.items():
            grouping.close()
            within[kind] = (grouping.within * weights).sum(-1)[varies].clip(0)
            if kind != "label" and self.has_share(kind):
                mean_square = within[kind] / (self.count - grouping.count)
                found[kind][varies] = 1 - mean_square / (total / (self.count - 1))
        if self.has_share("label"):
            chance = self._by_chance(within["label"], within["window"])
            found["label"][varies] = 1 - (within["label"] + chance) / total
        return found

    def has_share(self, kind: str) -> bool:
        """Whether there are two groups, and one of them has two members. A label's are windows."""
        members = self.group_count("window") if kind == "label" else self.count
        return 1 < self.group_count(kind) < members

    def _by_chance(self, within_labels: np.ndarray, within_windows: np.ndarray) -> np.ndarray:
        """Return the sum of squares between labels that were drawn by lot (Henderson's method I).

        A window's rows are alike and share one label, so rows and windows each add their part.
        """
        windows = self.group_count("window")
        labels = self.group_count("label")
        sizes = np.bincount(self.labels, self.sizes)
        weighted = (np.bincount(self.labels, self.sizes**2) / sizes.clip(1)).sum()
        of_rows = within_windows / max(1, self.count - windows)
        between_windows = within_labels - within_windows - of_rows * (windows - labels)
        of_windows = between_windows / (self.count - weighted)
        return of_rows * (labels - 1) + of_windows * (weighted - (self.sizes**2).sum() / self.count)

    def group_count(self, kind: str) -> int:
        return self.groupings[kind].count if kind in self.groupings else 0

    def _groups(
        self, window: int, ids: np.ndarray, positions: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """For each kind that the rows have, the group of each token."""
        if self.reduction != "mean":
            yield "token", ids
            yield "position", positions
        yield "window", np.full(len(ids), window)
        if self.labels:
            yield "label", np.full(len(ids), self.labels[window])

    def _add_up(
        self,
        states: Array,
        stack: slice,
        splits: dict[str, Membership],
        carried: dict[str, np.ndarray],
    ) -> dict[str, np.ndarray]:
        """Some layers' part of a window. The sums of the groups that go on are put in `carried`."""
        rows = states[stack]
        if self.view.scaling:
            rows = ROW_SCALINGS[self.view.scaling](as_float64(rows))
        if not self.count:
            self.origin[stack, 0] = as_numpy(as_float64(rows[:, :_ORIGIN_ROWS]).mean(-2))
        rows = rows - like(as_float64(rows[:, :1]), self.origin[stack])  # and so in float64
        found = {"sums": as_numpy(rows.sum(-2))}
        between = {}
        for kind, split in splits.items():
            sums = _summed(split.members, rows)
            whole = len(split.sizes)
            carried[kind][stack] = as_numpy(sums[:, whole:])
            between[kind] = as_numpy(like(rows, 1 / split.sizes) @ sums[:, :whole] ** 2)

        rows *= rows
        masks = [np.ones(rows.shape[1]), *(split.members.sum(0) for split in splits.values())]
        squares = as_numpy(like(rows, np.stack(masks)) @ rows)
        found["squares"] = squares[:, 0]
        for at, kind in enumerate(splits, 1):
            found[kind] = squares[:, at] - between[kind]
        return found


def _label_numbers(windows: list[Window]) -> list[int]:
    """Empty unless every window has a label."""
    numbers: dict[Hashable, int] = {}
    found = [numbers.setdefault(window.label, len(numbers)) for window in windows]
    return [] if None in numbers else found


def _summed(members: csr_array, rows: Array) -> Array:
    if isinstance(rows, np.ndarray):
        layers, count, width = rows.shape
        sums = members @ rows.swapaxes(0, 1).reshape(count, layers * width)
        return sums.reshape(-1, layers, width).swapaxes(0, 1)
    return like(rows, members.toarray()) @ rows  # a GPU's scattered sums come in no fixed order
