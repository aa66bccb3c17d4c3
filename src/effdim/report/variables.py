"""What differs between runs, in what order, and what to call it."""

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from effdim.figures.colours import colours
from effdim.findings.displays import analyses_of
from effdim.models.settings import model_name, without_step
from effdim.report.runs import Run
from effdim.runs.labels import flat_settings, varying_settings
from effdim.settings import Settings

STEP = "model.step"
CURVES = (STEP, "sample.pool", "sample.length")  # numbers that deserve an axis
# Where settings vary together, the first of these names them.
_FIRST = ("training", STEP, "model", "dataset", "control", "sample.length", "sample.pool")
SEEDS = ("seed", "training_seed")
_NO_FACTORS = dict.fromkeys(["training", "model.quantization"])
_IMPLIED_BY = {
    "model.id": "model",
    "dataset.source": "dataset",
    "dataset.start_at": "dataset",
    "control.block_size": "control",
}
_NO_SERIES = (
    *SEEDS,
    "repeat",
    "release",
    "weights",
    "tokens",
    "metric code",
    "training",
    "dataset",
    "dataset.only",
    "model.dtype",
    "model.quantization",
)
# A setting in words, where the end of its key would not do.
_NOUNS = {
    "dataset": "text",
    "dataset.only": "label",
    "dataset.label": "label column",
    "dataset.start_at": "first words",
    "model.id": "model's path",
    "model.dtype": "precision",
    "model.quantization": "quantisation",
    STEP: "training step",
    "sample.count": "sample count",
    "sample.length": "window length",
    "sample.pool": "pool size",
}
# One of its values in a sentence, where the noun and the value would not do.
_PHRASES = {
    "model": "{}",
    "dataset": "{}",
    "dataset.only": "text labelled {}",
    STEP: "step {}",
    "sample.positions": "text at positions {}",
}
_UNSET = {
    "dataset.only": "text of any label",
    "model.quantization": "no quantisation",
    STEP: "no step",
    "sample.positions": "text at all positions",
    "layers": "every layer",
}
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kmb](?![a-z]))?", re.IGNORECASE)


@dataclass(frozen=True)
class Variable:
    """A setting that varies."""

    key: str
    labels: list[str]  # one a run
    levels: list[str]  # the distinct labels, in order
    ordered: list[str]  # those of them that form a numeric series, or none
    followers: dict[str, list[str]]  # settings that go with it
    names: list[str | None]  # those that the user gave the runs

    @cached_property
    def colours(self) -> dict[str, str]:
        is_graded = self.ordered == self.levels and self.key != "model"
        return dict(zip(self.levels, colours(len(self.levels), is_graded), strict=True))

    @cached_property
    def ranks(self) -> list[int]:
        """Each run's place among the levels."""
        places = {level: at for at, level in enumerate(self.levels)}
        return [places[label] for label in self.labels]

    @property
    def title(self) -> str:
        return " and ".join([self.key, *self.followers])

    @property
    def noun(self) -> str:
        return " and ".join(map(_noun, [self.key, *self.followers]))

    def phrase(self, run: int) -> str:
        """The run's level in words."""
        return self.level_names.get(self.labels[run], phrase(self.key, self.labels[run]))

    def short_label(self, run: int) -> str:
        """For a place that already says what the setting is."""
        label = self.labels[run]
        return self.level_names.get(label, _value_words(self.key, label))

    @cached_property
    def level_names(self) -> dict[str, str]:
        """A name stands for a level if all the level's runs have it, and no others."""
        pairs = set(zip(self.labels, self.names, strict=True))
        labels, names = (Counter(each) for each in zip(*pairs, strict=True))
        return {x: name for x, name in pairs if name and labels[x] == names[name] == 1}


def phrase(key: str, label: str) -> str:
    """A setting and its value, in words."""
    if label == "null":
        return _UNSET.get(key, f"no {_noun(key)} given")
    value = _value_words(key, label)
    return _PHRASES[key].format(value) if key in _PHRASES else f"{_noun(key)} {value}"


def _noun(key: str) -> str:
    return _NOUNS.get(key, key.split(".")[-1].replace("_", " "))


def _value_words(key: str, label: str) -> str:
    if label == "null":
        return "all" if key in ("dataset.only", "sample.positions", "layers") else "none"
    if key == "sample.positions":
        start, stop = map(int, _NUMBER.findall(label))
        return f"{start}–{stop - 1}"
    return label


def variables_of(runs: list[Run]) -> list[Variable]:
    """What tells every run apart, the one to colour by first."""
    settings = [without_the_step(run.values) for run in runs]
    table = varying_settings(settings)
    trained = {each["model.id"] for each in settings if each[STEP] is not None}
    of_model = [key for x in analyses_of(*(run.stored for run in runs)) for key in x.follows_model]
    # The threshold comes last: the page's slider replaces it, and the rest must still suffice.
    thresholds = table.pop("threshold", None)
    ours = flat_settings(Settings()) | _NO_FACTORS
    factors = [key for key in table if key not in ours]
    for key in ("model", "model.id", "training"):
        if key in table and factors and decide([table[each] for each in factors], table[key]):
            del table[key]  # it only names a combination of factors
    kept: dict[str, list[str]] = {}
    followers: dict[str, dict[str, list[str]]] = defaultdict(dict)
    order = sorted(table, key=lambda key: _FIRST.index(key) if key in _FIRST else len(_FIRST))
    for key in sorted(order, key=lambda key: -len(set(table[key])) if key != "model.id" else 0):
        leader = next((each for each in kept if decide([kept[each]], table[key])), None)
        # Two models whose checkpoints share no step are still two curves.
        if leader is None or ((key, leader) == ("model", STEP) and len(trained) > 1):
            kept[key] = table[key]
        elif leader == "model" and key in of_model:
            continue
        elif _IMPLIED_BY.get(key) not in table:
            followers[leader][key] = table[key]
    for key, labels in _beyond_settings(runs).items():
        if not decide(list(kept.values()), labels):
            kept[key] = labels
    if thresholds:
        kept["threshold"] = thresholds
    repeats = _repeats(len(runs), kept.values())
    if len(set(repeats)) > 1:
        kept["repeat"] = repeats
    if not kept:
        kept["model"] = [runs[0].values["model"]]

    names = [run.record.settings.name for run in runs]
    found = []
    for key, labels in kept.items():
        series = _series(key, labels)
        levels = list(dict.fromkeys([*series, *labels]))
        found.append(Variable(key, labels, levels, series, followers[key], names))
    return sorted(found, key=lambda each: (each.key == "threshold", -len(each.levels)))


def without_the_step(values: dict[str, Any]) -> dict[str, Any]:
    """The checkpoints of one training are one model, at several steps."""
    if values[STEP] is None:
        return values
    shared = without_step(values["model.id"])
    if shared != values["model.id"]:
        return values | {"model": model_name(shared), "model.id": shared}
    revision = values["model.revision"] or ""
    if str(values[STEP]) in revision or without_step(revision) != revision:
        return values | {"model.revision": None}
    return values


def facets(variables: list[Variable], chosen: Variable) -> list[list[int]]:
    """The groups of runs that differ only in `chosen`, each in its order."""
    others = [each for each in variables if each is not chosen]
    grouped = defaultdict(list)
    for run in sorted(range(len(chosen.labels)), key=chosen.ranks.__getitem__):
        grouped[tuple(each.ranks[run] for each in others)].append(run)
    return [grouped[shared] for shared in sorted(grouped)]


def shared_words(variables: list[Variable], chosen: Variable, run: int) -> str:
    """What the runs of its facet have in common."""
    return ", ".join(each.phrase(run) for each in variables if each is not chosen)


def decide(settings: Sequence[Sequence[str]], labels: Sequence[str]) -> bool:
    """Whether runs that agree in these settings also have the same label."""
    cells = _cells(len(labels), settings)
    return len(set(zip(cells, labels, strict=True))) == len(set(cells))


def _cells(count: int, settings: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    return list(zip([""] * count, *settings, strict=True))


def _repeats(count: int, settings: Iterable[Sequence[str]]) -> list[str]:
    """Each run's number among those that have the same settings."""
    seen: Counter[tuple[str, ...]] = Counter()
    numbers = []
    for cell in _cells(count, settings):
        seen[cell] += 1
        numbers.append(str(seen[cell]))
    return numbers


def _beyond_settings(runs: list[Run]) -> dict[str, list[str]]:
    records = [run.record for run in runs]
    marks = [
        {x: y for each in analyses_of(run.stored) for x, y in each.marks(run.stored).items()}
        for run in runs
    ]
    return {noun: [each.get(noun, "none") for each in marks] for noun in ChainMap(*marks)} | {
        "release": [each.versions["effdim"] for each in records],
        "weights": [(each.model.fingerprint or "unknown")[-8:] for each in records],
        "tokens": [each.text.token_ids_sha256[:8] for each in records],
        "metric code": [",".join(each.extra_code.values()) for each in records],
    }


def _series(key: str, labels: list[str]) -> list[str]:
    """Labels that differ only in their numbers: step0, step1000; pythia-70m, pythia-1b."""
    shapes = {label: _SIZE.sub("#", label) for label in labels if _NUMBER.search(label)}
    if not shapes or key in _NO_SERIES:
        return []
    commonest = Counter(shapes.values()).most_common(1)[0][0]
    series = [label for label, shape in shapes.items() if shape == commonest]
    return sorted(series, key=_magnitudes) if len(series) > 1 else []


def _magnitudes(label: str) -> list[float]:
    scale = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9}
    return [float(number) * scale[unit.lower()] for number, unit in _SIZE.findall(label)]


def run_words(variables: list[Variable], run: int) -> str:
    """Return what tells the run from all others: its name, if it has one to itself."""
    names = variables[0].names
    if names[run] is not None and names.count(names[run]) == 1:
        return str(names[run])
    return ", ".join(each.phrase(run) for each in variables)
