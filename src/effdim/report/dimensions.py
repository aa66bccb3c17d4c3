"""What differs between runs, in what order, and whether their numbers can be compared."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from effdim.figures.colours import colours
from effdim.report.runs import Run
from effdim.results.labels import NAMED_BY, differences

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kmb](?![a-z]))?", re.IGNORECASE)


@dataclass(frozen=True)
class Dimension:
    """A setting that varies."""

    key: str
    labels: list[str]  # one a run
    levels: list[str]  # the distinct labels, in order
    ordered: list[str]  # those of them that form a numeric series, or none

    @property
    def colours(self) -> dict[str, str]:
        found = colours(len(self.levels), ordered=self.ordered == self.levels)
        return dict(zip(self.levels, found, strict=True))

    def caption(self, run: int) -> str:
        label = self.labels[run]
        return label if self.key in NAMED_BY else f"{self.key}={label}"


def varying(runs: list[Run]) -> dict[str, list[str]]:
    return differences([run.values for run in runs])


def dimensions(runs: list[Run]) -> list[Dimension]:
    """Enough of the varying settings to tell every run apart, the one to colour by first."""
    kept: dict[str, list[str]] = {}

    def groups(*extra: list[str]) -> int:
        return len(set(zip([""] * len(runs), *kept.values(), *extra, strict=True)))

    # The threshold comes last: the page's slider replaces it, and the rest must still suffice.
    table = varying(runs)
    thresholds = table.pop("threshold", None)
    table["weights"] = [str(run.record.model.fingerprint)[-8:] for run in runs]
    table["tokens"] = [run.record.text.token_ids_sha256[:8] for run in runs]
    for key, labels in table.items():
        if groups(labels) > groups():
            kept[key] = labels
    if thresholds:
        kept["threshold"] = thresholds
    if groups() < len(runs):
        kept["run"] = [str(number) for number in range(1, len(runs) + 1)]
    if not kept and runs:
        kept["model"] = [runs[0].values["model"]]
    found = [_dimension(key, labels) for key, labels in kept.items()]
    return sorted(found, key=lambda each: (each.key == "threshold", -len(each.levels)))


def facets(dims: list[Dimension], chosen: Dimension) -> dict[str, list[int]]:
    """The runs that differ only in `chosen`, under the caption of what they share."""
    others = [each for each in dims if each is not chosen]
    order = sorted(
        range(len(chosen.labels)),
        key=lambda run: [each.levels.index(each.labels[run]) for each in (*others, chosen)],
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
    return warnings


def _dimension(key: str, labels: list[str]) -> Dimension:
    levels = list(dict.fromkeys(labels))
    # A series is labels that differ only in their numbers: step0, step1000; pythia-70m, pythia-1b.
    shapes = {level: _SIZE.sub("#", level) for level in levels if _NUMBER.search(level)}
    shape, count = next(iter(Counter(shapes.values()).most_common(1)), ("", 0))
    if count < 2 or key in ("seed", "run", "weights", "tokens", "dataset", "model.dtype"):
        return Dimension(key, labels, levels, [])
    series = sorted((level for level in shapes if shapes[level] == shape), key=_magnitudes)
    return Dimension(key, labels, series + [x for x in levels if x not in series], series)


def _magnitudes(label: str) -> list[float]:
    scale = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9}
    return [float(number) * scale[unit.lower()] for number, unit in _SIZE.findall(label)]


def _listed(values: set[Any]) -> str:
    return ", ".join(map(str, sorted(values)))
