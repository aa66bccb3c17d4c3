"""Cutting texts into windows, and grouping the windows into samples."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from effdim.corpus.reading.sources import Record
from effdim.corpus.settings import DatasetSettings, SampleSettings, dataset_name
from effdim.corpus.text import texts_to_tokenise
from effdim.corpus.tokens import pieces_of, token_stream
from effdim.corpus.window import Sample, Vocabulary, Window
from effdim.errors import EffdimError
from effdim.messages import Warn
from effdim.wording import counted

MIN_RECORD_TOKENS = 8  # below this, a window's median norm can be a sink's
MIN_TOKENS = 3
UNKNOWN_SHARE = 0.02


@dataclass(frozen=True)
class Corpus:
    samples: list[Sample]
    text_sha256: str  # of as much text as was read
    skipped_records: int


def cut_samples(
    records: Iterable[Record],
    vocabulary: Vocabulary,
    dataset: DatasetSettings,
    sample: SampleSettings,
    warn: Warn,
) -> Corpus:
    reader = _Reader(vocabulary, dataset, sample, warn)
    texts = texts_to_tokenise(records, dataset)
    windows = reader.running_windows(texts) if dataset.pack else reader.record_windows(texts)
    taken = list(islice(windows, sample.count * sample.pool))
    if len(taken) < sample.pool:
        raise reader.too_little(len(taken))
    count = len(taken) // sample.pool
    samples = [taken[at * sample.pool : (at + 1) * sample.pool] for at in range(count)]

    if count < sample.count:
        warn(f"The text fills {counted(count, 'sample')}, not the {sample.count} asked for.")
    if reader.skipped:
        warn(f"Skipped {counted(reader.skipped, 'record')} of under {MIN_RECORD_TOKENS} tokens.")
    if not dataset.pack and sample.pool == 1:
        warn(
            "With dataset.pack=false and sample.pool=1 each sample is one record, so the counts "
            "follow the records' lengths. Raise sample.pool."
        )
    _warn_of_content(samples, vocabulary, warn)
    return Corpus(samples, reader.digest.hexdigest(), reader.skipped)


def text_tokens_per_window(
    vocabulary: Vocabulary, dataset: DatasetSettings, sample: SampleSettings
) -> int:
    assert sample.length is not None
    body = sample.length - len(vocabulary.prefix) - len(vocabulary.suffix)
    least = MIN_TOKENS if dataset.pack else MIN_RECORD_TOKENS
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


class _Reader:
    """Yields windows, and keeps count of what went by on the way."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        dataset: DatasetSettings,
        sample: SampleSettings,
        warn: Warn,
    ) -> None:
        self.vocabulary, self.dataset, self.sample, self.warn = vocabulary, dataset, sample, warn
        self.digest = hashlib.sha256()
        self.passed = self.skipped = self.seen = 0
        self.body = text_tokens_per_window(vocabulary, dataset, sample)

    def running_windows(self, texts: Iterator[Record]) -> Iterator[Window]:
        span = self.body * self.sample.pool
        stride = self.sample.stride or span
        tokens = self._tokens(next(texts))
        self.passed = sum(1 for _ in islice(tokens, self.sample.offset))
        made = 0
        while len(body := list(islice(tokens, self.body))) == self.body:
            yield self.vocabulary.window(body)
            made += 1
            if made % self.sample.pool == 0:
                next(islice(tokens, stride - span, stride - span), None)
        self.seen = len(body)
        if not made and self.sample.pool == 1 and len(body) >= MIN_TOKENS:
            self.warn(
                f"The text is shorter than a window: its {len(body)} tokens are measured whole. "
                "Counts from windows of different lengths cannot be compared."
            )
            yield self.vocabulary.window(body)

    def record_windows(self, texts: Iterator[Record]) -> Iterator[Window]:
        for text in texts:
            if self.passed < self.sample.offset:
                self.passed += sum(1 for _ in self._tokens(text))
                continue
            body = list(islice(self._tokens(text), self.body))
            self.seen += len(body)
            if len(body) < MIN_RECORD_TOKENS:
                self.skipped += 1
            else:
                yield self.vocabulary.window(body)

    def too_little(self, windows: int) -> EffdimError:
        name = dataset_name(self.dataset.source)
        if not (windows or self.seen or self.passed):
            return EffdimError(f"{name} is empty: it holds no text. Check dataset.source.")
        if not (windows or self.seen):
            return EffdimError(
                f"sample.offset={self.sample.offset} is past the end of {name}, which has "
                f"{counted(self.passed, 'token')}. Lower it."
            )
        if self.sample.pool > 1:
            return EffdimError(
                f"{name} fills {counted(windows, 'window')}, too few for "
                f"sample.pool={self.sample.pool}. Lower that, or use a longer text."
            )
        if self.skipped:
            return EffdimError(
                f"Every record of {name} has under {MIN_RECORD_TOKENS} tokens. "
                "Use dataset.pack=true, or another dataset.field."
            )
        return EffdimError(
            f"{name} gives only {counted(self.seen, 'token')} from sample.offset="
            f"{self.sample.offset} on. Use a longer text."
        )

    def _tokens(self, text: Record) -> Iterator[int]:
        return token_stream(map(self._hashed, pieces_of(text)), self.vocabulary.encode)

    def _hashed(self, piece: str) -> str:
        try:
            self.digest.update(piece.encode())
        except UnicodeEncodeError as error:
            near = piece[max(error.start - 20, 0) : error.end]
            raise EffdimError(
                f"The text holds half of a surrogate pair, at {near!a}. Mend or remove it."
            ) from None
        return piece


def _warn_of_content(samples: list[Sample], vocabulary: Vocabulary, warn: Warn) -> None:
    bodies = [window.body for sample in samples for window in sample]
    unknown = sum(int((body == vocabulary.unknown).sum()) for body in bodies)
    if (share := unknown / sum(map(len, bodies))) > UNKNOWN_SHARE:
        warn(f"{share:.0%} of the tokens are the unknown token: the model cannot read this text.")
    distinct = {b"".join(window.body.tobytes() for window in sample) for sample in samples}
    if len(distinct) < len(samples):
        warn(
            f"Only {len(distinct)} of the {len(samples)} samples differ, so intervals and "
            "p-values are too small. Remove the repeats from the text."
        )
