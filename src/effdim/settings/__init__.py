"""Every setting, with its check. Hydra's schema and the Python API both use these classes."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from functools import cache, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any

from effdim.corpus.settings import ControlSettings, DatasetSettings, SampleSettings
from effdim.errors import EffdimError, require_extra
from effdim.geometry.dimension import check_threshold
from effdim.geometry.views import VIEWS
from effdim.messages.credentials import masked
from effdim.messages.declaration import UNCHANGED, Setting, declared_in, setting
from effdim.messages.wording import flatten
from effdim.models.settings import ModelSettings
from effdim.settings.ablation import AblationSettings
from effdim.settings.task import TaskSettings, check_task_rules

_PERCENT = re.compile(r"(\d\d?(\.\d+)?|100(\.0+)?)%")


@dataclass
class CacheSettings:
    dir: str = setting(
        "outputs/cache",
        "Measurements, figures and downloaded texts.",
        keyword="cache_dir",
        affects_result=False,
    )
    enabled: bool = setting(
        True, "`false` neither reads nor writes it.", keyword=None, affects_result=False
    )

    @property
    def folder(self) -> Path | None:
        return Path(self.dir).expanduser() if self.enabled else None


@dataclass
class TrackingSettings:
    uri: str | None = setting(
        None,
        "The MLflow store. Null is `MLFLOW_TRACKING_URI`, else SQLite in `outputs/mlflow.db`.",
        keyword=None,
        affects_result=False,
        may_be_blank=True,
    )
    experiment: str | None = setting(
        None,
        "The MLflow experiment. Null is `MLFLOW_EXPERIMENT_NAME` or `MLFLOW_EXPERIMENT_ID`, else "
        "`effdim`.",
        keyword=None,
        affects_result=False,
    )
    enabled: bool = setting(
        True, "`false` logs nothing to MLflow.", keyword=None, affects_result=False
    )
    reuse: bool = setting(
        True,
        "A finished run with the same inputs and settings joins the new sweep instead of being "
        "logged again.",
        keyword=None,
        affects_result=False,
    )


@dataclass
class MetricSettings:
    twonn: bool = setting(
        False, "Adds the `twonn` column. Needs `sample.pool=1`, or one row a window."
    )
    entropy: bool = setting(
        False,
        "Adds [`matrix_entropy`, `uncentred_entropy` and `rankme`](method.md#metrics), on the same "
        "condition as `metrics.twonn`.",
    )
    halves: bool = setting(
        False,
        "Adds [the count of the corpus](method.md#the-count-of-a-corpus). Needs an even "
        "`sample.pool`.",
    )
    extra: list[Any] = setting(
        [],
        "[Your own metrics](training.md#your-own-metric), as import paths.",
        example="[lab.metrics.top10]",
    )
    loss: bool = setting(False, "Adds the next-token [`loss`](blocks.md#loss), for causal models.")
    shares: bool = setting(
        False,
        "Adds the [shares of variance](blocks.md#shares-of-the-variance) between tokens, "
        "positions, windows and labels.",
    )


@dataclass
class KeepSettings:
    states: int = setting(
        0,
        "How many rows of the real condition to [keep](method.md#kept-rows-and-components), for "
        "every layer.",
        keyword="keep_states",
    )
    components: bool = setting(
        False, "Keeps each layer's mean and principal components.", keyword="keep_components"
    )


@dataclass
class FigureSettings:
    layer: int = setting(5, "The layer of the scree plot, or the last block of a shallower model.")


@dataclass
class Settings:
    model: ModelSettings = field(default_factory=ModelSettings)
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    control: ControlSettings = field(default_factory=ControlSettings)
    threshold: float = setting(
        0.95, "The share of variance that the counted components hold, in (0, 1]."
    )
    views: list[str] = setting(
        ["raw", "no_sinks"],
        "Which rows count, and how they are scaled. Also `standardized`, `unit_rows`, "
        "`no_sinks.standardized`, `no_sinks.unit_rows`.",
        choices=VIEWS,
        example="[raw,no_sinks]",
        in_a_task=["raw"],
    )
    site: str = setting(
        "residual",
        "Where the states are taken. Also `attention`, `mlp`, `normed` (every layer through the "
        "final norm), or `module:<path>` (a submodule of each block, such as "
        "`module:mlp.act`).",
        in_a_task="normed",
        must_be=(
            "one of residual, normed, attention, mlp, module:<path>",
            re.compile(r"residual|normed|attention|mlp|module:\S+").fullmatch,
        ),
    )
    sample: SampleSettings = field(default_factory=SampleSettings)
    seed: int = setting(
        0,
        "The seed of the control, a random draw, the kept rows and the ablation's random "
        "subspaces.",
    )
    device: str = setting(
        "auto",
        "CUDA if there is one, else the CPU. Or `cpu`, `cuda`, `cuda:N`, `mps`.",
        must_be=(
            "auto, cpu, cuda, cuda:N or mps",
            re.compile(r"auto|cpu|mps|cuda(:\d+)?").fullmatch,
        ),
        affects_result=False,
    )
    metrics: MetricSettings = field(default_factory=MetricSettings)
    ablation: AblationSettings = field(default_factory=AblationSettings)
    figures: FigureSettings = field(default_factory=FigureSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    keep: KeepSettings = field(default_factory=KeepSettings)
    name: str | None = setting(
        None,
        "The run's name in the report, MLflow, plots and `collect`. It changes no number.",
        affects_result=False,
    )
    layers: list[Any] | None = setting(
        None,
        "The layers to measure: numbers, with -1 for the last, or percents for the nearest block, "
        "as in `[0,50%,100%]`. Null is all.",
        keyword="at_layers",
        example="[0,50%,100%]",
        must_be=(
            "layers' numbers, or percents up to 100%",
            lambda layers: all(type(x) is int or _PERCENT.fullmatch(str(x)) for x in layers),
        ),
    )
    task: TaskSettings = field(default_factory=TaskSettings)
    factors: dict[str, Any] = setting(
        {},
        "[Your own names and values](sweeps.md#factors), as in `+factors.lr=0.001`. They change no "
        "number, and count as swept settings wherever runs differ in them.",
    )

    def check(self) -> None:
        """Raise EffdimError for any mistake that shows without the model or the text."""
        chosen = {f"{x}={getattr(self, x).kind}" for x in ("ablation", "task")}
        for key, declared in declarations().items():
            declared.check(attrgetter(key)(self), chosen)
        for group in (self.dataset, self.control, self.sample, self.ablation, self.task):
            group.check()
        check_threshold(self.threshold)
        check_task_rules(self)
        if self.model.device_map is not None and self.device != "auto":
            raise EffdimError("model.device_map places the model itself. Leave device=auto.")
        if self.sample.stride is not None and not self.dataset.pack:
            raise EffdimError(
                "sample.stride counts tokens of running text. Drop it, or use dataset.pack=true."
            )
        for name in ("twonn", "entropy"):
            if getattr(self.metrics, name) and self.sample.pool != 1 and self.sample.rows == "all":
                raise EffdimError(
                    f"metrics.{name} needs the rows, which pooling does not keep. "
                    "Use sample.pool=1, or sample.rows=last or mean."
                )
        if self.metrics.twonn:
            require_extra("skdim", "twonn", "metrics.twonn")
        self.check_halves()
        counted = (self.site, self.sample.rows, self.sample.tokens, self.sample.positions)
        if self.ablation.kind != "none" and counted != ("residual", "all", "all", None):
            raise EffdimError(
                f"ablation={self.ablation.kind} works on every token of the residual stream. "
                "Use site=residual, sample.rows=all, sample.tokens=all and no sample.positions."
            )

    def check_halves(self) -> None:
        """Check the pool, which the text decides if it is all."""
        least = 2 if self.sample.rows == "all" else 4
        pool = self.sample.pool
        if self.metrics.halves and isinstance(pool, int) and (pool % 2 or pool < least):
            raise EffdimError(
                f"metrics.halves needs an even sample.pool, {least} or more, and the pool has "
                f"{pool:,}. Try sample.pool=16, or preset=corpus."
            )

    @property
    def reads_one_column(self) -> bool:
        """False for the tasks that read pairs, or a folder of several files."""
        return self.task.kind not in ("similarity", "retrieval")

    def redacted(self) -> "Settings":
        """As they can be stored: without credentials, and with names in place of functions."""
        extra = [
            x if isinstance(x, str) else f"{x.__module__}.{x.__name__}" for x in self.metrics.extra
        ]
        return _without_credentials(replace(self, metrics=replace(self.metrics, extra=extra)))

    def assign(self, key: str, value: Any) -> None:
        *groups, name = key.split(".")
        group = reduce(getattr, groups, self)
        (group if isinstance(group, dict) else vars(group))[name] = value

    def flat(self) -> dict[str, Any]:
        """By their dotted keys, without credentials."""
        return flatten(asdict(self.redacted()))


def _without_credentials(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        parts = {key: _without_credentials(each) for key, each in vars(value).items()}
        return replace(value, **parts)
    if isinstance(value, dict):
        return {name: _without_credentials(each) for name, each in value.items()}
    return masked(value) if isinstance(value, str) else value


@cache
def declarations() -> dict[str, Setting]:
    """Return every setting, by its dotted key."""
    return {each.key: each for each in declared_in(Settings)}


def task_defaults() -> dict[str, Any]:
    """Return what a task sets unless the user says otherwise."""
    return {key: x.in_a_task for key, x in declarations().items() if x.in_a_task is not UNCHANGED}


class DeclaredSettings(dict[str, Any]):
    """The values of some settings, by their dotted keys. Asking for any other is a fault."""

    def __init__(self, settings: Settings, keys: Iterable[str]) -> None:
        super().__init__({key: attrgetter(key)(settings) for key in keys})

    def __missing__(self, key: str) -> Any:
        raise KeyError(
            f"{key} is not declared, so the cache would miss its changes. Add it to reads."
        )
