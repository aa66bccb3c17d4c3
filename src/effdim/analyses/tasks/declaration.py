"""What a task needs and what it gives. Only its work imports torch, and so only when it runs."""

from pathlib import Path
from typing import Any

from effdim.analyses.analysis import Analysis, Context, Inputs, Preparation
from effdim.analyses.tasks.comparison import compare_scores, digest_of_test
from effdim.analyses.tasks.display import DISPLAY
from effdim.analyses.tasks.tables import AXES, CHOICES, FACTS, OUTCOMES, SCORES
from effdim.runs.contents import Outputs
from effdim.runs.data import RunData


def prepare(preparation: Preparation) -> Inputs:
    from effdim.analyses.tasks.inputs import task_inputs

    return task_inputs(preparation)


def work(context: Context) -> Outputs:
    from effdim.analyses.tasks.work import score_task

    return score_task(context)


def export(run: RunData, folder: Path, **options: Any) -> str:
    from effdim.analyses.tasks.export import export_embedder

    return export_embedder(run, folder, **options)


ANALYSIS = Analysis(
    switch="task",
    is_on=lambda settings: settings.task.kind != "none",
    work=work,
    version=3,
    prepare=prepare,
    reads=("task.kind", "task.widths", "task.bases", "threshold", "views"),
    applies=("task.margin", "model.is_coarse"),
    follows_model=("sample.length", "sample.rows", "dataset.prefix", "task.query_prefix"),
    needs_last_layer=True,
    has_own_layers=True,  # each layer is an entry, so a whole run serves a run on some
    tables=(SCORES, CHOICES, OUTCOMES),
    arrays=(FACTS, AXES),
    display=DISPLAY,
    compare=compare_scores,
    marks=lambda run: {"test records": digest_of_test(run)[:8]},
    export=export,
)
