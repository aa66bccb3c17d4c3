"""How a task shows itself: plots, MLflow points and sentences, from a stored run."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from effdim.analyses.tasks.tables import CHOICES, FACTS, SCORES
from effdim.corpus.settings import dataset_name
from effdim.geometry.bases import BASES, WHOLE
from effdim.messages.wording import as_text, counted
from effdim.runs.data import RunData
from effdim.runs.display import (
    DEPTH,
    STYLES,
    Display,
    Guide,
    Headline,
    Plot,
    Point,
    layer_line,
    line_of,
)
from effdim.runs.headlines import Estimate, estimate_in
from effdim.settings.task import TEST_SHARE

SCORE_NAMES = {
    "classify": "accuracy",
    "similarity": "Spearman's correlation",
    "retrieval": "nDCG@10",
    "neighbours": "share of neighbours kept",
}
UNITS = {"similarity": "pairs", "retrieval": "queries"}  # the others score records
_POOLINGS = {
    "mean": "the mean of its tokens' states",
    "first": "its first token's state",
    "last": "its last token's state",
}


def score_label(run: RunData) -> str:
    name = SCORE_NAMES[run.settings.task.kind]
    return name if name == "nDCG@10" else name[0].upper() + name[1:]


def choices_of(run: RunData) -> dict[str, dict[Any, Any]]:
    return {row["choice"]: row for row in run.tables[CHOICES.name].to_dict("records")}


def vector_name(row: dict[Any, Any], with_view: bool = False) -> str:
    layer = f"layer {row['layer']}" + (f" in {row['view']}" if with_view else "")
    if row["basis"] == "none":
        return f"{layer}, all {counted(row['k'], 'dimension')}"
    return f"{layer}, {counted(row['k'], 'dimension')} ({row['basis']})"


def plots(run: RunData) -> Iterator[Plot]:
    label = score_label(run)
    best = choices_of(run)["best"]["layer"]
    for view, scores in run.tables[SCORES.name].groupby("view", sort=False):
        view = str(view)
        ranked = scores.dropna(subset="validation").sort_values(
            ["layer", "validation", "k"], ascending=[True, False, True]
        )
        lines = [
            layer_line(run=run, **_looks(rows, f"score_by_layer/{view}"))
            for _, rows in ranked.drop_duplicates(["basis", "layer"]).groupby("basis", sort=False)
        ]
        title = f"{label} by layer, each at its best width"
        yield Plot(title, DEPTH, label, lines, view=view, file="task_by_layer")

        lines = [
            line_of(x=rows["k"], **_looks(rows, f"score_by_width/{view}"))
            for _, rows in scores[scores["layer"] == best].groupby("basis", sort=False)
        ]
        whole = scores[(scores["layer"] == best) & (scores["basis"] == WHOLE)].iloc[0]
        ticks = {int(k) for k in scores["k"] if math.log2(k).is_integer() and k < 0.8 * whole["k"]}
        title = f"{label} by width, in the best layer"
        yield Plot(
            title,
            "Dimensions",
            label,
            lines,
            log_x=True,
            view=view,
            file="task_by_width",
            guides=[Guide("the whole vector's score", y=whole["score"])],
            ticks=[*sorted(ticks), int(whole["k"])],
        )


def _looks(rows: pd.DataFrame, section: str) -> dict[str, Any]:
    basis = rows["basis"].iloc[0]
    return {
        "name": "whole" if basis == WHOLE else basis,
        "rows": rows,
        "y": "score",
        "style": STYLES[[WHOLE, *BASES].index(basis) % len(STYLES)],
        "labels": [vector_name(row) for row in rows.to_dict("records")],
        "key": f"{section}/{basis}",
    }


def extra_points(run: RunData) -> Iterator[Point]:
    for choice, row in choices_of(run).items():
        for name in ("score", "gain", "layer", "k"):
            yield f"choices/{choice}_{name}", row[name], 0


def in_points(difference: Estimate) -> str:
    """Return its size, as in "0.8 points (0.4 to 1.3)"."""
    sign = -100 if difference.value < 0 else 100
    low, high = sorted(sign * (each or 0) for each in difference[1:])
    return f"{sign * difference.value:z.1f} points ({low:z.1f} to {high:z.1f})"


def sentences(run: RunData) -> Iterator[str]:
    choices = choices_of(run)
    default = choices["default"]
    name = SCORE_NAMES[run.settings.task.kind]
    if math.isnan(default["score"]):
        yield "The whole last layer gives every test pair the same cosine."
    elif run.settings.task.kind != "neighbours":
        facts = run.arrays[FACTS.name]
        published = (
            f", and {facts['published']:.3f} on all of test.tsv, of which validation took half"
            if "published" in facts
            else ""
        )
        yield (
            f"With the whole last layer, {name} is {default['score']:.3f} ({default['low']:.3f} to "
            f"{default['high']:.3f}) on {part_words(run, 'test')}{published}."
        )
    row = choices["narrowest"]
    if row["gain_low"] == row["gain_high"]:
        yield f"Validation found nothing narrower surely within {run.settings.task.margin:g}."
        return
    where = vector_name(row, len(run.settings.views) > 1)
    gain = estimate_in(row, "gain")
    yield (
        f"{row['k']} of the {default['k']} dimensions were enough in validation ({where}). On the "
        f"test they {'gain' if gain.value > 0 else 'cost'} {in_points(gain)} of {name}."
    )


def methods(run: RunData) -> Iterator[str]:
    settings = run.settings
    task = settings.task
    facts = run.arrays[FACTS.name]
    modules = ", ".join(facts["modules"].tolist())
    vector = _POOLINGS[settings.sample.rows]
    if "pooling" in facts and modules:
        vector = f"what the model's own modules ({modules}) make of its tokens' states"
        vector += f", with {facts['pooling']} pooling" if str(facts["pooling"]) else ""
    elif modules:
        vector += f", passed through the model's further modules ({modules})"
    yield f"A text's vector in a layer was {vector}, over at most {settings.sample.length} tokens."
    if settings.dataset.only is not None:
        yield f"The task had only the records labelled {as_text(settings.dataset.only)}."
    if settings.dataset.min_tokens > 1:
        yield f"It had no text of under {settings.dataset.min_tokens} tokens."
    prefixes = {"text": settings.dataset.prefix}
    if task.kind == "retrieval":
        prefixes = {"document": settings.dataset.prefix, "query": task.query_prefix}
    for noun, prefix in prefixes.items():
        if prefix:
            yield f"Each {noun} began with {prefix!r}."
    bases = " or ".join(BASES[basis].words for basis in task.bases)
    is_dot = facts.get("is_dot", False) and task.kind != "classify"
    compared = "by their dot products" if is_dot else "at unit length"
    yield f"Vectors were scored whole, and {bases}, and were compared {compared}."
    yield _how_scored(run)
    if task.test is not None:
        yield f"The test records were those of {dataset_name(task.test)}."
    elif task.kind != "retrieval" or task.pair:
        yield f"The test records were a random {TEST_SHARE:.0%} of the source."
    elif "published" in facts:
        yield "Half of the queries of test.tsv served for validation, and the test had the others."
    interval = {"classify": "Wilson", "similarity": "infinitesimal jackknife"}.get(task.kind, "t")
    yield (
        f"Layers, bases and widths were chosen on {part_words(run, 'validation')}, with a margin "
        f"of {task.margin:g}. Scores are on {part_words(run, 'test')}, with 95% {interval} "
        "intervals over them, and gains over the whole last layer are paired."
    )
    if "folds" in facts:
        folds = (
            f"Validation took {facts['folds']} of five folds, each without its own records in the "
            "fit. "
            if facts["folds"]
            else ""
        )
        group = f", or with one {settings.dataset.group}," if settings.dataset.group else ""
        yield (
            f"{folds}A vector had to be within the margin by a one-sided 95% bound. Records with "
            f"one text{group} stayed on one side of every split and counted as one unit, and "
            f"{facts['records/left_out']} that repeated a test record were left out."
        )


def _how_scored(run: RunData) -> str:
    fit = int(run.arrays[FACTS.name]["records/fit"])
    return {
        "classify": "The score is the accuracy of logistic regression (C = 30). It and the "
        f"components were fitted on {fit:,} records.",
        "similarity": "The score is Spearman's correlation of the pairs' similarities with their "
        f"labels. The components were fitted on the {fit:,} texts of the validation pairs.",
        "retrieval": f"The score is nDCG@10 of a search in {fit:,} documents, on which "
        "the components were fitted.",
        "neighbours": f"The score is the share of a record's 10 nearest among {fit:,} fit records, "
        "by the whole last layer, that stay its nearest. The components were fitted on those.",
    }[run.settings.task.kind]


def part_words(run: RunData, part: str) -> str:
    count = int(run.arrays[FACTS.name][f"records/{part}"])
    return f"{count:,} {part} {UNITS.get(run.settings.task.kind, 'records')}"


DISPLAY = Display(
    title="The task's score",
    reading="Test scores with 95% intervals. By layer, each basis has the width that validation "
    "prefers.",
    first_charts={"score_by_layer/*/none": "Task score by layer"},
    plots=plots,
    figure="task",
    extra_points=extra_points,
    headlines={
        "score": Headline("score", lambda x: estimate_in(choices_of(x)["default"], "score")),
        "best_score": Headline("best score", lambda x: estimate_in(choices_of(x)["best"], "score")),
        "narrowest_k": Headline(
            "narrowest width", lambda x: Estimate(choices_of(x)["narrowest"]["k"])
        ),
    },
    sentences=sentences,
    table=CHOICES.name,
    columns=("choice", "layer", "basis", "k", "validation", "score", "low", "high", "gain"),
    doubts=("task", "small_test"),
    methods=methods,
)
