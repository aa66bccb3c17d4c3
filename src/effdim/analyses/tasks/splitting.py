"""Each task's records, split by the protocol, with the evaluator that scores them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from effdim.analyses.tasks import evaluators
from effdim.analyses.tasks.evaluators import TOP, Evaluator
from effdim.analyses.tasks.reading import Reader, Records, text_of
from effdim.analyses.tasks.units import FOLDS, drawn, folds_of, plain_form, units_of
from effdim.corpus.records import unlabelled
from effdim.corpus.window import Window
from effdim.errors import EffdimError
from effdim.measuring.memory import host_memory
from effdim.messages import Warn
from effdim.messages.wording import counted, excerpts, size_text
from effdim.runs.contents import Note
from effdim.settings.task import TEST_SHARE
from effdim.storage.cache import key_of

FEWEST = 3  # units in any part
LABELS_SHOWN = 3
_CLASSIFIER_BYTES = 28  # for each class and record


@dataclass(frozen=True)
class Tested:
    """The test records, which are the same for every model."""

    records: np.ndarray  # their places in their source
    units: np.ndarray
    digest: str
    left_out: int  # other records that share a group, a text or token ids with them


@dataclass(frozen=True)
class Split:
    fit: Records
    asked: list[Window]  # the test records, after any validation records that are not fitted on
    evaluate: Evaluator | None  # None for neighbours, which needs the default vectors
    validation_units: np.ndarray
    tested: Tested
    answers: Any = None  # all that the evaluator holds, as JSON
    folds: list[np.ndarray] = field(default_factory=list)  # masks of the fit records
    fit_order: np.ndarray | None = None  # in which the evaluator takes the fit records
    is_halved: bool = False  # whether validation took half of a published test


def classify(reader: Reader) -> Split:
    rest, test, tested, units = without_test(reader, reader.main(), reader.test())
    # As when a table with a missing label has written its whole numbers as floats.
    labels, answers = (
        [re.sub(r"^(-?\d+)\.0+$", r"\1", x) for x in each.labels] for each in (rest, test)
    )
    sizes = Counter(labels)
    _check_classes(sizes, answers, reader.settings.dataset.label)
    _warn_of_classes(sizes, answers, reader.log.warner("task"))
    index = {label: at for at, label in enumerate(sorted(sizes))}
    known, asked = (np.array([index.get(x, -1) for x in each]) for each in (labels, answers))
    folds = folds_of(units, known, reader.settings.seed)
    evaluate = partial(evaluators.classify, known, asked, folds)
    validation = np.concatenate([units[fold] for fold in folds])
    return Split(
        rest, test.windows, evaluate, validation, tested, [known.tolist(), asked.tolist()], folds
    )


def neighbours(reader: Reader) -> Split:
    rest, test, tested, units = without_test(reader, reader.main(), reader.test())
    folds = folds_of(units, 0 * units, reader.settings.seed)
    fewest = len(rest) - np.sum(folds, 1).max()
    if fewest <= TOP:
        raise EffdimError(
            f"task=neighbours seeks the {TOP} nearest of the fit records, and there are only "
            f"{fewest}. Use a source of more records, such as a line or a row each."
        )
    validation = np.concatenate([units[fold] for fold in folds])
    return Split(rest, test.windows, None, validation, tested, folds=folds)


def similarity(reader: Reader) -> Split:
    fit, test, tested, units = without_test(reader, reader.main(), reader.test(), "pairs")
    scores = [[float(label) for label in part.labels[::2]] for part in (fit, test)]
    for part, values in zip(("validation", "test"), scores, strict=True):
        if len(set(values)) == 1:
            raise EffdimError(
                f"Every {part} pair has the score {values[0]:g}, so nothing can correlate with it. "
                f"Check dataset.label={reader.settings.dataset.label}."
            )
    evaluate = partial(
        evaluators.similarity, np.array(scores[0]), np.array(scores[1]), reader.is_dot
    )
    return Split(fit, test.windows, evaluate, units, tested, scores)


def without_test(
    reader: Reader,
    records: Records,
    test: Records | None,
    noun: str = "records",
    share: float = TEST_SHARE,
) -> tuple[Records, Records, Tested, np.ndarray]:
    """Return the other records, the test ones, what marks those, and the others' units."""
    size = 2 if noun == "pairs" else 1
    if test is None:  # by the texts alone, so that neither a label nor the model has a say
        keys = _keys(records, size)
        filled = np.flatnonzero(list(map(bool, keys)))
        chosen = filled[drawn(units_of([keys[at] for at in filled]), share, reader.settings.seed)]
        is_test = np.isin(records.numbers // size, chosen)
        records, test = records.only(~is_test), records.only(is_test)
    own, others = (_kept_keys(each, size) for each in (test, records))
    taken = {key for keys in own for key in keys}
    is_free = np.array([taken.isdisjoint(keys) for keys in others], bool)
    if not is_free.all():
        text = f"Left out {(~is_free).sum():,} {noun} that share their group or text with the test."
        reader.log.add(Note("repeats", text))
    units = units_of([keys for keys, free in zip(others, is_free, strict=True) if free])
    numbers = test.numbers[::size] // size
    digest = key_of([[each[1:] for each in own], numbers.tolist(), test.labels])
    tested = Tested(numbers, units_of([each[1:] for each in own]), digest, int((~is_free).sum()))
    for part, each in {"validation": units, "test": tested.units}.items():
        if len(set(each)) < FEWEST:
            raise EffdimError(
                f"The task needs {FEWEST} {part} {noun} or more, and the data leave "
                f"{len(set(each))}, where a group or the copies of a text count as one. Add "
                f"{noun}."
            )
    return records.only(is_free.repeat(size)), test, tested, units


def _keys(records: Records, size: int) -> list[list[Hashable]]:
    """Return each row's text and any group, or nothing for a blank one."""
    texts = [text_of(each) for each in records.entries]
    forms = [
        repr(unlabelled(x)) if text is None else plain_form(text)
        for x, text in zip(records.entries, texts, strict=True)
    ]
    keys: list[list[Hashable]] = []
    for row, start in enumerate(range(0, len(forms), size)):
        text = " ".join(sorted(forms[start : start + size])).strip()
        group = records.groups and records.groups[row]
        keys.append([text, *([("group", group)] if group else [])] if text else [])
    return keys


def _kept_keys(records: Records, size: int) -> list[list[Hashable]]:
    """Return those of the rows that have windows, each after its token ids."""
    keys = _keys(records, size)
    ids = [window.ids.tobytes() for window in records.windows]
    places = enumerate(records.numbers[::size] // size)
    return [[frozenset(ids[size * at : size * at + size]), *keys[row]] for at, row in places]


def _check_classes(sizes: Counter[str], test: list[str], column: str | None) -> None:
    labels = sorted(sizes)
    if len(labels) == 1:
        raise EffdimError(
            f"Every record to fit on has the label {labels[0]!r}, so there is nothing to tell "
            f"apart. Check dataset.label={column}."
        )
    if len(labels) > sizes.total() / 2:
        raise EffdimError(
            f"The {sizes.total():,} records to fit on have {len(labels):,} different labels, such "
            f"as {excerpts(labels, LABELS_SHOWN)}: too few records for each.\nName a column of "
            "classes with dataset.label=. For scores of pairs, use task=similarity."
        )
    needed = _CLASSIFIER_BYTES * len(labels) * sizes.total() * torch.get_num_threads()
    if needed > host_memory():
        raise EffdimError(
            f"A classifier of {len(labels):,} classes on {sizes.total():,} records needs "
            f"{size_text(needed)}, which is not free. Check that dataset.label={column} holds no "
            "ids."
        )
    if test and sizes.keys().isdisjoint(test):
        raise EffdimError(
            f"The test labels ({excerpts(sorted(set(test)), LABELS_SHOWN)}) are none of those to "
            f"fit on ({excerpts(labels, LABELS_SHOWN)}). Spell them alike."
        )


def _warn_of_classes(sizes: Counter[str], test: list[str], warn: Warn) -> None:
    rare = sorted(label for label, size in sizes.items() if size < FOLDS)
    if rare:
        warn(
            f"{len(rare):,} of the {len(sizes):,} classes ({excerpts(rare, LABELS_SHOWN)}) are "
            f"too rare to split: with under {FOLDS} records outside the test, validation may not "
            "see them."
        )
    spellings = defaultdict(list)
    for label in sorted(sizes):
        spellings[label.casefold()].append(label)
    alike = [each for each in spellings.values() if len(each) > 1]
    if alike:
        warn(
            f"{sum(map(len, alike)):,} of the {len(sizes):,} classes differ only in spelling, such "
            f"as {excerpts(alike[0], LABELS_SHOWN)}. If they mean the same, spell them alike."
        )
    unseen = [label for label in test if label not in sizes]
    if unseen:
        warn(
            f"No record to fit on has the label of {counted(len(unseen), 'test record')} "
            f"({excerpts(sorted(set(unseen)), LABELS_SHOWN)}), so they count as wrong."
        )
