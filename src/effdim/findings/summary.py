"""What a stored run found, in a few plain sentences."""

from collections.abc import Iterator

import pandas as pd

from effdim.findings.displays import displays_of
from effdim.findings.phrases import (
    counting,
    difference_sentences,
    number,
    real_words,
    without_final_norm,
)
from effdim.geometry.statistics import LEVEL
from effdim.geometry.views import VIEWS, View
from effdim.messages.wording import as_sentence
from effdim.runs.contents import Note
from effdim.runs.data import RunData
from effdim.runs.headlines import estimate_in
from effdim.runs.labels import condition_names, heading
from effdim.runs.layers import layer_words
from effdim.runs.notes import NEAR_CEILING
from effdim.runs.selection import lead_view, series
from effdim.runs.tables import CORPUS_COUNT

SLIGHT = 0.05  # of the count
_CONTROLS = {
    "shuffled": "shuffled text",
    "reversed": "reversed text",
    "random_tokens": "random tokens",
    "untrained": "the untrained model",
    "given": "the control",
}


def summary(run: RunData) -> str:
    """What was measured, and then a sentence a line."""
    return "\n".join([f"{heading(run.record)}.", *sentences(run)])


def sentences(run: RunData) -> list[str]:
    """Return where the count peaks, what sinks do to it, how the control differs, and the rest.

    Each comes after the notes that undermine it.
    """
    view = lead_view(run.settings.views)
    metric = run.lead_count
    doubts = [note.text for note in undermining(run)]
    return [
        *doubts,
        _peak(run, view, metric, bool(doubts)),
        *_sinks(run, view, metric),
        *(note.text for note in run.remarks if note.kind in ("control", "final_norm")),
        *_gap(run, view, metric, bool(doubts)),
        *own_sentences(run),
    ]


def own_sentences(run: RunData) -> list[str]:
    """What its analyses and further quantities found, each after the warnings that undermine it."""
    found = []
    for display in displays_of(run):
        found += [x.text for x in run.remarks if x.is_warning and x.kind in display.doubts]
        found += display.sentences(run)
    return found


def undermining(run: RunData, view: str | None = None) -> list[Note]:
    """The notes after which the summary's count cannot be taken at its word."""
    view = view or lead_view(run.settings.views)
    kinds = {"model", "precision", "collapse"}
    if run.lead_count == CORPUS_COUNT:
        kinds.add("pool")
    in_view = run.samples[run.samples["view"] == view]
    if (in_view["effdim_fraction"] >= NEAR_CEILING).any():
        kinds.add("ceiling")
    return [
        note
        for note in run.remarks
        if note.kind in kinds or (note.kind in ("sinks", "dominant_tokens") and note.view == view)
    ]


def small_table(run: RunData) -> pd.DataFrame:
    """Return the count by layer and condition, unless an analysis has a table for this place."""
    for each in (x for x in displays_of(run) if x.table and x.columns):
        return run.tables[str(each.table)][list(each.columns)].set_index(each.columns[0]).round(3)
    return layer_table(run, lead_view(run.settings.views), run.lead_count)


def layer_table(run: RunData, view: str, metric: str) -> pd.DataFrame:
    """Return a row a layer and a column a condition, with a star on each reliable gap."""
    names = condition_names(run.settings)
    names |= {"gap": "gap"} if "control" in names else {}
    cells = {
        name: [
            estimate_in(row).text(signed=condition == "gap") + "*" * (row["p_adjusted"] < LEVEL)
            for row in series(run, condition, view, metric).to_dict("records")
        ]
        for condition, name in names.items()
    }
    return pd.DataFrame(cells, index=list(run.layers.names))


def _peak(run: RunData, view: str, metric: str, is_doubtful: bool) -> str:
    rows = without_final_norm(series(run, "real", view, metric), run.layers)
    top = rows.iloc[rows["mean"].argmax()]
    where = layer_words(run.layers, rows.loc[rows["mean"] == top["mean"], "layer"])
    subject = "With the caveat above, the count" if is_doubtful else "The count"
    if run.settings.layers is not None and len(rows) > 1:
        subject = f"Among the {len(rows)} layers measured, {subject[0].lower()}{subject[1:]}"
    meaning = counting(run.settings.threshold, view, metric)
    width = run.record.model.width
    ceiling = run.samples.loc[run.samples["view"] == view, "ceiling"].max()
    # The corpus's count is not held down by a sample's rows.
    most = f"at most {ceiling}" if ceiling < width and metric != CORPUS_COUNT else width
    if rows["mean"].nunique() == 1:
        return f"{subject} is {number(top['mean'])} of {most} dimensions in {where} ({meaning})."
    return (
        f"{subject} peaks in {where}, at {estimate_in(top).text()} of {most} dimensions: {meaning}."
    )


def _sinks(run: RunData, view: str, metric: str) -> Iterator[str]:
    twin = View(False, VIEWS[view].scaling).name
    if twin == view or twin not in run.settings.views:
        return
    without = without_final_norm(series(run, "real", view, metric), run.layers)
    with_sinks = series(run, "real", twin, metric)[: len(without)]
    changes = with_sinks["mean"].to_numpy() - without["mean"].to_numpy()
    place = abs(changes).argmax()
    where = layer_words(run.layers, [run.layers.numbers[place]])
    change = "from " + " to ".join(estimate_in(x.iloc[place]).text() for x in (without, with_sinks))
    if (abs(changes) <= SLIGHT * without["mean"].to_numpy()).all():
        yield f"Sink tokens change it little: at most {change}, in {where}."
    else:
        verb = "pull it down" if changes[place] < 0 else "raise it"
        yield f"Sink tokens {verb} most in {where}: {change}."


def _gap(run: RunData, view: str, metric: str, is_doubtful: bool) -> Iterator[str]:
    control = run.settings.control
    if control.kind == "none":
        return
    is_weak = any(note.kind == "control" for note in run.remarks)
    other = _CONTROLS.get(control.kind, f"text in shuffled blocks of {control.block_size}")
    gaps = series(run, "gap", view, metric)
    first, *rest = difference_sentences(gaps, real_words(run.settings), other, run.layers)
    yield f"As measured, {first}" if is_weak or is_doubtful else as_sentence(first[:-1])
    yield from rest
