"""From a source's records to what is tokenised: blanks, labels, line ends, packing, the start."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from io import IncrementalNewlineDecoder
from itertools import chain, islice
from typing import Any, NamedTuple

from effdim.corpus.records import (
    Chat,
    Content,
    Item,
    Labelled,
    Source,
    Text,
    TokenIds,
    is_in_chunks,
    label_of,
    unlabelled,
)
from effdim.corpus.settings import DatasetSettings, dataset_name
from effdim.corpus.tokens import MAX_UNBROKEN
from effdim.errors import EffdimError, did_you_mean
from effdim.messages.wording import excerpts, natural_order

LISTED_LABELS = 100
_REMEMBERED_LABELS = 10_000  # a column of ids has as many as there are records
SEPARATOR = "\n\n"


class Numbered(NamedTuple):
    number: int  # its place in the source
    record: Content
    label: str | None = None
    lacks_label: bool = False  # in a source that has labels


def filled(entries: Iterable[Item], newlines: str) -> Iterator[Numbered]:
    """The records that are not blank, tidied. They must be of one kind."""
    kinds = set()
    for number, entry in enumerate(entries):
        record = unlabelled(entry)
        kind = type(record)
        if isinstance(record, list):  # a cell or a line, of which there may be millions
            cell = "".join(record).removeprefix("\ufeff")
            if not cell or cell.isspace():
                continue
            record = [cell.replace("\r\n", "\n").replace("\r", "\n") if newlines == "lf" else cell]
        elif is_in_chunks(record):
            text = _unless_blank(_tidied(record, newlines))
            if not text:
                continue
            record = text
            kind = list
        kinds.add(kind)
        if len(kinds) > 1:
            raise EffdimError(
                f"Record {number + 1} is of another kind than those before it. "
                "Keep texts, token ids and conversations in separate sources."
            )
        if isinstance(entry, Labelled):
            yield Numbered(number, record, entry.label, lacks_label=entry.label is None)
        else:
            yield Numbered(number, record)


def running_text(texts: Iterable[Text], dataset: DatasetSettings) -> Text:
    """All the texts as one, from `dataset.start_at` on."""
    whole = Numbered(0, _packed(texts))
    return next(from_start(iter([whole]), dataset)).record  # type: ignore[return-value]


def from_start(records: Iterator[Numbered], dataset: DatasetSettings) -> Iterator[Numbered]:
    if not dataset.start_at:
        yield from records
        return
    start = "".join(_tidied([dataset.start_at], dataset.newlines))
    for each in records:
        if isinstance(each.record, TokenIds | Chat):
            break
        rest = _from(start, iter(each.record))
        if rest:
            yield each._replace(record=rest)
            yield from records
            return
    raise EffdimError(
        f"The text does not hold dataset.start_at={dataset.start_at!r}.\n"
        "Check its spaces and quotes, or begin at the top with dataset.start_at=null."
    )


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 8, 0) : error.end]
        raise EffdimError(
            f"The text holds half of a surrogate pair, at {near!a}. Mend or remove it."
        ) from None


def _unless_blank(chunks: Iterator[str]) -> Text | None:
    head = ""
    for chunk in chunks:
        if chunk and not chunk.isspace():
            return chain([head, chunk], chunks)
        if len(head) > MAX_UNBROKEN and chunk:
            raise EffdimError(f"The text opens with over {MAX_UNBROKEN:,} blanks. Remove them.")
        head += chunk
    return None


def _tidied(chunks: Iterable[str], newlines: str) -> Iterator[str]:
    decoder = IncrementalNewlineDecoder(None, translate=newlines == "lf")
    for number, chunk in enumerate(chunks):
        yield decoder.decode(chunk if number else chunk.removeprefix("\ufeff"))
    yield decoder.decode("", final=True)


def _packed(texts: Iterable[Text]) -> Iterator[str]:
    for number, text in enumerate(texts):
        if number:
            yield SEPARATOR
        yield from text


def _from(start: str, chunks: Iterator[str]) -> Text | None:
    recent = ""
    for chunk in chunks:
        recent = recent[-len(start) :] + chunk
        at = recent.find(start)
        if at >= 0:
            return chain([recent[at:]], chunks)
    return None


class Selection:
    """The records that may become windows. Each iteration starts at the top."""

    def __init__(self, source: Source, dataset: DatasetSettings) -> None:
        self._source = source
        self._dataset = dataset
        self._readings = ExitStack()
        self._wanted = {label for each in dataset.wanted for label in _spellings(each)}
        self.unlabelled = 0  # that the latest iteration left out
        reading = self._open()
        head = list(islice(reading, 1))
        self.kind = type(head[0].record) if head else None
        self._begun: list[Iterator[Numbered]] = [chain(head, reading)]

    def records(self, need_labels: bool) -> Iterator[Numbered]:
        self.unlabelled = 0
        for each in self._begun.pop() if self._begun else self._open():
            if self._wanted and each.label not in self._wanted:
                continue
            if need_labels and each.lacks_label:
                self.unlabelled += 1
                continue
            yield each

    def contents(self) -> Iterator[Any]:
        """Yield the records alone, with or without a label."""
        yield from (each.record for each in self.records(need_labels=False))

    def check_wanted(self) -> None:
        """That some record has each label of `dataset.only`. It reads only as far as that takes."""
        unseen = self._dataset.wanted
        if not unseen or self.kind is None:
            return
        present: set[str] = set()
        for each in self._open():
            if each.label is None or each.label in present:
                continue
            unseen = [wanted for wanted in unseen if each.label not in _spellings(wanted)]
            if not unseen:
                return
            if len(present) < _REMEMBERED_LABELS:
                present.add(each.label)
        in_order = sorted(present, key=lambda label: (natural_order(label), label))
        raise _absent(unseen[0], in_order, self._dataset)

    def close(self) -> None:
        self._readings.close()

    def _open(self) -> Iterator[Numbered]:
        entries = self._readings.enter_context(closing(self._source()))
        return filled(entries, self._dataset.newlines)


def _spellings(wanted: Any) -> set[str]:
    """The command line reads True, TRUE and true as one value."""
    label = str(label_of(wanted))
    return {label, label.title(), label.upper()} if isinstance(wanted, bool) else {label}


def _absent(wanted: Any, present: list[str], dataset: DatasetSettings) -> EffdimError:
    label = str(label_of(wanted))
    hint = did_you_mean(label, present)
    if not isinstance(wanted, str):
        hint += " Quotes keep a number's spelling, as in 'dataset.only=\"1.50\"'."
    listed = excerpts(present, LISTED_LABELS) or "none"
    return EffdimError(
        f"No record of {dataset_name(dataset.source)} has the label {label!r} (dataset.only)."
        f"{hint}\nIts labels: {listed}."
    )


def mistake_in(dataset: DatasetSettings) -> str | None:
    """What the first record of a local source shows. One that cannot be had is no mistake."""
    if not os.path.exists(os.path.expanduser(dataset.source)) and "*" not in dataset.source:
        return None
    from effdim.corpus.reading.sources import read_records

    try:
        with closing(read_records(dataset, None, lambda message: None)) as records:
            next(filled(records, dataset.newlines), None)
    except EffdimError as error:
        return str(error)
    return None
