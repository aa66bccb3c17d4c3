"""Every setting, with its check. Hydra's schema and the Python API both use these classes."""

import re
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from typing import Any

from effdim.corpus.controls import TOKEN_CONTROLS
from effdim.credentials import redact
from effdim.errors import EffdimError, require_extra
from effdim.geometry.dimension import check_threshold
from effdim.geometry.views import REDUCTIONS, VIEWS


@dataclass
class ModelSettings:
    id: str = "openai-community/gpt2"
    revision: str | None = None
    dtype: str = "float32"
    bos: str = "auto"
    device_map: str | None = None
    tf32: bool = False
    trust_remote_code: bool = False

    def check(self) -> None:
        _filled("model.id", self.id, "a hub id or a folder")
        _one_of("model.dtype", self.dtype, "float32", "bfloat16", "float16", "float64")
        _one_of("model.bos", self.bos, "auto", "always", "never")
        _switch("model.tf32", self.tf32)
        _switch("model.trust_remote_code", self.trust_remote_code)
        if self.device_map is not None:
            strategies = ("auto", "balanced", "balanced_low_0", "sequential")
            _one_of("model.device_map", self.device_map, *strategies)
            require_extra("accelerate", "accelerate", "model.device_map")


@dataclass
class DatasetSettings:
    source: str = "bundled:prose"
    start_at: str | None = None
    newlines: str = "lf"
    encoding: str | None = None
    field: str | None = None
    pack: bool = True

    def check(self) -> None:
        _filled("dataset.source", self.source, "a file, folder, glob or URL")
        _one_of("dataset.newlines", self.newlines, "lf", "keep")
        _switch("dataset.pack", self.pack)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise EffdimError(
                    f"dataset.encoding={self.encoding} is not a text encoding. "
                    "Use a name such as utf-8, cp1252 or gb18030."
                ) from None


@dataclass
class ControlSettings:
    kind: str = "shuffled"
    block_size: int | None = None

    def check(self) -> None:
        _one_of("control", self.kind, *TOKEN_CONTROLS, "untrained", "none")
        if self.kind == "block":
            _at_least("control.block_size", self.block_size, 1)
        elif self.block_size is not None:
            raise EffdimError(
                f"control={self.kind} has no blocks. Use control=block4 with control.block_size."
            )


@dataclass
class SampleSettings:
    count: int = 8
    length: int | None = None
    offset: int = 0
    pool: int = 1
    stride: int | None = None
    rows: str = "all"

    def check(self) -> None:
        _at_least("sample.count", self.count, 1)
        _at_least("sample.offset", self.offset, 0)
        _at_least("sample.pool", self.pool, 1)
        if self.length is not None:
            _at_least("sample.length", self.length, 3)
        if self.stride is not None:
            _at_least("sample.stride", self.stride, 1)
        _one_of("sample.rows", self.rows, "all", *REDUCTIONS)
        if self.rows != "all" and self.pool == 1:
            raise EffdimError(
                f"sample.rows={self.rows} leaves one row a window, which has no variance. "
                "Raise sample.pool, for example to 500."
            )


@dataclass
class CacheSettings:
    dir: str = "outputs/cache"
    enabled: bool = True


@dataclass
class TrackingSettings:
    uri: str | None = None
    experiment: str = "effdim"
    enabled: bool = True
    reuse: bool = True


@dataclass
class MetricSettings:
    twonn: bool = False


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
        _one_of("ablation", self.kind, "none", "project")
        if self.kind == "none" and self != AblationSettings():
            raise EffdimError("The ablation's settings have no effect without ablation=project.")
        _at_least("ablation.fit_windows", self.fit_windows, 1)
        _at_least("ablation.eval_windows", self.eval_windows, 1)
        if not (isinstance(self.tolerance, Real) and 0 < self.tolerance < float("inf")):
            raise EffdimError(f"ablation.tolerance must be above 0 nats, not {self.tolerance!r}.")
        if self.layers is not None:
            _distinct_list("ablation.layers", self.layers, "[3,6,9]")
            for layer in self.layers:
                _at_least("Each of ablation.layers", layer, 0)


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

    def check(self) -> None:
        """Raise EffdimError for any mistake that shows without the model or the text."""
        for group in (self.model, self.dataset, self.control, self.sample, self.ablation):
            group.check()
        check_threshold(self.threshold)
        _distinct_list("views", self.views, "[raw,no_sinks]")
        for view in self.views:
            _one_of("Each of views", view, *VIEWS)
        _one_of("site", self.site, "residual", "attention", "mlp")
        _at_least("seed", self.seed, 0)
        _at_least("figures.layer", self.figures.layer, 0)
        _switch("metrics.twonn", self.metrics.twonn)
        _filled("cache.dir", self.cache.dir, "a folder")
        _filled("tracking.experiment", self.tracking.experiment, "a name")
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
            if self.sample.pool > 1:
                raise EffdimError(
                    "metrics.twonn needs the rows, which pooling does not keep. Use sample.pool=1."
                )
            require_extra("skdim", "twonn", "metrics.twonn")
        if self.ablation.kind != "none" and (self.site, self.sample.rows) != ("residual", "all"):
            raise EffdimError(
                "ablation=project works on every token of the residual stream. "
                "Use site=residual and sample.rows=all."
            )

    def public(self) -> dict[str, Any]:
        """The settings as plain nested values, without credentials."""
        tree = asdict(self)
        tree["dataset"]["source"] = redact(self.dataset.source)
        tree["tracking"]["uri"] = self.tracking.uri and redact(self.tracking.uri)
        return tree


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def affects_result(key: str) -> bool:
    """False for the settings that only say where work is done and kept."""
    places = ("device", "model.device_map", "model.trust_remote_code")
    return key not in places and not key.startswith(("cache.", "tracking."))


def _one_of(key: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise EffdimError(f"{key} must be one of {', '.join(choices)}; got {value!r}.")


def _at_least(key: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EffdimError(f"{key} must be a whole number, {least} or more; got {value!r}.")


def _switch(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise EffdimError(f"{key} must be true or false; got {value!r}.")


def _filled(key: str, value: object, meaning: str) -> None:
    if not isinstance(value, str) or not value.strip():
        raise EffdimError(f"{key} must be {meaning}; got {value!r}.")


def _distinct_list(key: str, value: object, example: str) -> None:
    if not isinstance(value, list) or not value or len(set(map(str, value))) < len(value):
        raise EffdimError(
            f"{key} must be a list without repeats, such as {example}; got {value!r}."
        )
