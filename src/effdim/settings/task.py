"""The settings of a task, and those that it changes."""

from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from effdim.errors import EffdimError
from effdim.messages.checks import check_at_least, check_choice, check_distinct_list, check_filled

if TYPE_CHECKING:
    from effdim.settings import Settings

TEST_SHARE = 0.3  # of the records, without task.test
# What a task sets unless the user says otherwise. The files in conf/task say the same.
TASK_DEFAULTS: dict[str, Any] = {
    "dataset.pack": False,
    "dataset.min_tokens": 1,
    "dataset.newlines": "keep",  # as an exported embedder will get them
    "sample.pool": "all",
    "sample.rows": "auto",  # a sentence-transformers model's own pooling, else the mean
    "control.kind": "none",
    "views": ["raw"],
    "site": "normed",
}


@dataclass
class TaskSettings:
    kind: str = "none"
    test: str | None = None
    pair: list[str] | None = None
    query_prefix: str | None = None
    widths: list[int] | None = None
    bases: list[str] = field(default_factory=lambda: ["pca", "whitened"])
    margin: float = 0.01

    @property
    def reads_one_column(self) -> bool:
        """As a run without a task does. The others read pairs, or a folder of several files."""
        return self.kind not in ("similarity", "retrieval")

    def check(self) -> None:
        check_choice("task", self.kind, "none", "classify", "similarity", "retrieval", "neighbours")
        if self.kind == "none" and self != TaskSettings():
            raise EffdimError(
                "A task's settings have no effect without one, such as task=classify."
            )
        if self.test is not None:
            check_filled("task.test", self.test, "a file, folder, glob or URL")
        if self.widths is not None:
            check_distinct_list("task.widths", self.widths, "[32,64,128]")
            for width in self.widths:
                check_at_least("Each of task.widths", width, 1)
        check_distinct_list("task.bases", self.bases, "[pca,whitened]")
        for basis in self.bases:
            check_choice("Each of task.bases", basis, "pca", "whitened", "leading")
        is_number = isinstance(self.margin, Real) and not isinstance(self.margin, bool)
        if not (is_number and 0 <= self.margin < 1):
            raise EffdimError(
                f"task.margin must be from 0 to below 1, where 0.01 is one point of the score; got "
                f"{self.margin!r}."
            )
        self._check_pair()
        if self.query_prefix is not None and self.kind != "retrieval":
            raise EffdimError("task.query_prefix belongs to task=retrieval. Use dataset.prefix.")
        if not isinstance(self.query_prefix, str | None):
            raise EffdimError(f"task.query_prefix must be text; got {self.query_prefix!r}.")
        if self.test is not None and self.kind == "retrieval":
            raise EffdimError(
                "task=retrieval tests on its folder's qrels/test.tsv. Drop task.test."
            )

    def _check_pair(self) -> None:
        if self.kind != "similarity":
            if self.pair is not None:
                raise EffdimError("task.pair belongs to task=similarity. Drop it.")
            return
        names = self.pair if isinstance(self.pair, list) else []
        if len(names) != 2 or names[0] == names[1] or not all(isinstance(x, str) for x in names):
            raise EffdimError(
                "task=similarity needs its two columns of text, such as "
                f"'task.pair=[sentence1,sentence2]'; got {self.pair!r}."
            )


def check_task_rules(settings: "Settings") -> None:
    """What a task asks of the other groups."""
    kind = settings.task.kind
    dataset = settings.dataset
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
            "task=retrieval reads a BEIR folder, whose columns are fixed. Drop dataset.field and "
            "dataset.label."
        )
