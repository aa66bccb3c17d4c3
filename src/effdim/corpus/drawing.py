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
    def bodies() -> Iterator[list[int]]:
        body = list(first(tokens, cutter.body))
        while len(body) == cutter.body:
            yield body
            body = list(first(tokens, cutter.body))
        cutter.seen += len(body)

    drawn, _ = draw.lowest(bodies(), draw.needed)
    return (cutter.window(body) for _, _, body in drawn)


def drawn_from_text(read: Callable[[], Text], cutter: Cutter, draw: RandomDraw) -> Iterator[Window]:
    """Blocks of bytes are drawn, so that only they need be tokenised."""
    size = 2 * SLOTS * (cutter.body + EDGE)
    capacity = BLOCKS_PER_WINDOW * draw.needed + SMALL_TEXT // size + 1

    def read_blocks() -> Iterator[bytes]:
        return _blocks(read(), size)

    while True:
        drawn, is_all = draw.lowest(read_blocks(), capacity, SLOTS)
        chosen = []
        if not is_all or len(drawn) * size > SMALL_TEXT:
            slots = _filled_slots(drawn, size, cutter, draw.seed)
            chosen = list(first(_bodies(slots, read_blocks, cutter, draw.needed), draw.needed))
        if len(chosen) == draw.needed:
            return (cutter.window(body.tolist()) for body in chosen)
        if is_all:
            # Tokenised whole, it loses nothing at the ends of blocks.
            whole = b"".join(block for _, _, block in sorted(drawn, key=itemgetter(0)))
            return drawn_from_tokens(cutter.tokens([whole.decode()]), cutter, draw)
        capacity *= 8  # the blocks hold few tokens, so read again


@dataclass(frozen=True)
class _Slot:
    """A window's place in a block. It has no `body` yet if it runs on into the next blocks."""

    block: int
    body: np.ndarray | None = None
    start: int = 0  # among the block's tokens, if it runs on


def _filled_slots(drawn: list[Drawn], size: int, cutter: Cutter, seed: int) -> Iterator[_Slot]:
    """In the order of their keys. A block fills slots in proportion to its tokens, which makes
    the draw uniform over tokens although blocks are cut by bytes."""
    blocks = {number: block for number, _, block in drawn}

    @cache
    def slots_of(number: int) -> list[_Slot]:
        tokens = _tokens(blocks[number], cutter)
        rng = np.random.default_rng([seed, number])
        # Rounding down would favour some blocks. Half, rounded at random, favours none.
        share = int(len(tokens) / cutter.body / 2 + rng.random())
        inner = tokens[EDGE:-EDGE]
        whole, spare = divmod(len(inner), cutter.body)
        if share and not whole and len(blocks[number]) == size:
            return [_Slot(number, start=EDGE + int(rng.integers(len(tokens))))]
        start = rng.integers(spare + 1)
        bodies = inner[start : start + whole * cutter.body].reshape(whole, cutter.body)
        return [_Slot(number, body) for body in rng.permutation(bodies)[:share]]

    keyed = [(key, number, at) for number, keys, _ in drawn for at, key in enumerate(keys)]
    for _, number, at in sorted(keyed):
        yield from slots_of(number)[at : at + 1]


def _bodies(
    slots: Iterator[_Slot], read_blocks: Callable[[], Iterator[bytes]], cutter: Cutter, batch: int
) -> Iterator[np.ndarray]:
    """Without overlap: a window that spans several blocks has them to itself."""
    used: set[int] = set()
    spanned: set[int] = set()
    while some := list(first(slots, batch)):
        starts = {slot.block: slot.start for slot in some if slot.body is None}
        spanning = _spanning_bodies(starts, read_blocks(), cutter) if starts else {}
        for slot in some:
            if slot.body is not None and slot.block not in spanned:
                used.add(slot.block)
                yield slot.body
            elif slot.block in spanning:
                body, span = spanning[slot.block]
                if used.isdisjoint(span):
                    used.update(span)
                    spanned.update(span)
                    yield body


def _spanning_bodies(
    starts: dict[int, int], blocks: Iterator[bytes], cutter: Cutter
) -> dict[int, tuple[np.ndarray, range]]:
    """By first block: the body from its start, and the blocks that hold it, if the text has it."""
    found = {}
    begun: dict[int, list[bytes]] = {}
    counts: dict[int, int] = {}  # of their tokens, each block taken alone
    for number, block in enumerate(blocks):
        if number in starts:
            begun[number] = []
            counts[number] = 0
        added = len(_tokens(block, cutter)) if begun else 0
        for opening in list(begun):
            begun[opening].append(block)
            counts[opening] += added
            end = starts[opening] + cutter.body
            if counts[opening] < end + EDGE:
                continue
            tokens = _tokens(b"".join(begun[opening]), cutter)
            if len(tokens) >= end + EDGE:
                found[opening] = tokens[starts[opening] : end], range(opening, number + 1)
                del begun[opening]
        if len(found) == len(starts):
            break
    return found


def _tokens(block: bytes, cutter: Cutter) -> np.ndarray:
    return np.fromiter(cutter.tokens([block.decode("utf-8", "ignore")]), np.int32)


def _blocks(text: Text, size: int) -> Iterator[bytes]:
    rest = bytearray()
    for chunk in text:
        rest += utf8(chunk)
        while len(rest) >= size:
            yield bytes(rest[:size])
            del rest[:size]
    if rest:
        yield bytes(rest)
