"""Every setting, with its check. Hydra's schema and the Python API both use these classes."""

import re
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

from effdim.corpus.settings import ControlSettings, DatasetSettings, SampleSettings
from effdim.errors import EffdimError, require_extra
from effdim.geometry.dimension import check_threshold
from effdim.geometry.views import VIEWS
from effdim.messages.checks import (
    check_at_least,
    check_choice,
    check_distinct_list,
    check_filled,
    check_switch,
)
from effdim.messages.credentials import redact
from effdim.messages.wording import flatten
from effdim.models.settings import ModelSettings


@dataclass
class CacheSettings:
    dir: str = "outputs/cache"
    enabled: bool = True

    @property
    def folder(self) -> Path | None:
        return Path(self.dir).expanduser() if self.enabled else None


@dataclass
class TrackingSettings:
    uri: str | None = None
    experiment: str = "effdim"
    enabled: bool = True
    reuse: bool = True


@dataclass
class MetricSettings:
    twonn: bool = False
    halves: bool = False
    extra: list[Any] = field(default_factory=list)  # import paths, or in Python functions

    def check(self) -> None:
        check_switch("metrics.twonn", self.twonn)
        check_switch("metrics.halves", self.halves)
        is_list = isinstance(self.extra, list)
        if not (is_list and all(isinstance(x, str) or callable(x) for x in self.extra)):
            raise EffdimError(
                f"metrics.extra must be a list, such as [lab.metrics.top10]; got {self.extra!r}."
            )


@dataclass
class KeepSettings:
    states: int = 0
    components: bool = False

    def check(self) -> None:
        check_at_least("keep.states", self.states, 0)
        check_switch("keep.components", self.components)


@dataclass
class FigureSettings:
    layer: int = 5


@dataclass
class AblationSettings:
    kind: str = "none"
    layers: list[int] | None = None
    fit_windows: int = 4
    eval_windows: int = 4
    tolerance: float = 0.05

    def check(self) -> None:
        check_choice("ablation", self.kind, "none", "project")
        if self.kind == "none" and self != AblationSettings():
            raise EffdimError("The ablation's settings have no effect without ablation=project.")
        check_at_least("ablation.fit_windows", self.fit_windows, 1)
        check_at_least("ablation.eval_windows", self.eval_windows, 1)
        if not (isinstance(self.tolerance, Real) and 0 < self.tolerance < float("inf")):
            raise EffdimError(f"ablation.tolerance must be above 0 nats, not {self.tolerance!r}.")
        if self.layers is not None:
            check_distinct_list("ablation.layers", self.layers, "[3,6,9]")
            for layer in self.layers:
                check_at_least("Each of ablation.layers", layer, 0)


@dataclass
class Settings:
    model: ModelSettings = field(default_factory=ModelSettings)
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    control: ControlSettings = field(default_factory=ControlSettings)
    threshold: float = 0.95
    views: list[str] = field(default_factory=lambda: ["raw", "no_sinks"])
    site: str = "residual"
    sample: SampleSettings = field(default_factory=SampleSettings)
    seed: int = 0
    device: str = "auto"
    metrics: MetricSettings = field(default_factory=MetricSettings)
    ablation: AblationSettings = field(default_factory=AblationSettings)
    figures: FigureSettings = field(default_factory=FigureSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    keep: KeepSettings = field(default_factory=KeepSettings)

    def check(self) -> None:
        """Raise EffdimError for any mistake that shows without the model or the text."""
        for group in (self.model, self.dataset, self.control, self.sample, self.ablation):
            group.check()
        check_threshold(self.threshold)
        check_distinct_list("views", self.views, "[raw,no_sinks]")
        for view in self.views:
            check_choice("Each of views", view, *VIEWS)
        check_choice("site", self.site, "residual", "attention", "mlp")
        check_at_least("seed", self.seed, 0)
        check_at_least("figures.layer", self.figures.layer, 0)
        self.metrics.check()
        self.keep.check()
        check_filled("cache.dir", self.cache.dir, "a folder")
        check_filled("tracking.experiment", self.tracking.experiment, "a name")
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(self.device)):
            raise EffdimError(f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device}.")
        self._check_combinations()

    def _check_combinations(self) -> None:
        if self.model.device_map is not None and self.device != "auto":
            raise EffdimError("model.device_map places the model itself. Leave device=auto.")
        if self.sample.stride is not None and not self.dataset.pack:
            raise EffdimError(
                "sample.stride counts tokens of running text. Drop it, or use dataset.pack=true."
            )
        if self.metrics.twonn:
            if self.sample.pool > 1 and self.sample.rows == "all":
                raise EffdimError(
                    "metrics.twonn needs the rows, which pooling does not keep. "
                    "Use sample.pool=1, or sample.rows=last or mean."
                )
            require_extra("skdim", "twonn", "metrics.twonn")
        least = 2 if self.sample.rows == "all" else 4
        if self.metrics.halves and (self.sample.pool % 2 or self.sample.pool < least):
            raise EffdimError(
                f"metrics.halves needs an even sample.pool, {least} or more; got "
                f"{self.sample.pool}. Try sample.pool=16, or preset=corpus."
            )
        counted = (self.site, self.sample.rows, self.sample.tokens)
        if self.ablation.kind != "none" and counted != ("residual", "all", "all"):
            raise EffdimError(
                "ablation=project works on every token of the residual stream. "
                "Use site=residual, sample.rows=all and sample.tokens=all."
            )

    def redacted(self) -> "Settings":
        """As they can be stored: without credentials, and with names in place of functions."""
        dataset = replace(self.dataset, source=redact(self.dataset.source))
        tracking = replace(self.tracking, uri=self.tracking.uri and redact(self.tracking.uri))
        extra = [
            x if isinstance(x, str) else f"{x.__module__}.{x.__name__}" for x in self.metrics.extra
        ]
        metrics = replace(self.metrics, extra=extra)
        return replace(self, dataset=dataset, tracking=tracking, metrics=metrics)

    def flat(self) -> dict[str, Any]:
        """By their dotted keys, without credentials."""
        return flatten(asdict(self.redacted()))


def affects_result(key: str) -> bool:
    """False for the settings that only say where work is done and kept."""
    places = ("device", "model.device_map", "model.trust_remote_code")
    return key not in places and not key.startswith(("cache.", "tracking."))
