"""From records to what is tokenised: line ends, blank records, packing and the starting point."""

from collections.abc import Iterable, Iterator
from io import IncrementalNewlineDecoder
from itertools import chain
from typing import NamedTuple

from effdim.corpus.records import Chat, Entry, Labelled, Record, Text, TokenIds
from effdim.corpus.settings import DatasetSettings
from effdim.corpus.tokens import MAX_UNBROKEN
from effdim.errors import EffdimError

SEPARATOR = "\n\n"


class Numbered(NamedTuple):
    number: int  # its place in the source
    record: Record
    label: str | None = None
    lacks_label: bool = False  # in a source that has labels


def filled(entries: Iterable[Entry], newlines: str) -> Iterator[Numbered]:
    """The records that are not blank, tidied. They must be of one kind."""
    kinds = set()
    for number, entry in enumerate(entries):
        record = entry.record if isinstance(entry, Labelled) else entry
        if not isinstance(record, TokenIds | Chat):
            if not (text := _unless_blank(_tidied(record, newlines))):
                continue
            record = text
        kinds.add(type(record))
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
        near = text[max(error.start - 20, 0) : error.end]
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
        if (at := recent.find(start)) >= 0:
            return chain([recent[at:]], chunks)
    return None
