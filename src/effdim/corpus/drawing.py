"""`sample.draw=random`: windows from the whole source, in one reading of it.

Every candidate gets a random key, and candidates are taken in the order of their keys. So the
draw is uniform and has no overlap, a longer draw begins with a shorter one, and only the
candidates with the lowest keys so far need to be kept.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from effdim.corpus.cutting import Cutter, first
from effdim.corpus.records import Text
from effdim.corpus.text import Numbered, utf8
from effdim.corpus.window import Window
from effdim.messages import Progress

SMALL_TEXT = 2**20  # bytes that take about a second to tokenise
SLOTS = 8  # a block gives half of the windows that it could hold at one byte a token
BLOCKS_PER_WINDOW = 12  # English fills under a quarter of the slots
EDGE = 8  # tokens at each end of a block, which the cut may have disturbed
_KEYS_AT_ONCE = 1024


@dataclass(frozen=True)
class RandomDraw:
    seed: int
    needed: int  # windows
    progress: Progress

    def lowest(
        self,
        items: Iterable[Any],
        capacity: int,
        slots: int = 1,
        keep: Callable[[Any], Any] = lambda item: item,
    ) -> tuple[list[tuple[int, np.ndarray, Any]], bool]:
        """The numbers, keys and items of the lowest, in order, and whether they are all."""
        rng, number = np.random.default_rng(self.seed), -1
        heap: list[tuple[float, int, np.ndarray, Any]] = []
        for number, item in enumerate(items):
            if (at := number % _KEYS_AT_ONCE) == 0:
                keys = rng.random((_KEYS_AT_ONCE, slots))
                lowest = keys.min(1).tolist()
                self.progress("pieces of the source", number, None)
            if len(heap) < capacity:
                heapq.heappush(heap, (-lowest[at], number, keys[at].copy(), keep(item)))
            elif lowest[at] < -heap[0][0]:
                heapq.heapreplace(heap, (-lowest[at], number, keys[at].copy(), keep(item)))
        self.progress("pieces of the source", number + 1, number + 1)
        return [entry[1:] for entry in sorted(heap, reverse=True)], number < capacity


def drawn_records(
    read: Callable[[], Iterator[Numbered]], cutter: Cutter, draw: RandomDraw
) -> Iterator[Window]:
    """The keys go by the records' order alone, so every model is offered the same ones."""
    capacity = 2 * draw.needed + 64
    offered = 0
    while True:
        drawn, is_all = draw.lowest(read(), capacity, keep=cutter.opening)
        for _, _, numbered in drawn[offered:]:
            window = cutter.record_window(numbered)
            if window:
                yield window
        if is_all:
            return
        offered = capacity
        capacity *= 8  # most were too short, so read again


def drawn_from_tokens(tokens: Iterator[int], cutter: Cutter, draw: RandomDraw) -> Iterator[Window]:
    def bodies() -> Iterator[list[int]]:
        while len(body := list(first(tokens, cutter.body))) == cutter.body:
            yield body
        cutter.seen += len(body)

    drawn, _ = draw.lowest(bodies(), draw.needed)
    return (cutter.window(body) for _, _, body in drawn)


def drawn_from_text(text: Text, cutter: Cutter, draw: RandomDraw) -> Iterator[Window]:
    """A slot is a place for a window in a block. One that the block does not fill is passed over,
    which makes the draw uniform over tokens although blocks are cut by bytes."""
    size = 2 * SLOTS * (cutter.body + EDGE)
    capacity = BLOCKS_PER_WINDOW * draw.needed + SMALL_TEXT // size + 1
    drawn, is_all = draw.lowest(_blocks(text, size), capacity, SLOTS)
    blocks = {number: block for number, _, block in drawn}

    @cache
    def bodies(number: int) -> np.ndarray:
        tokens = np.fromiter(cutter.tokens([blocks[number].decode("utf-8", "ignore")]), np.int32)
        rng = np.random.default_rng([draw.seed, number])
        # Rounding down would favour some blocks. Half, rounded at random, favours none.
        share, tokens = int(len(tokens) / cutter.body / 2 + rng.random()), tokens[EDGE:-EDGE]
        filled, spare = divmod(len(tokens), cutter.body)
        start = rng.integers(spare + 1)
        tiles = tokens[start : start + filled * cutter.body].reshape(filled, cutter.body)
        return rng.permutation(tiles)[:share]

    chosen = []
    if not is_all or len(blocks) * size > SMALL_TEXT:
        slots = sorted(
            (key, number, at) for number, keys, _ in drawn for at, key in enumerate(keys)
        )
        filled = (bodies(number)[at] for _, number, at in slots if at < len(bodies(number)))
        chosen = list(first(filled, draw.needed))
    if is_all and len(chosen) < draw.needed:
        # Tokenised whole, it loses nothing at the ends of blocks.
        whole = b"".join(blocks[number] for number in sorted(blocks)).decode()
        return drawn_from_tokens(cutter.tokens([whole]), cutter, draw)
    return (cutter.window(body.tolist()) for body in chosen)


def _blocks(text: Text, size: int) -> Iterator[bytes]:
    rest = bytearray()
    for chunk in text:
        rest += utf8(chunk)
        while len(rest) >= size:
            yield bytes(rest[:size])
            del rest[:size]
    if rest:
        yield bytes(rest)
