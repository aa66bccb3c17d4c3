"""Making windows: of one record each, or of a running stream of tokens."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from effdim.corpus.chats import check_turns
from effdim.corpus.records import Chat, Content, TokenIds
from effdim.corpus.selection import Numbered, utf8
from effdim.corpus.settings import DatasetSettings, SampleSettings
from effdim.corpus.tokens import pieces_of, token_stream
from effdim.corpus.window import Vocabulary, Window
from effdim.errors import EffdimError
from effdim.messages import Warn

MIN_TOKENS = 3  # in a window of running text
PADDED = 4  # so many equal tokens at one end of a record
HASHED_CHARACTERS = 65_536  # of a record; as many for every model, so that runs can be paired
_CHARACTERS_PER_TOKEN = 64  # more than any text has on average


def first(items: Iterable[Any], count: int) -> Iterator[Any]:
    return islice(items, min(count, sys.maxsize))


def text_tokens_per_window(
    vocabulary: Vocabulary, dataset: DatasetSettings, sample: SampleSettings
) -> int:
    assert sample.length is not None
    body = sample.length - len(vocabulary.prefix) - len(vocabulary.suffix)
    least = MIN_TOKENS if dataset.pack else dataset.min_tokens
    if body < least:
        other = "" if dataset.pack else f", or lower dataset.min_tokens={least}"
        raise EffdimError(
            f"sample.length={sample.length} leaves room for {body} tokens of text. "
            f"Raise it to {sample.length - body + least} or more{other}."
        )
    if dataset.prefix and len(vocabulary.encode(dataset.prefix)) + least > body:
        raise EffdimError(
            f"dataset.prefix leaves no room for the text in a window of {sample.length} tokens. "
            "Shorten it, or raise sample.length."
        )
    if sample.positions and sample.positions[0] >= sample.length:
        raise EffdimError(
            f"sample.positions starts at {sample.positions[0]}, and a window's last position is "
            f"{sample.length - 1}. Lower it, or raise sample.length."
        )
    if sample.stride is not None and sample.stride < body * sample.pool:
        raise EffdimError(
            f"sample.stride={sample.stride} makes samples overlap, so they are not independent. "
            f"Use {body * sample.pool} or more."
        )
    return body


class Cutter:
    """Tokenises, and keeps count of what went by on the way."""

    def __init__(
        self, vocabulary: Vocabulary, dataset: DatasetSettings, sample: SampleSettings
    ) -> None:
        self.vocabulary = vocabulary
        self.dataset = dataset
        self.sample = sample
        self.body = text_tokens_per_window(vocabulary, dataset, sample)
        self.digest = hashlib.sha256()  # of all that was tokenised
        self.record_hashes: list[bytes] = []  # of the records that became windows
        self.were_cut: list[bool] = []  # the same records
        self.passed = 0  # tokens, for sample.offset
        self.seen = 0  # tokens after those
        self.rest: list[int] = []  # after the last full window
        self.too_short = 0  # records
        self.uncounted = 0  # records with no token that counts
        self.chat_date: str | None = None
        self.left_out: set[str] = set()  # by the chat template

    def tokens(self, record: Content, number: int = 0) -> Iterator[int]:
        if isinstance(record, Chat):
            return iter(self._conversation(record, number).ids[: self.sample.length].tolist())
        if isinstance(record, TokenIds):
            if not all(0 <= each < 2**31 for each in record.ids):
                worst = max(record.ids, key=lambda each: (each < 0, each))
                raise EffdimError(f"{worst} is no token id. Name the column of ids, not of labels.")
            self.digest.update(str(record.ids).encode())
            return iter(self.vocabulary.unframed(self._unpadded(record)))
        return token_stream(map(self._hashed, pieces_of(record)), self.vocabulary.encode)

    def stream(self, records: Iterable[Content]) -> Iterator[int]:
        return chain.from_iterable(map(self.tokens, records))

    def bodies(self, tokens: Iterator[int]) -> Iterator[list[int]]:
        """Yield the tokens of each full window, and keep what is left over."""
        while len(body := list(first(tokens, self.body))) == self.body:
            yield body
        self.rest = body
        self.seen += len(body)

    def window(self, body: list[int]) -> Window:
        return self._within_positions(self.vocabulary.window(body))

    def opening(self, numbered: Numbered) -> Numbered:
        """As much of a record as a window could need, in memory."""
        if isinstance(numbered.record, TokenIds | Chat):
            return numbered
        enough = max(HASHED_CHARACTERS, _CHARACTERS_PER_TOKEN * self.body)
        text = ""
        for chunk in numbered.record:
            text += chunk[:enough]
            if len(text) >= enough:
                break
        return numbered._replace(record=[text[:enough]])

    def record_window(self, numbered: Numbered) -> Window | None:
        """None if the record has to be skipped."""
        record = self.opening(numbered).record
        if isinstance(record, Chat):
            content = json.dumps(record.turns, sort_keys=True, default=str)
            window, length, is_cut = self._chat_window(record, numbered.number)
        else:
            content = str(record.ids) if isinstance(record, TokenIds) else "".join(record)
            window, length, is_cut = self._text_window(record, content)
        self.seen += length
        if length < self.dataset.min_tokens:
            self.too_short += 1
            return None
        if not window.counted.any():
            self.uncounted += 1
            return None
        self.record_hashes.append(hashlib.sha256(utf8(content[:HASHED_CHARACTERS])).digest())
        self.were_cut.append(is_cut)
        return replace(window, record=numbered.number, label=numbered.label)

    def _unpadded(self, record: TokenIds) -> list[int]:
        ids = [each for each in record.ids if each != self.vocabulary.padding]
        for end in () if record.has_mask else (ids[:PADDED], ids[-PADDED:]):
            is_repeated = len(end) == PADDED and len(set(end)) == 1
            if is_repeated and (end[0] == 0 or end[0] in self.vocabulary.special):
                raise EffdimError(
                    f"A record's token ids seem to be padded with {end[0]}, which is also a token "
                    "of text.\nGive a column attention_mask beside them, or cut the padding off."
                )
        return ids

    def _text_window(self, record: Content, content: str) -> tuple[Window, int, bool]:
        """The window, the record's own tokens in it, and whether more follow."""
        prefix = self.dataset.prefix
        tokens = list(first(self.tokens([prefix + content] if prefix else record), self.body + 1))
        body = tokens[: self.body]
        length = len(body)
        if prefix:  # which must not decide whether a record is long enough
            enough = _CHARACTERS_PER_TOKEN * self.dataset.min_tokens
            length = len(self.vocabulary.encode(content.lstrip()[:enough]))
        return self.window(body), length, len(tokens) > self.body

    def _chat_window(self, chat: Chat, number: int) -> tuple[Window, int, bool]:
        whole = self._conversation(chat, number)
        head = slice(self.sample.length)
        window = Window(whole.ids[head].copy(), whole.special[head], whole.counted[head])
        return self._within_positions(window), len(window), len(whole) > len(window)

    def _within_positions(self, window: Window) -> Window:
        if self.sample.positions is None:
            return window
        start, stop = self.sample.positions
        counted = np.zeros_like(window.counted)
        counted[start:stop] = window.counted[start:stop]
        return replace(window, counted=counted)

    def _conversation(self, chat: Chat, number: int) -> Window:
        """All of it, however long."""
        assert self.vocabulary.templated is not None
        said = [chat.turns, chat.options] if chat.options else chat.turns
        self.digest.update(utf8(json.dumps(said, ensure_ascii=False, default=str)))
        try:
            check_turns(chat.turns)
            templated = self.vocabulary.templated(chat)
        except EffdimError as error:
            raise EffdimError(f"Record {number + 1}: {error}") from None
        self.chat_date = self.chat_date or templated.date
        self.left_out |= templated.left_out
        turns = templated.turns
        counted = np.ones(len(turns), bool)
        if self.sample.tokens == "assistant":
            answers = [at for at, turn in enumerate(chat.turns) if turn["role"] == "assistant"]
            counted = np.isin(turns, answers)
        return Window(np.array(templated.ids, "<i8"), np.less(turns, 0), counted)

    def _hashed(self, piece: str) -> str:
        self.digest.update(utf8(piece))
        return piece


def running_windows(tokens: Iterator[int], cutter: Cutter, warn: Warn) -> Iterator[Window]:
    sample = cutter.sample
    between_samples = sample.stride - cutter.body * sample.pool if sample.stride else 0
    cutter.passed = _skip(tokens, sample.offset)
    made = 0
    for made, body in enumerate(cutter.bodies(tokens), 1):
        yield cutter.window(body)
        if between_samples and made % sample.pool == 0:
            _skip(tokens, between_samples)
    body = cutter.rest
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
            continue
        window = cutter.record_window(each)
        if window:
            yield window


def _skip(tokens: Iterator[int], count: int) -> int:
    return sum(1 for _ in first(tokens, count))
