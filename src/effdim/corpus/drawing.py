"""`sample.draw=random`: windows from the whole source, as a rule in one reading of it.

Every candidate gets a random key, and candidates are taken in the order of their keys. So the
draw is uniform and has no overlap, a longer draw begins with a shorter one, and only the
candidates with the lowest keys so far need to be kept.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from effdim.corpus.cutting import Cutter, first
from effdim.corpus.records import Text
from effdim.corpus.selection import Numbered, utf8
from effdim.corpus.tokens import pieces_of
from effdim.corpus.window import Window
from effdim.messages import Progress

SMALL_TEXT = 2**20  # bytes that take about a second to tokenise
SLOTS = 8  # a block gives half of the windows that it could hold at one byte a token
BLOCKS_PER_WINDOW = 12  # English fills under a quarter of the slots
EDGE = 8  # tokens at each end of a block, which the cut may have disturbed
_KEYS_AT_ONCE = 1024

Drawn: TypeAlias = tuple[int, np.ndarray, Any]  # an item, after its number and its keys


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
    ) -> tuple[list[Drawn], bool]:
        """The items with the lowest keys, in order, and whether they are all."""
        rng = np.random.default_rng(self.seed)
        number = -1
        heap: list[tuple[float, int, np.ndarray, Any]] = []
        for number, item in enumerate(items):
            at = number % _KEYS_AT_ONCE
            if at == 0:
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
    drawn, _ = draw.lowest(cutter.bodies(tokens), draw.needed)
    return (cutter.window(body) for _, _, body in drawn)


def drawn_from_text(read: Callable[[], Text], cutter: Cutter, draw: RandomDraw) -> Iterator[Window]:
    """Blocks of bytes are drawn, so that only they need be tokenised."""
    slots = SLOTS
    while True:
        size = 2 * slots * (cutter.body + EDGE)
        capacity = BLOCKS_PER_WINDOW * draw.needed + SMALL_TEXT // size + 1
        drawn, is_all = draw.lowest(pieces_of(map(utf8, read()), size), capacity, slots)
        chosen = []
        if not is_all or len(drawn) * size > SMALL_TEXT:
            chosen = list(first(_bodies(drawn, size, cutter, draw.seed), draw.needed))
        if len(chosen) == draw.needed:
            return (cutter.window(body.tolist()) for body in chosen)
        if is_all:
            # Tokenised whole, it loses nothing at the ends of blocks.
            whole = b"".join(block for _, _, block in sorted(drawn, key=itemgetter(0)))
            return drawn_from_tokens(cutter.tokens([whole.decode()]), cutter, draw)
        slots *= 4  # the blocks hold few tokens, so read again


def _bodies(drawn: list[Drawn], size: int, cutter: Cutter, seed: int) -> Iterator[np.ndarray]:
    """Yield them in the order of their keys, until a block is too small to give its share.

    A block gives windows in proportion to its tokens, which makes the draw uniform over tokens
    although blocks are cut by bytes.
    """
    blocks = {number: block for number, _, block in drawn}

    @cache
    def bodies_of(number: int) -> np.ndarray | None:
        tokens = np.fromiter(cutter.tokens([blocks[number].decode("utf-8", "ignore")]), np.int32)
        rng = np.random.default_rng([seed, number])
        # Rounding down would favour some blocks. Half, rounded at random, favours none.
        share = int(len(tokens) / cutter.body / 2 + rng.random())
        inner = tokens[EDGE:-EDGE]
        whole, spare = divmod(len(inner), cutter.body)
        if not whole and len(blocks[number]) == size:
            return None
        start = rng.integers(spare + 1)
        bodies = inner[start : start + whole * cutter.body].reshape(whole, cutter.body)
        return rng.permutation(bodies)[:share]

    keyed = [(key, number, at) for number, keys, _ in drawn for at, key in enumerate(keys)]
    for _, number, at in sorted(keyed):
        bodies = bodies_of(number)
        if bodies is None:
            return
        yield from bodies[at : at + 1]
