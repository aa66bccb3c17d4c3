"""`sample.draw=consecutive`: windows in the order of the source."""

from collections.abc import Iterable, Iterator

from effdim.corpus.cutting import MIN_TOKENS, Cutter, first
from effdim.corpus.text import Numbered
from effdim.corpus.window import Window
from effdim.messages import Warn


def running_windows(tokens: Iterator[int], cutter: Cutter, warn: Warn) -> Iterator[Window]:
    sample = cutter.sample
    between_samples = sample.stride - cutter.body * sample.pool if sample.stride else 0
    cutter.passed = _skip(tokens, sample.offset)
    made = 0
    while len(body := list(first(tokens, cutter.body))) == cutter.body:
        yield cutter.window(body)
        made += 1
        if between_samples and made % sample.pool == 0:
            _skip(tokens, between_samples)
    cutter.seen = len(body)
    short = cutter.window(body)
    if not made and sample.pool in (1, "all") and len(body) >= MIN_TOKENS and short.counted.any():
        warn(
            f"The text is shorter than a window: its {len(body)} tokens are measured whole. "
            "Counts from windows of different lengths cannot be compared."
        )
        yield short


def record_windows(records: Iterable[Numbered], cutter: Cutter) -> Iterator[Window]:
    for each in records:
        if cutter.passed < cutter.sample.offset:
            cutter.passed += sum(1 for _ in cutter.tokens(each.record, each.number))
        elif window := cutter.record_window(each):
            yield window


def _skip(tokens: Iterator[int], count: int) -> int:
    return sum(1 for _ in first(tokens, count))
