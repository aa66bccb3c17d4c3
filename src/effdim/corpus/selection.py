"""The records of a source that may become windows: not blank, and with a label that is wanted."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from typing import Any

from effdim.corpus.records import Source, label_of
from effdim.corpus.settings import DatasetSettings, dataset_name
from effdim.corpus.text import Numbered, filled
from effdim.errors import EffdimError, did_you_mean
from effdim.messages.wording import natural_order

LISTED_LABELS = 100
_REMEMBERED_LABELS = 10_000  # a column of ids has as many as there are records


class Selection:
    """Each iteration starts at the top."""

    def __init__(self, source: Source, dataset: DatasetSettings) -> None:
        self._source = source
        self._dataset = dataset
        self._readings = ExitStack()
        self._wanted = {label for each in dataset.wanted for label in _spellings(each)}
        self.read = 0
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
            self.read += 1
            yield each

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
        raise _absent(unseen[0], sorted(present, key=natural_order), self._dataset)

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
    listed = ", ".join(repr(each[:40]) for each in present[:LISTED_LABELS]) or "none"
    if len(present) > LISTED_LABELS:
        listed += ", …"
    return EffdimError(
        f"No record of {dataset_name(dataset.source)} has the label {label!r} (dataset.only)."
        f"{hint}\nIts labels: {listed}."
    )
