"""How many windows make a sample: a number, `all`, or `auto`."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from effdim.corpus.cutting import first
from effdim.corpus.settings import SampleSettings
from effdim.corpus.window import Sample, Window

LEAST_AUTO_POOL = 16
# For each dimension. The count of a corpus came within 2% from these on, and was too low before.
TOKENS_PER_DIMENSION = 10
RECORDS_PER_DIMENSION = 3


@dataclass(frozen=True)
class Pooling:
    sample: SampleSettings
    width: int = 0  # of the site, for `auto`

    @property
    def rows_wanted(self) -> int:
        """In a sample, by `auto`."""
        is_of_tokens = self.sample.rows == "all"
        return self.width * (TOKENS_PER_DIMENSION if is_of_tokens else RECORDS_PER_DIMENSION)

    @property
    def least(self) -> int:
        """The windows of one sample. By `auto`, more if they are not full."""
        if self.sample.pool == "all":
            return 1 if self.sample.rows == "all" else 2
        if self.sample.pool != "auto":
            return int(self.sample.pool)
        length = self.sample.length or 0
        start, stop = self.sample.positions or (0, length)
        rows = min(stop, length) - start if self.sample.rows == "all" else 1
        return max(LEAST_AUTO_POOL, 2 * math.ceil(self.rows_wanted / rows / 2))

    @property
    def windows_expected(self) -> int:
        return sys.maxsize if self.sample.pool == "all" else self.sample.count * self.least

    def rows_in(self, window: Window) -> int:
        return int(window.counted.sum()) if self.sample.rows == "all" else 1

    def take(self, windows: Iterator[Window]) -> tuple[list[Sample], list[Window]]:
        """The whole samples, of which there may be none, and all the windows that were read."""
        taken = list(first(windows, self.windows_expected))
        pool = self.least
        if self.sample.pool == "all":
            pool = max(pool, len(taken))
        elif self.sample.pool == "auto":
            pool = self._grown(taken, windows)
        count = min(len(taken) // pool, self.sample.count)
        return [taken[at * pool : (at + 1) * pool] for at in range(count)], taken

    def _grown(self, taken: list[Window], windows: Iterator[Window]) -> int:
        """The first pool at which every sample has enough rows. It adds to `taken` as needed."""
        pool = self.least
        totals = [0]  # of the rows before each window
        while True:
            taken += first(windows, self.sample.count * pool - len(taken))
            for window in taken[len(totals) - 1 :]:
                totals.append(totals[-1] + self.rows_in(window))
            if (np.diff(totals[::pool]) >= self.rows_wanted).all():
                return pool
            pool += 2
