"""Which differs? Each run against a baseline from which it differs in one setting."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from effdim.comparing.cautions import cautions
from effdim.comparing.difference import Differences, difference_table, differences
from effdim.comparing.matching import RunValues, are_paired
from effdim.comparing.space import Spaces, compare_spaces, rows_match
from effdim.errors import EffdimError
from effdim.messages import Progress, no_progress
from effdim.report.dimensions import Dimension, facets
from effdim.report.runs import Run
from effdim.runs.contents import Note

MAX_SPACES = 8  # pairs whose kept arrays are compared, which takes seconds each


@dataclass
class Pair:
    dim: Dimension
    run: int
    baseline: int
    paired: bool
    is_identical: bool  # in every sample, as where only the control differs
    difference: Differences  # empty if identical, or if no view and layer are in both
    cautions: list[Note]
    spaces: Spaces = field(default_factory=lambda: Spaces(None, None, []))

    @property
    def space_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"similarity": self.spaces.similarity, "overlap": self.spaces.overlap}
        return {name: table for name, table in tables.items() if table is not None}

    def table(self, runs: list[Run]) -> pd.DataFrame:
        a = runs[self.run].by_sample
        b = runs[self.baseline].by_sample
        return difference_table(a, b, self.difference)


def pairs_of(
    runs: list[Run], dims: list[Dimension], progress: Progress = no_progress
) -> list[Pair]:
    """The baseline is the setting's first value."""
    candidates = [
        (dim, run, baseline)
        for dim in dims
        if dim.key != "threshold"
        for baseline, *others in facets(dims, dim)
        for run in others
    ]
    pairs = []
    for done, (dim, run, baseline) in enumerate(candidates):
        progress("differences", done, len(candidates))
        a = runs[run].by_sample
        b = runs[baseline].by_sample
        paired = are_paired(a.record, b.record)
        if _are_identical(a, b):
            pairs.append(Pair(dim, run, baseline, paired, True, {}, []))
        else:
            said = list(cautions(a, b))
            pairs.append(Pair(dim, run, baseline, paired, False, differences(a, b), said))
    _compare_spaces([pair for pair in pairs if not pair.is_identical], runs, progress)
    return pairs


def pair_tables(runs: list[Run], pairs: list[Pair]) -> dict[str, pd.DataFrame]:
    """By file name. Runs are numbered as in results.csv."""
    parts: dict[str, list[tuple[dict[str, object], pd.DataFrame]]] = {}
    for pair in pairs:
        keys: dict[str, object] = {
            "run": pair.run + 1,
            "baseline": pair.baseline + 1,
            "setting": pair.dim.title,
            "value": pair.dim.labels[pair.run],
            "baseline_value": pair.dim.labels[pair.baseline],
            "paired": pair.paired,
        }
        tables = {"differences": pair.table(runs)} if pair.difference else {}
        for name, rows in (tables | pair.space_tables).items():
            parts.setdefault(f"{name}.csv", []).append((keys, rows))
    return {name: keyed(each) for name, each in parts.items()}


def keyed(parts: list[tuple[dict[str, object], pd.DataFrame]]) -> pd.DataFrame:
    """The tables as one, each after columns that say which it is."""
    keys = pd.DataFrame([keys for keys, _ in parts], dtype=object).infer_objects()
    repeated = keys.loc[keys.index.repeat([len(rows) for _, rows in parts])].reset_index(drop=True)
    return repeated.join(pd.concat([rows for _, rows in parts], ignore_index=True))


def _are_identical(a: RunValues, b: RunValues) -> bool:
    shared = a.values.keys() & b.values.keys()
    if not shared or a.layers != b.layers:
        return False
    return all(np.array_equal(a.values[key], b.values[key], equal_nan=True) for key in shared)


def _compare_spaces(pairs: list[Pair], runs: list[Run], progress: Progress) -> None:
    stored = [(pair, runs[pair.run].stored, runs[pair.baseline].stored) for pair in pairs]
    keeping = [(pair, a, b) for pair, a, b in stored if a and b]
    keeping.sort(key=lambda each: not rows_match(*each[1:]))  # only these can have a CKA
    done = 0
    for pair, a, b in keeping:
        progress("kept arrays compared", done, min(len(keeping), MAX_SPACES))
        if done == MAX_SPACES:
            text = f"Only {MAX_SPACES} pairs get CKA and overlap here. Use effdim compare."
            pair.spaces.remarks.append(Note("too_many_spaces", text))
            continue
        try:
            pair.spaces = compare_spaces(a, b)
        except EffdimError:
            text = (
                "Some pairs have no CKA or overlap: their kept arrays are missing or damaged, or "
                f"lie beyond the first {2 * MAX_SPACES} runs that were fetched from MLflow."
            )
            pair.spaces.remarks.append(Note("no_arrays", text))
        if pair.space_tables:
            done += 1
