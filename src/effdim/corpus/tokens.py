"""Tokenising a text piece by piece, with the ids that tokenising it whole would give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, AnyStr

from effdim.errors import EffdimError

PIECE = 32_768  # characters
OVERLAP = 2_048
AGREEMENT = 16  # tokens
MAX_UNBROKEN = 1_000_000  # characters


def pieces_of(chunks: Iterable[AnyStr], size: int = PIECE) -> Iterator[AnyStr]:
    """The same text in pieces of one size, however it was stored."""
    rest: Any = None
    for chunk in chunks:
        rest = rest + chunk if rest else chunk
        whole = len(rest) - len(rest) % size
        yield from (rest[start : start + size] for start in range(0, whole, size))
        rest = rest[whole:]
    if rest:
        yield rest


def token_stream(pieces: Iterable[str], encode: Callable[[str], list[int]]) -> Iterator[int]:
    """Token ids, reading only a little ahead of those that are taken.

    A cut disturbs the tokens near it, and no character is a safe place to cut for every
    tokenizer and script. So neighbouring stretches overlap, and are joined where both agree.
    """
    text = ""
    ids: list[int] = []  # of `text`
    given = 0  # how many of `ids` have gone out
    fresh = ""
    for piece in pieces:
        fresh += piece
        if len(fresh) < len(text) - 2 * OVERLAP:
            continue  # after a failed join the text doubles, which keeps the work linear
        if len(text) > OVERLAP:
            overlap = text[-OVERLAP:]
            shared = encode(overlap)
            after = encode(overlap + fresh)
            seam = _seam(ids[given:], shared, after)
            if seam is not None:
                yield from ids[given : len(ids) - len(shared) + seam]
                text = overlap + fresh
                ids = after
                given = seam
                fresh = ""
                continue
        if len(text) > MAX_UNBROKEN:
            raise EffdimError(
                f"The text has over {MAX_UNBROKEN:,} characters in a row with no stable token "
                "boundary, such as one endless word. Remove that stretch."
            )
        text += fresh
        fresh = ""
        ids = encode(text)
    yield from (encode(text + fresh) if fresh else ids)[given:]


def _seam(before: list[int], shared: list[int], after: list[int]) -> int | None:
    """A place in the overlap's own tokens that neither its start nor its end has disturbed."""
    first = len(shared) - common_start(before[::-1], shared[::-1])
    last = common_start(shared, after)
    return (first + last) // 2 if last - first >= AGREEMENT else None


def common_start(one: Sequence[object], other: Sequence[object]) -> int:
    differ = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differ, min(len(one), len(other)))
