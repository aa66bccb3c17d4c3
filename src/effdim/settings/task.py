"""The settings of a task, and those that it changes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from effdim.errors import EffdimError
from effdim.geometry.bases import BASES
from effdim.messages.declaration import setting

if TYPE_CHECKING:
    from effdim.settings import Settings

TASKS = ("classify", "similarity", "retrieval", "neighbours")
_ANY = tuple(f"task={kind}" for kind in TASKS)
TEST_SHARE = 0.3  # of the records, without task.test


@dataclass
class TaskSettings:
    kind: str = setting(
        "none", "The task, which the group `task` sets.", keyword="task", choices=("none", *TASKS)
    )
    test: str | None = setting(
        None,
        "A source of held-out records, with the same columns. Null holds out 30%, by `seed`.",
        needs=_ANY,
    )
    pair: list[str] | None = setting(
        None,
        "For `similarity`: the two columns of text. For `retrieval`: a table's columns of "
        "queries and of their documents, in place of a BEIR folder.",
        example="[sentence1,sentence2]",
        needs=("task=similarity", "task=retrieval"),
        must_be=("two columns of text", lambda x: list(map(type, x)) == [str, str]),
    )
    query_prefix: str | None = setting(
        None,
        "For `retrieval`: the queries' prefix, where `dataset.prefix` is the documents'.",
        may_be_blank=True,
        needs=("task=retrieval",),
    )
    widths: list[int] | None = setting(
        None,
        "The widths to score. Null is the powers of two from 16 to below the width, and each "
        "layer's own effdim.",
        least=1,
        example="[32,64,128]",
        needs=_ANY,
    )
    bases: list[str] = setting(
        ["svd", "pca", "whitened"],
        "The bases to score. Also `leading`: the first coordinates, as Matryoshka models are cut.",
        choices=BASES,
        example="[pca,whitened]",
        needs=_ANY,
    )
    margin: float = setting(
        0.01,
        "How far under the best validation score a vector may lie, at 95%, to be good enough.",
        needs=_ANY,
        must_be=(
            "from 0 to below 1, where 0.01 is one point of the score",
            lambda x: type(x) in (int, float) and 0 <= x < 1,
        ),
    )

    @property
    def has_own_intervals(self) -> bool:
        """A task has one sample by design, so nobody need be told that its counts have none."""
        return self.kind != "none"

    def check(self) -> None:
        if self.kind == "similarity" and self.pair is None:
            raise EffdimError(
                "task=similarity needs its two columns of text, such as "
                "'task.pair=[sentence1,sentence2]'."
            )
        if self.test is not None and self.kind == "retrieval" and self.pair is None:
            raise EffdimError(
                "task=retrieval tests on its folder's qrels/test.tsv. Drop task.test."
            )


def check_task_rules(settings: "Settings") -> None:
    """What a task asks of the other groups."""
    kind = settings.task.kind
    dataset = settings.dataset
    if dataset.group is not None and (
        kind == "none" or (kind == "retrieval" and not settings.task.pair)
    ):
        raise EffdimError("dataset.group belongs to a task on a table. Drop it.")
    if kind == "none":
        if settings.sample.rows == "auto":
            raise EffdimError("sample.rows=auto belongs to a task. Use mean, first or last.")
        return
    if dataset.pack or settings.sample.rows == "all":
        raise EffdimError(
            f"A task needs one vector a record. Turn it on with task={kind}, and leave out "
            "dataset.pack=true and sample.rows=all."
        )
    if settings.ablation.kind != "none":
        raise EffdimError(f"task={kind} and ablation={settings.ablation.kind} need a run each.")
    if dataset.start_at or settings.sample.offset:
        raise EffdimError("A task reads every record. Drop dataset.start_at and sample.offset.")
    if kind in ("classify", "similarity") and dataset.label is None:
        what = "classes" if kind == "classify" else "scores"
        raise EffdimError(f"task={kind} needs the column of {what}. Name it with dataset.label=.")
    if kind == "similarity" and (dataset.field, dataset.only) != (None, None):
        raise EffdimError(
            "task=similarity reads every row of task.pair. Drop dataset.field and dataset.only."
        )
    if kind == "retrieval" and (dataset.field, dataset.label) != (None, None):
        raise EffdimError(
            "task=retrieval reads task.pair, or a BEIR folder. Drop dataset.field and "
            "dataset.label."
        )
