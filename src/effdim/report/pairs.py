"""Which differs? Each run against a baseline from which it differs in one setting."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from effdim.comparing.difference import are_paired, cautions, difference_table, differences
from effdim.comparing.space import overlap_table, rows_match, similarity_table
from effdim.errors import EffdimError
from effdim.geometry.statistics import Summary
from effdim.messages import Progress, no_progress
from effdim.report.dimensions import Dimension, facets
from effdim.report.runs import Run

MAX_SPACES = 8  # pairs whose kept arrays are compared, which takes seconds each


@dataclass
class Pair:
    dim: Dimension
    caption: str  # what the two share
    run: int
    baseline: int
    paired: bool
    difference: dict[tuple[str, str], Summary]
    cautions: list[str]
    spaces: dict[str, pd.DataFrame] = field(default_factory=dict)  # similarity and overlap


def pairs_of(
    runs: list[Run], dims: list[Dimension], progress: Progress = no_progress
) -> list[Pair]:
    """The baseline is the setting's first value."""
    candidates = [
        (dim, caption, run, baseline)
        for dim in dims
        if dim.key != "threshold"
        for caption, (baseline, *others) in facets(dims, dim).items()
        for run in others
    ]
    pairs = []
    for done, (dim, caption, run, baseline) in enumerate(candidates):
        progress("differences", done, len(candidates))
        a, b = runs[run].side, runs[baseline].side
        shared = a.values.keys() & b.values.keys()
        # Another control, say, leaves the real condition as it was.
        if all(np.array_equal(a.values[x], b.values[x], equal_nan=True) for x in shared):
            continue
        paired, said = are_paired(a.record, b.record), list(cautions(a, b))
        pairs.append(Pair(dim, caption, run, baseline, paired, differences(a, b), said))
    _compare_spaces(pairs, runs, progress)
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
        table = difference_table(runs[pair.run].side, runs[pair.baseline].side, pair.difference)
        for name, rows in ({"differences": table} | pair.spaces).items():
            parts.setdefault(f"{name}.csv", []).append((keys, rows))
    return {name: keyed(each) for name, each in parts.items()}


def keyed(parts: list[tuple[dict[str, object], pd.DataFrame]]) -> pd.DataFrame:
    """The tables as one, each after columns that say which it is."""
    keys = pd.DataFrame([keys for keys, _ in parts], dtype=object).infer_objects()
    repeated = keys.loc[keys.index.repeat([len(rows) for _, rows in parts])].reset_index(drop=True)
    return repeated.join(pd.concat([rows for _, rows in parts], ignore_index=True))


def _compare_spaces(pairs: list[Pair], runs: list[Run], progress: Progress) -> None:
    keepers = [(pair, runs[pair.run].keeper, runs[pair.baseline].keeper) for pair in pairs]
    keeping = [(pair, a, b) for pair, a, b in keepers if a and b]
    keeping.sort(key=lambda each: not rows_match(*each[1:]))  # only these can have a CKA
    done = 0
    for pair, a, b in keeping:
        progress("kept arrays compared", done, min(len(keeping), MAX_SPACES))
        if done == MAX_SPACES:
            pair.cautions.append(
                f"Only {MAX_SPACES} pairs get CKA and overlap here. Use effdim.compare."
            )
            continue
        views = [view for view in a.settings.views if view in b.settings.views]
        try:
            similarity = similarity_table(a, b, views, pair.cautions.append)
            found = {"similarity": similarity, "overlap": overlap_table(a, b, views)}
        except EffdimError:
            pair.cautions.append(
                "Some pairs have no CKA or overlap: their kept arrays are missing or damaged, or "
                f"lie beyond the first {2 * MAX_SPACES} runs that were fetched from MLflow."
            )
            continue
        pair.spaces = {name: table for name, table in found.items() if table is not None}
        done += 1 if pair.spaces else 0
