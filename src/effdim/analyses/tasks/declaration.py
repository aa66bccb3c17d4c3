"""What a task needs and what it gives. Only its work imports torch, and so only when it runs."""

from effdim.analyses.analysis import Analysis, on_first_use
from effdim.analyses.tasks.comparison import compare_scores, digest_of_test
from effdim.analyses.tasks.display import DISPLAY
from effdim.analyses.tasks.tables import AXES, CHOICES, FACTS, OUTCOMES, SCORES

ANALYSIS = Analysis(
    switch="task",
    is_on=lambda settings: settings.task.kind != "none",
    work=on_first_use("tasks.work:score_task"),
    version=3,
    prepare=on_first_use("tasks.inputs:task_inputs"),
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
    export=on_first_use("tasks.export:export_embedder"),
)
