"""How much of a source `sample.draw=auto` reads."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

from effdim.corpus.records import Item, bytes_in, is_in_chunks, unlabelled

LOCAL_BYTES = 10**9
STREAMED_BYTES = 10**8
NOT_ALL = (
    "Not all of the source was read: sample.draw=auto takes only 1 GB of files, from the top of "
    "each, or 100 MB of a stream. To draw from all of it, use sample.draw=random."
)


class Budget:
    """The bytes of text that may still be read.

    Each file adds its share. What one overspends, the next ones lack, so of many small files
    some are read whole, at even steps through the list.
    """

    def __init__(self) -> None:
        self.left = 0.0
        self.was_all = True

    def spent_on(
        self, parts: Iterable[tuple[Iterable[Item], float | None]]
    ) -> Generator[Item, None, None]:
        """Yield the top of each part, which comes with its share of the source, or is a stream."""
        for entries, share in parts:
            self.left += STREAMED_BYTES if share is None else share * LOCAL_BYTES
            yield from self._within(entries)

    def _within(self, entries: Iterable[Any]) -> Iterator[Any]:
        """Yield the first of some records, or of a file's chunks."""
        for entry in entries:
            if self.left <= 0:
                self.was_all = False
                return
            record = [entry] if isinstance(entry, str) else unlabelled(entry)
            if is_in_chunks(record):
                yield self._within(record)
            else:
                self.left -= bytes_in(record)
                yield entry
