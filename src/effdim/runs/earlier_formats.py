"""What runs of formats 1 and 2 hold, which their records do not say."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from effdim.runs.contents import Arrays, Column, Contents, Note, Table
from effdim.runs.record import Record, typed
from effdim.runs.tables import CONDITIONS, PROFILE, SAMPLES, SINKS
from effdim.settings.task import TaskSettings

_FORMAT_1_METRICS = (
    "effdim effdim_fraction participation_ratio erank_variance erank_singular top1_share alpha "
    "total_variance mean_cosine twonn distinct_tokens"
)
_COUNTS = ("effdim", "effdim_extrapolated", "effdim_held_out")
_ABLATION = "layer subspace k kl kl_low kl_high loss_rise loss_rise_low loss_rise_high"
_FUNCTIONAL = "layer effdim functional_dim resolution ceiling"
# How each note began. That wording is fixed, now that it is stored.
_KINDS = {
    "ceiling": r"effdim is near its ceiling",
    "pool": r"The pool is too small",
    "collapse": r"At step \d+, effdim has collapsed",
    "sinks": r"(One token holds|Sink tokens hold).* pulls the (?P<view>\S+) count down",
    "dominant_tokens": r"In (?P<view>\S+), a few tokens hold",
    "masked_tokens": r"no_sinks drops",
    "views_disagree": r"The views \S+ and \S+ disagree|The gap is reliable in",
    "few_samples": r"With \d+ samples?, some cells",
    "precision": r"Counts in \w+ are less exact",
    "control": r"The control leaves",
}


def record_in(info: dict[str, Any]) -> Record:
    """Return the record in a run.json of any format, in today's terms."""
    record = typed(Record, info)
    if record.format_version >= 4:
        return record
    settings = record.settings
    if settings.sample.draw == "auto":  # format 1 had no such key
        settings.sample.draw = "consecutive"
    if settings.ablation.kind == "none":
        settings.ablation.fit_windows = None
    if settings.task.kind == "none":  # whose unused settings had other defaults
        settings.task = TaskSettings()
    return replace(record, text=replace(record.text, draw=settings.sample.draw))


def earlier_contents(record: Record) -> Contents:
    settings = record.settings
    has_control = settings.control.kind != "none"
    metrics = record.metrics or [
        name for name in _FORMAT_1_METRICS.split() if name != "twonn" or settings.metrics.twonn
    ]
    order = {
        "condition": CONDITIONS,
        "view": settings.views,
        "metric": metrics,
        "subspace": ["top", "random"],
    }

    def table(name: str, keys: tuple[str, ...], columns: tuple[Column, ...]) -> Table:
        own_order = {key: order[key] for key in keys if key in order}
        return Table(name, name, keys, columns, record.table_rows.get(name), own_order)

    tables = [
        table("samples", SAMPLES.keys, SAMPLES.columns + _columns(metrics)),
        table("profile", PROFILE.keys, PROFILE.columns),
        table("sinks", SINKS.keys, SINKS.columns),
    ]
    arrays = [Arrays("spectra", "")]
    figures = ["profile", "scree", "cumulative", "spectrum_map", *(["gap"] if has_control else [])]
    made_by = ["spectrum", "mean_cosine", "tokens"]
    if settings.metrics.twonn:
        made_by.append("twonn")
    if settings.metrics.halves:
        made_by.append("halves")
        arrays.append(Arrays("halves", ""))
        figures.append("convergence")
    if settings.keep.states or settings.keep.components:
        arrays.append(Arrays("kept", "", is_large=True))
    if settings.ablation.kind != "none":
        made_by.append("projection")
        tables.append(table("ablation", ("layer", "subspace", "k"), _columns(_ABLATION.split())))
        tables.append(table("functional", ("layer",), _columns(_FUNCTIONAL.split())))
        figures.append("ablation")
    return Contents(
        tables={each.name: each for each in tables},
        arrays={each.name: each for each in arrays},
        figures=figures,
        made_by=dict.fromkeys(made_by, 1),
    )


def earlier_notes(record: Record) -> list[Note]:
    warnings = [_note(text, is_warning=True) for text in record.warnings]
    return warnings + [_note(text, is_warning=False) for text in record.notes]


def check_format_1(tables: dict[str, pd.DataFrame], spectra: dict, record: Record) -> None:
    """It did not count its rows, but its settings say how many there must be."""
    settings = record.settings
    conditions = 1 if settings.control.kind == "none" else 2
    layers = len(next(iter(spectra.values())))
    curves = len(settings.views) * layers
    metrics = len(tables["samples"].columns) - len(SAMPLES.columns)
    windows = conditions * record.text.samples * settings.sample.pool
    is_whole = {
        "samples": len(tables["samples"]) == conditions * record.text.samples * curves,
        "profile": len(tables["profile"]) == (2 * conditions - 1) * metrics * curves,
        "sinks": (tables["sinks"]["position"] == 0).sum() == windows,
    }
    if "functional" in tables:
        ablated = len(settings.ablation.layers or range(record.model.blocks))
        is_whole["functional"] = len(tables["functional"]) == ablated
        is_whole["ablation"] = (tables["ablation"]["subspace"] == "random").sum() == ablated
    for name, whole in is_whole.items():
        if not whole:
            raise ValueError(f"{name}.csv lacks rows")


def _columns(names: list[str]) -> tuple[Column, ...]:
    """Without meanings, which the report takes from today's columns of the same names."""
    return tuple(
        Column(
            name,
            label=name,
            meaning="",
            is_count=name in _COUNTS,
            is_text=name == "subspace",
            follows_threshold=name in (*_COUNTS, "effdim_fraction"),
        )
        for name in names
    )


def _note(text: str, is_warning: bool) -> Note:
    for kind, pattern in _KINDS.items():
        match = re.match(pattern, text)
        if match:
            return Note(kind, text, match.groupdict().get("view"), is_warning)
    return Note("other", text, None, is_warning)
