"""From a source to samples of windows, with what the user should know about them."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from effdim.corpus.consecutive import record_windows, running_windows
from effdim.corpus.cutting import Cutter, first
from effdim.corpus.diagnosis import template_notes, too_little, warn_of_content, warn_of_shortfall
from effdim.corpus.drawing import Lottery, drawn_from_text, drawn_from_tokens, drawn_records
from effdim.corpus.records import Chat, Source, TokenIds
from effdim.corpus.settings import DatasetSettings, SampleSettings, dataset_name
from effdim.corpus.text import Numbered, filled, from_start, running_text
from effdim.corpus.window import Sample, Vocabulary, Window
from effdim.errors import EffdimError
from effdim.messages import Progress, Warn, no_progress


@dataclass(frozen=True)
class Corpus:
    samples: list[Sample]
    text_sha256: str  # of as much text as was tokenised
    records_sha256: str | None  # of the windows' records, if each window is one
    skipped_records: int
    is_chat: bool
    notes: list[str]
    chat_date: str | None = None  # that a chat template printed as today's


def cut_samples(
    source: Source,
    vocabulary: Vocabulary,
    dataset: DatasetSettings,
    sample: SampleSettings,
    warn: Warn,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Corpus:
    lottery = Lottery(seed, sample.count * sample.pool, progress)
    with closing(_Records(source, dataset)) as records:
        if records.kind is Chat:
            dataset = replace(dataset, pack=False)
        _check_kind(records.kind, dataset, sample)
        cutter = Cutter(vocabulary, dataset, sample)
        windows = _windows(records, cutter, lottery, warn)
        taken = list(first(windows, lottery.needed))
        if len(taken) < sample.pool:
            raise too_little(cutter, len(taken))
        count = len(taken) // sample.pool
        samples = [taken[at * sample.pool : (at + 1) * sample.pool] for at in range(count)]

        warn_of_shortfall(cutter, count, warn)
        warn_of_content(samples, vocabulary, warn)
        hashes = b"".join(cutter.record_hashes[: count * sample.pool])
        return Corpus(
            samples=samples,
            text_sha256=cutter.digest.hexdigest(),
            records_sha256=hashlib.sha256(hashes).hexdigest() if hashes else None,
            skipped_records=cutter.too_short + cutter.unanswered,
            is_chat=records.kind is Chat,
            chat_date=cutter.chat_date,
            notes=template_notes(cutter) + _only_the_top(windows, records, sample),  # it reads on
        )


class _Records:
    """A source's records that are not blank. Each iteration starts at the top."""

    def __init__(self, source: Source, dataset: DatasetSettings) -> None:
        self._source, self._newlines, self._readings = source, dataset.newlines, ExitStack()
        self.read = 0
        reading = self._open()
        head = list(first(reading, 1))
        self.kind = type(head[0][1]) if head else None
        self._begun: list[Iterator[Numbered]] = [chain(head, reading)]

    def __iter__(self) -> Iterator[Numbered]:
        for record in self._begun.pop() if self._begun else self._open():
            self.read += 1
            yield record

    def close(self) -> None:
        self._readings.close()

    def _open(self) -> Iterator[Numbered]:
        return filled(self._readings.enter_context(closing(self._source())), self._newlines)


def _windows(records: _Records, cutter: Cutter, lottery: Lottery, warn: Warn) -> Iterator[Window]:
    dataset, at_random = cutter.dataset, cutter.sample.draw == "random"
    if not dataset.pack and at_random:
        return drawn_records(lambda: from_start(iter(records), dataset), cutter, lottery)
    if not dataset.pack:
        return record_windows(from_start(iter(records), dataset), cutter)
    contents: Iterator[Any] = (record for _, record in records)
    if records.kind is TokenIds:
        tokens = cutter.stream(contents)
        if at_random:
            return drawn_from_tokens(tokens, cutter, lottery)
        return running_windows(tokens, cutter, warn)
    text = running_text(contents, dataset)
    if at_random:
        return drawn_from_text(text, cutter, lottery)
    return running_windows(cutter.tokens(text), cutter, warn)


def _check_kind(kind: type | None, dataset: DatasetSettings, sample: SampleSettings) -> None:
    name = dataset_name(dataset.source)
    if kind not in (Chat, None) and sample.tokens != "all":
        raise EffdimError(
            f"sample.tokens={sample.tokens} needs conversations, and {name} has none. "
            "Drop it, or name a column of messages with dataset.field=."
        )
    if kind in (Chat, TokenIds) and dataset.start_at:
        raise EffdimError(
            f"{name} is not text, so it cannot be searched. Use dataset.start_at=null."
        )
    if kind is Chat and sample.stride:
        raise EffdimError("Each conversation is one window. Drop sample.stride.")


def _only_the_top(
    windows: Iterator[Window], records: _Records, sample: SampleSettings
) -> list[str]:
    if sample.draw == "random" or sample.stride:
        return []
    with suppress(EffdimError):  # what lies beyond the samples need not be sound
        if next(windows, None) and records.read > 1:
            return [
                "The samples come from the top of the source alone. If its records are sorted or "
                "grouped, that biases the count: use sample.draw=random."
            ]
    return []
