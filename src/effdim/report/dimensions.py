"""What differs between runs, in what order, and whether their numbers can be compared."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from effdim.comparing.difference import UNEQUAL_VOCABULARY
from effdim.figures.colours import colours
from effdim.models.settings import CHECKPOINT, model_name
from effdim.report.runs import Run
from effdim.runs.labels import NAMED_BY, varying_settings

CURVES = ("model.step", "sample.pool", "sample.length")  # numbers that deserve an axis
# Where settings vary together, the first of these names them.
_FIRST = ("model.step", "model", "dataset", "control", "sample.length", "sample.pool")
_IMPLIED_BY = {
    "model.id": "model",
    "dataset.source": "dataset",
    "dataset.start_at": "dataset",
    "control.block_size": "control",
}
_NO_SERIES = (
    "seed",
    "repeat",
    "release",
    "weights",
    "tokens",
    "metric code",
    "dataset",
    "model.dtype",
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kmb](?![a-z]))?", re.IGNORECASE)


@dataclass(frozen=True)
class Dimension:
    """A setting that varies."""

    key: str
    labels: list[str]  # one a run
    levels: list[str]  # the distinct labels, in order
    ordered: list[str]  # those of them that form a numeric series, or none
    followers: dict[str, list[str]] = field(default_factory=dict)  # settings that go with it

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

    def caption(self, run: int) -> str:
        settings = {self.key: self.labels} | self.followers
        return ", ".join(
            x[run] if key in NAMED_BY else f"{key}={x[run]}" for key, x in settings.items()
        )


def varying(runs: list[Run]) -> dict[str, list[str]]:
    return varying_settings([run.values for run in runs])


def dimensions(runs: list[Run]) -> list[Dimension]:
    """What tells every run apart, the one to colour by first."""
    settings = [_without_the_step(run.values) for run in runs]
    table = varying_settings(settings)
    trainings = {each["model.id"] for each in settings if each["model.step"] is not None}
    # The threshold comes last: the page's slider replaces it, and the rest must still suffice.
    thresholds = table.pop("threshold", None)
    kept: dict[str, list[str]] = {}
    followers: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for key in sorted(table, key=lambda key: _FIRST.index(key) if key in _FIRST else len(_FIRST)):
        leader = next((each for each in kept if _decide([kept[each]], table[key])), None)
        if leader is None or ((key, leader) == ("model", "model.step") and len(trainings) > 1):
            kept[key] = table[key]
        elif _IMPLIED_BY.get(key) not in table:
            followers[leader][key] = table[key]
    for key, labels in _beyond_settings(runs).items():
        if not _decide(list(kept.values()), labels):
            kept[key] = labels
    if thresholds:
        kept["threshold"] = thresholds
    seen: Counter[tuple[str, ...]] = Counter()
    repeats = []
    for cell in zip([""] * len(runs), *kept.values(), strict=True):
        seen[cell] += 1
        repeats.append(str(seen[cell]))
    if len(seen) < len(runs):
        kept["repeat"] = repeats
    if not kept and runs:
        kept["model"] = [runs[0].values["model"]]
    found = [_dimension(key, labels, followers[key]) for key, labels in kept.items()]
    return sorted(found, key=lambda each: (each.key == "threshold", -len(each.levels)))


def _without_the_step(values: dict[str, Any]) -> dict[str, Any]:
    """The checkpoints of one training are one model, at several steps."""
    step, path = values["model.step"], PurePath(values["model.id"])
    if step is not None and CHECKPOINT.fullmatch(path.name):
        return values | {"model": model_name(str(path.parent)), "model.id": str(path.parent)}
    if step is not None and str(step) in (values["model.revision"] or ""):
        return values | {"model.revision": None}
    return values


def _beyond_settings(runs: list[Run]) -> dict[str, list[str]]:
    records = [run.record for run in runs]
    return {
        "release": [each.versions["effdim"] for each in records],
        "weights": [(each.model.fingerprint or "unknown")[-8:] for each in records],
        "tokens": [each.text.token_ids_sha256[:8] for each in records],
        "metric code": [",".join(each.extra_code.values()) for each in records],
    }


def _decide(settings: list[list[str]], labels: list[str]) -> bool:
    """Whether runs that agree in these settings also have the same label."""
    cells = list(zip([""] * len(labels), *settings, strict=True))
    return len(set(zip(cells, labels, strict=True))) == len(set(cells))


def _dimension(key: str, labels: list[str], followers: dict[str, list[str]]) -> Dimension:
    levels = list(dict.fromkeys(labels))
    # A series is labels that differ only in their numbers: step0, step1000; pythia-70m, pythia-1b.
    shapes = {level: _SIZE.sub("#", level) for level in levels if _NUMBER.search(level)}
    shape, count = next(iter(Counter(shapes.values()).most_common(1)), ("", 0))
    if count < 2 or key in _NO_SERIES:
        return Dimension(key, labels, levels, [], followers)
    series = sorted((level for level in shapes if shapes[level] == shape), key=_magnitudes)
    return Dimension(
        key, labels, series + [x for x in levels if x not in series], series, followers
    )


def facets(dims: list[Dimension], chosen: Dimension) -> dict[str, list[int]]:
    """The runs that differ only in `chosen`, under the caption of what they share."""
    others = [each for each in dims if each is not chosen]
    order = sorted(
        range(len(chosen.labels)),
        key=lambda run: [each.ranks[run] for each in (*others, chosen)],
    )
    grouped = defaultdict(list)
    for run in order:
        grouped[", ".join(each.caption(run) for each in others)].append(run)
    return grouped


def comparability_warnings(runs: list[Run]) -> list[str]:
    warnings = []
    if len(lengths := {run.record.text.longest_window for run in runs}) > 1:
        warnings.append(
            f"The runs differ in window length ({_listed(lengths)} tokens). Longer windows give "
            "larger counts, so neither counts nor fractions of the ceiling are comparable."
        )
    if len(ceilings := {run.ceiling for run in runs}) > 1:
        warnings.append(
            f"The runs differ in ceiling ({_listed(ceilings)}), the most that a count can be. "
            "A difference between their counts may reflect only that."
        )
    texts = defaultdict(list)
    for run in runs:
        if run.side.covariate is not None:
            texts[run.values["dataset.source"], run.values["dataset"]].append(
                run.side.covariate.mean()
            )
    means = sorted((float(np.mean(each)), name) for (_, name), each in texts.items())
    if means and means[0][0] < (1 - UNEQUAL_VOCABULARY) * means[-1][0]:
        ends = " to ".join(f"{mean:.0f} a sample in {name}" for mean, name in (means[0], means[-1]))
        warnings.append(
            f"The texts differ in distinct tokens, from {ends}, which moves a count by itself. "
            'effdim.compare(a, b, adjust="distinct_tokens") removes that.'
        )
    return warnings


def _magnitudes(label: str) -> list[float]:
    scale = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9}
    return [float(number) * scale[unit.lower()] for number, unit in _SIZE.findall(label)]


def _listed(values: set[Any]) -> str:
    return ", ".join(map(str, sorted(values)))
