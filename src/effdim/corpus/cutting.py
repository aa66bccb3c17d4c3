"""Making windows: of one record each, or of a running stream of tokens."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from effdim.corpus.chats import check_turns
from effdim.corpus.records import Chat, Record, TokenIds
from effdim.corpus.settings import DatasetSettings, SampleSettings
from effdim.corpus.text import utf8
from effdim.corpus.tokens import pieces_of, token_stream
from effdim.corpus.window import Vocabulary, Window
from effdim.errors import EffdimError

MIN_TOKENS = 3  # in a window of running text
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
        raise EffdimError(
            f"sample.length={sample.length} leaves room for {body} tokens of text. "
            f"Raise it to {sample.length - body + least} or more."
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
        self.vocabulary, self.dataset, self.sample = vocabulary, dataset, sample
        self.body = text_tokens_per_window(vocabulary, dataset, sample)
        self.digest = hashlib.sha256()  # of all that was tokenised
        self.record_hashes: list[bytes] = []  # of the records that became windows
        self.passed = 0  # tokens, for sample.offset
        self.seen = 0  # tokens after those
        self.too_short = self.unanswered = 0  # records
        self.chat_date: str | None = None
        self.left_out: set[str] = set()  # by the chat template

    def tokens(self, record: Record, number: int = 0) -> Iterator[int]:
        if isinstance(record, Chat):
            return iter(self._conversation(record, number).ids.tolist())
        if isinstance(record, TokenIds):
            if not all(0 <= each < 2**31 for each in record.ids):
                worst = max(record.ids, key=lambda each: (each < 0, each))
                raise EffdimError(f"{worst} is no token id. Name the column of ids, not of labels.")
            self.digest.update(str(record.ids).encode())
            return iter(self.vocabulary.unframed(record.ids))
        return token_stream(map(self._hashed, pieces_of(record)), self.vocabulary.encode)

    def stream(self, records: Iterable[Record]) -> Iterator[int]:
        return chain.from_iterable(map(self.tokens, records))

    def opening(self, record: Record) -> Record:
        """As much of a record as a window could need, in memory."""
        if isinstance(record, TokenIds | Chat):
            return record
        text, enough = "", max(HASHED_CHARACTERS, _CHARACTERS_PER_TOKEN * self.body)
        for chunk in record:
            if len(text := text + chunk[:enough]) >= enough:
                break
        return [text[:enough]]

    def record_window(self, number: int, record: Record) -> Window | None:
        """None if the record has to be skipped."""
        record = self.opening(record)
        if isinstance(record, Chat):
            window = self._conversation(record, number)
            length, content = len(window), json.dumps(record.turns, sort_keys=True, default=str)
        else:
            body = list(first(self.tokens(record), self.body))
            window, length = self.vocabulary.window(body, number), len(body)
            content = str(record.ids) if isinstance(record, TokenIds) else "".join(record)
        self.seen += length
        if length < self.dataset.min_tokens:
            self.too_short += 1
        elif not window.counted.any():
            self.unanswered += 1
        else:
            self.record_hashes.append(hashlib.sha256(utf8(content[:HASHED_CHARACTERS])).digest())
            return window
        return None

    def _conversation(self, chat: Chat, number: int) -> Window:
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
        ids = templated.ids[: self.sample.length]
        turns = templated.turns[: self.sample.length]
        counted = np.ones(len(ids), bool)
        if self.sample.tokens == "assistant":
            answers = [at for at, turn in enumerate(chat.turns) if turn["role"] == "assistant"]
            counted = np.isin(turns, answers)
        return Window(np.array(ids, "<i8"), np.less(turns, 0), counted, number)

    def _hashed(self, piece: str) -> str:
        self.digest.update(utf8(piece))
        return piece
