"""From settings to the windows of each condition. It needs no weights."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from effdim.corpus.controls import control_window
from effdim.corpus.cutting import text_tokens_per_window
from effdim.corpus.reading.sources import read_records
from effdim.corpus.records import Record
from effdim.corpus.sampling import Corpus, cut_samples
from effdim.corpus.settings import SampleSettings
from effdim.corpus.window import Sample, Window
from effdim.errors import EffdimError
from effdim.measuring.extra import extra_metrics
from effdim.measuring.keys import model_key
from effdim.measuring.log import Journal
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantity import Extent
from effdim.messages import Progress, Warn, no_progress
from effdim.messages.wording import counted
from effdim.models.checkpoint import Checkpoint
from effdim.models.device import resolve_device
from effdim.models.network import Network, untrained_network
from effdim.settings import AblationSettings, Settings
from effdim.storage.disk import check_disk


@dataclass(frozen=True)
class Weights:
    key: list[Any]
    build: Callable[[], Network] | None = None  # None for the measured model's own


@dataclass(frozen=True)
class Condition:
    name: str
    samples: list[Sample]
    weights: Weights

    @property
    def windows(self) -> list[Window]:
        return [window for sample in self.samples for window in sample]


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with everything resolved
    checkpoint: Checkpoint
    corpus: Corpus
    conditions: list[Condition]  # the real one first
    ablation_windows: list[Window]
    warnings: list[str]
    seconds: float  # that reading took

    def extent(self, windows: list[Window]) -> Extent:
        """By the config, which may count a final norm that is not there."""
        layers = self.checkpoint.blocks + (2 if self.settings.site == "residual" else 0)
        tokens = sum(int(window.counted.sum()) for window in windows)
        rows = tokens if self.settings.sample.rows == "all" else len(windows)
        return Extent(layers, rows, self.checkpoint.width or 0)

    @property
    def kept_bytes(self) -> int:
        extent, kept = self.extent(self.conditions[0].windows), quantities_of(self.settings, True)
        return sum(quantity.stored(extent, self.settings) for quantity in kept.values())

    def check_disk(self, folders: list[Path]) -> None:
        """That the kept arrays fit in the cache, and in each of these folders."""
        if self.kept_bytes:
            folders = list(filter(None, [self.settings.cache.folder, *folders]))
            check_disk(self.kept_bytes, folders, "Lower keep.states, or drop keep.components.")


def prepare(
    settings: Settings,
    checkpoint: Checkpoint,
    texts: list[Record] | None = None,
    progress: Progress = no_progress,
) -> Plan:
    """`texts` stands in for `dataset.source`. Every mistake that needs no weights shows here."""
    settings, journal = (
        fitted_to_model(settings, checkpoint),
        Journal(progress, list(checkpoint.warnings)),
    )
    extra_metrics(settings.metrics.extra)  # to find a wrong path now
    if resolve_device(settings.device).type != "cuda" and settings.model.tf32:
        journal.warn("model.tf32 has no effect without a CUDA device.")
    if settings.model.is_16_bit:
        journal.warn(
            f"Counts in {settings.model.dtype} are less exact: its rounding depends on the device "
            "and the attention kernel, and can move them by 5% or more. Confirm them in float32."
        )
    read = partial(_read, settings, checkpoint, texts, progress)
    with journal.timed("read"):
        held_back = _ablation_windows(settings, read) if settings.ablation.kind != "none" else []
        corpus = read(settings.sample, journal.warn)
        conditions = [Condition("real", corpus.samples, Weights(model_key(checkpoint, settings)))]
        if settings.control.kind != "none":
            conditions.append(_control(conditions[0], settings, checkpoint, journal.warn))
    if corpus.is_chat:  # which is never packed, whatever the setting says
        if settings.model.bos != "auto":
            raise EffdimError("A chat's template decides its special tokens. Use model.bos=auto.")
        settings = replace(settings, dataset=replace(settings.dataset, pack=False))
    seconds = journal.seconds["read"]
    return Plan(settings, checkpoint, corpus, conditions, held_back, journal.warnings, seconds)


def fitted_to_model(settings: Settings, checkpoint: Checkpoint) -> Settings:
    """The settings with their window length resolved, and checked against the model's config."""
    sample = replace(settings.sample, length=checkpoint.window_length(settings.sample.length))
    body = text_tokens_per_window(checkpoint.vocabulary, settings.dataset, sample)
    _check_blocks(settings.control.block_size, body)
    if settings.ablation.kind != "none":
        _check_ablation(settings.ablation, checkpoint)
    return replace(settings, sample=sample, model=settings.model.with_step())


def _read(
    settings: Settings,
    checkpoint: Checkpoint,
    texts: list[Record] | None,
    progress: Progress,
    sample: SampleSettings,
    warn: Warn,
) -> Corpus:
    dataset, folder = settings.dataset, settings.cache.folder
    downloads = folder / "texts" if folder else None

    def source() -> Generator[Record, None, None]:
        yield from read_records(dataset, downloads, warn) if texts is None else texts

    vocabulary = checkpoint.vocabulary
    corpus = cut_samples(source, vocabulary, dataset, sample, warn, settings.seed, progress)
    checkpoint.check_ids(corpus.samples)
    return corpus


def _control(real: Condition, settings: Settings, checkpoint: Checkpoint, warn: Warn) -> Condition:
    control, seed, windows = settings.control, settings.seed, real.windows
    if control.kind == "untrained":
        build = partial(untrained_network, checkpoint, settings.device, seed)
        weights = Weights(model_key(checkpoint, settings, untrained=True), build)
        return Condition("control", real.samples, weights)
    _check_blocks(control.block_size, max(len(window.body) for window in windows))
    ordinary = checkpoint.vocabulary.ordinary
    changed = [control_window(w, control.kind, seed, ordinary, control.block_size) for w in windows]
    if same := sum(np.array_equal(a.ids, b.ids) for a, b in zip(windows, changed, strict=True)):
        warn(f"The control leaves {same} of {counted(len(windows), 'window')} as they were.")
    checkpoint.check_ids([changed])
    pool = settings.sample.pool
    samples = [changed[start : start + pool] for start in range(0, len(changed), pool)]
    return Condition("control", samples, real.weights)


def _ablation_windows(
    settings: Settings, read: Callable[[SampleSettings, Warn], Corpus]
) -> list[Window]:
    """The text's first windows: those to fit on, then those to evaluate on."""
    needed = settings.ablation.fit_windows + settings.ablation.eval_windows
    singly = replace(settings.sample, count=needed, pool=1, stride=None)
    # Reading the run's own samples gives the warnings that apply.
    samples = read(singly, lambda message: None).samples
    if len(samples) < needed:
        raise EffdimError(
            f"ablation=project needs {needed} windows, and the text fills {len(samples)}.\n"
            "Lower ablation.fit_windows, ablation.eval_windows or sample.length."
        )
    return [window for (window,) in samples]


def _check_blocks(block_size: int | None, tokens: int) -> None:
    if block_size is not None and block_size >= tokens:
        raise EffdimError(
            f"control.block_size={block_size} makes one block of a window's {tokens} tokens, "
            "which leaves nothing to permute. Use smaller blocks."
        )


def _check_ablation(ablation: AblationSettings, checkpoint: Checkpoint) -> None:
    name = checkpoint.settings.id
    if not checkpoint.is_causal:
        raise EffdimError(
            f"ablation=project needs a causal language model, and {name} "
            f"({checkpoint.config.model_type}) is not one. Use ablation=none."
        )
    if max(ablation.layers or [0]) > checkpoint.blocks:
        raise EffdimError(
            f"ablation.layers must lie between 0 and {checkpoint.blocks}, the last block of {name}."
        )
