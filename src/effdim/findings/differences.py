"""What a comparison of two stored runs found, in a few plain sentences."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from effdim.findings.comparison import ComparisonData
from effdim.findings.phrases import (
    counting,
    difference_sentences,
    number,
    without_final_norm,
)
from effdim.findings.summary import undermining
from effdim.runs.labels import flat_settings_of, text_words
from effdim.runs.layers import layer_words
from effdim.runs.selection import lead_view
from effdim.runs.tables import CORPUS_COUNT

# The kinds of caution after which a difference cannot be taken at its word.
DECISIVE = ("sizes", "few_samples", "extrapolation", "distinct_tokens", "ceilings", "texts")


def comparison_summary(comparison: ComparisonData) -> str:
    """What was compared, and then a sentence a line."""
    a = comparison.a
    b = comparison.b
    names = comparison.names
    counts = dict.fromkeys(str(len(run.record.text.units)) for run in (a, b))
    samples = (
        f"{'paired' if comparison.paired else 'unpaired'}, with {' and '.join(counts)} samples"
    )
    _, *others = {each["dataset"] for each in flat_settings_of([a.record, b.record])}
    on = (
        ""
        if others or a.record.model.type == "states"
        else f" on {text_words(a.settings.dataset.source)}"
    )
    lines = [
        f"{names[0]} against {names[1]}{on}, {samples}.",
        *comparison.verdicts,
        basis(comparison),
        *sentences(comparison),
        *space_sentences(comparison, lead_view(comparison.difference["view"])),
    ]
    return "\n".join(lines)


def decisive_cautions(comparison: ComparisonData) -> list[str]:
    """What may explain a difference, in either run or between the two."""
    view = lead_view(comparison.difference["view"].unique())
    runs = zip(comparison.names, (comparison.a, comparison.b), strict=True)
    names_by_doubt = defaultdict(list)
    for name, run in runs:
        for note in undermining(run, view):
            names_by_doubt[note.text].append(name)
    own = [f"In {' and '.join(names)}: {text}" for text, names in names_by_doubt.items()]
    return own + [note.text for note in comparison.remarks if note.kind in DECISIVE]


def comparison_table(comparison: ComparisonData) -> pd.DataFrame:
    """The difference that the summary speaks of, by layer."""
    rows = lead_rows(comparison.difference)
    table = pd.DataFrame(index=list(rows["layer_name"]))
    for name, column in {"difference": "mean", "low": "low", "high": "high"}.items():
        table[name] = [number(each, signed=True) for each in rows[column]]
    table["p"] = ["" if pd.isna(each) else f"{each:.2g}" for each in rows["p_adjusted"]]
    return table


def lead_rows(difference: pd.DataFrame) -> pd.DataFrame:
    """Those rows of a table of differences that the summary speaks of."""
    view = lead_view(difference["view"].unique())
    metric = CORPUS_COUNT if CORPUS_COUNT in set(difference["metric"]) else "effdim"
    return difference[(difference["view"] == view) & (difference["metric"] == metric)]


def basis(comparison: ComparisonData) -> str:
    """What was counted, which the sentences leave unsaid."""
    a = comparison.a
    b = comparison.b
    rows = lead_rows(comparison.difference)
    text = counting(a.record.settings.threshold, rows["view"].iloc[0], rows["metric"].iloc[0])
    if comparison.adjust:
        text += f", at equal {comparison.adjust}"
    if a.record.model.width != b.record.model.width:
        text += f", out of widths of {a.record.model.width} and {b.record.model.width}"
    if (rows["layer"] != rows["layer_b"]).any() and a.record.model.type != "states":
        text += "; layers are the first run's, and meet the second's by depth"
    return f"Dimensions are {text}."


def sentences(comparison: ComparisonData) -> list[str]:
    """Return the cautions first, since they may explain the difference."""
    doubts = decisive_cautions(comparison)
    a, b = comparison.names
    first, *rest = difference_sentences(lead_rows(comparison.difference), a, b, comparison.a.layers)
    return [*doubts, f"As measured, {first}" if doubts else first, *rest]


def space_sentences(comparison: ComparisonData, view: str) -> Iterator[str]:
    """Yield where the two are least alike, of layers that have the same place in both."""
    layers = comparison.a.layers
    for _, least in equal_depths(comparison, "similarity", view).nsmallest(1, "value").iterrows():
        floor = least["cka_floor"]
        against = "" if pd.isna(floor) else f", where position alone gives {floor:.3f}"
        where = layer_words(layers, [least["layer"]])
        yield f"Their states are least alike in {where}: CKA {least['value']:.3f}{against}."
    for _, least in equal_depths(comparison, "overlap", view).nsmallest(1, "value").iterrows():
        yield (
            f"Their top components overlap least in {layer_words(layers, [least['layer']])}: "
            f"{least['value']:.3f}, where two halves of one run give {least['within']:.3f}, and "
            f"chance {least['chance']:.3f}."
        )


def equal_depths(comparison: ComparisonData, table: str, view: str) -> pd.DataFrame:
    """Return the CKA or the overlap, as `value`, of the layers that meet."""
    rows = comparison.tables.get(table)
    if rows is None:
        return pd.DataFrame({"value": []}, dtype=float)
    rows = rows.rename(columns={"layer_a": "layer", "cka": "value", "overlap": "value"})
    met = comparison.difference[["view", "layer", "layer_b"]].drop_duplicates().merge(rows)
    return without_final_norm(met[met["view"] == view], comparison.a.layers).dropna(subset="value")
