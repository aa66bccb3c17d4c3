"""From records to the texts that are tokenised: line ends, packing and the starting point."""

from collections.abc import Iterable, Iterator
from io import IncrementalNewlineDecoder
from itertools import chain

from effdim.corpus.reading.sources import Record
from effdim.corpus.settings import DatasetSettings
from effdim.errors import EffdimError

SEPARATOR = "\n\n"


def texts_to_tokenise(records: Iterable[Record], dataset: DatasetSettings) -> Iterator[Record]:
    """One running text if records are packed, else a text for each record that is not blank."""
    texts = _not_blank(_tidied(record, dataset.newlines) for record in records)
    if dataset.pack:
        texts = iter([_packed(texts)])
    if not dataset.start_at:
        yield from texts
        return
    start = "".join(_tidied([dataset.start_at], dataset.newlines))
    for text in texts:
        if rest := _from(start, iter(text)):
            yield rest
            yield from texts
            return
    raise EffdimError(
        f"The text does not hold dataset.start_at={dataset.start_at!r}.\n"
        "Check its spaces and quotes, or begin at the top with dataset.start_at=null."
    )


def _tidied(chunks: Iterable[str], newlines: str) -> Iterator[str]:
    decoder = IncrementalNewlineDecoder(None, translate=newlines == "lf")
    for number, chunk in enumerate(chunks):
        yield decoder.decode(chunk if number else chunk.removeprefix("\ufeff"))
    yield decoder.decode("", final=True)


def _not_blank(texts: Iterable[Iterator[str]]) -> Iterator[Record]:
    for text in texts:
        head = []
        for chunk in text:
            head.append(chunk)
            if chunk.strip():
                yield chain(head, text)
                break


def _packed(texts: Iterable[Record]) -> Iterator[str]:
    for number, text in enumerate(texts):
        if number:
            yield SEPARATOR
        yield from text


def _from(start: str, chunks: Iterator[str]) -> Record | None:
    recent = ""
    for chunk in chunks:
        recent = recent[-len(start) :] + chunk
        if (at := recent.find(start)) >= 0:
            return chain([recent[at:]], chunks)
    return None
