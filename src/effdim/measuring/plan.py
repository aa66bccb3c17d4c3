"""From settings to the windows of each condition. It needs no weights."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from effdim.corpus.budget import NOT_ALL, Budget
from effdim.corpus.controls import control_window
from effdim.corpus.cutting import text_tokens_per_window
from effdim.corpus.reading.download import Downloads
from effdim.corpus.reading.sources import read_records
from effdim.corpus.records import Item
from effdim.corpus.room import Room
from effdim.corpus.sampling import Corpus, cut_samples
from effdim.corpus.settings import chosen_draw
from effdim.corpus.window import Sample, Window
from effdim.errors import EffdimError
from effdim.measuring.keys import model_key
from effdim.measuring.log import RunLog
from effdim.measuring.memory import count_rows, host_memory
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantity import Size
from effdim.messages import Progress, Warn
from effdim.messages.wording import counted
from effdim.models.checkpoint import Checkpoint
from effdim.models.device import resolve_device, unused_gpu_warning
from effdim.models.network import Network, running, trained_network, untrained_network
from effdim.models.sites import find_site
from effdim.runs.contents import Note, warning
from effdim.runs.layers import LayerChoice
from effdim.settings import Settings
from effdim.storage.atomic import check_disk

_BYTES_PER_ROW = 400  # of samples.csv, while it is put together


@dataclass(frozen=True)
class Condition:
    name: str
    samples: list[Sample]
    weights_key: list[Any]
    build: Callable[[], Network] | None = None  # None for the measured model's own weights

    @property
    def windows(self) -> list[Window]:
        return [window for sample in self.samples for window in sample]


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with everything resolved
    checkpoint: Checkpoint
    corpus: Corpus
    conditions: list[Condition]  # the real one first
    layers: LayerChoice
    notes: list[Note]
    seconds: float  # that reading took
    inputs: dict[str, Any] = field(default_factory=dict)  # what each analysis has read
    rerun: dict[str, Any] = field(default_factory=dict)  # for the record

    def size(self, windows: list[Window]) -> Size:
        """By the config, which may count a final norm that is not there."""
        count = self.checkpoint.blocks + 1 - self.layers.first
        if self.settings.site == "residual":
            count += 1
        layers = len(self.layers.places(count))
        return Size(layers, count_rows(windows, self.settings), self.checkpoint.width or 0)

    @cached_property
    def kept_bytes(self) -> int:
        if not (self.settings.keep.states or self.settings.keep.components):
            return 0  # without waiting for a module's width
        size = self.size(self.conditions[0].windows)
        size = replace(size, width=_site_width(self.settings, self.checkpoint))
        return sum(each.disk(size, self.settings) for each in quantities_of(self.settings).values())

    def check_disk(self, folders: list[Path]) -> None:
        """That the kept arrays fit in the cache, and in each of these folders."""
        if self.kept_bytes:
            folders = list(filter(None, [self.settings.cache.folder, *folders]))
            check_disk(self.kept_bytes, folders, "Lower keep.states, or drop keep.components.")


def fitted_to_model(settings: Settings, checkpoint: Checkpoint) -> Settings:
    """The settings with their window length resolved, and checked against the model's config."""
    sample = replace(settings.sample, length=checkpoint.window_length(settings.sample.length))
    body = text_tokens_per_window(checkpoint.vocabulary, settings.dataset, sample)
    _check_blocks(settings.control.block_size, body)
    for name, quantity in quantities_of(settings).items():
        if quantity.needs_head:
            check_causal(checkpoint, quantity.switch or name)
    return replace(settings, sample=sample, model=settings.model.with_step())


def check_causal(checkpoint: Checkpoint, purpose: str) -> None:
    if not checkpoint.is_causal:
        raise EffdimError(
            f"{purpose} needs a causal language model, and {checkpoint.settings.id} "
            f"({checkpoint.config.model_type}) is not one. Run without it."
        )


def model_warnings(settings: Settings, checkpoint: Checkpoint) -> list[Note]:
    notes = [warning("model", text) for text in checkpoint.warnings]
    unused_gpu = unused_gpu_warning(settings.device)
    if unused_gpu:
        notes.append(warning("device", unused_gpu))
    if resolve_device(settings.device).type != "cuda" and settings.model.tf32:
        notes.append(warning("device", "model.tf32 has no effect without a CUDA device."))
    if settings.sample.rows == "first" and checkpoint.is_causal and not settings.sample.positions:
        text = (
            "In a causal model the first row has seen nothing of the text after it. "
            "sample.rows=last or mean describes a whole window."
        )
        notes.append(warning("rows", text))
    if settings.model.is_16_bit:
        text = (
            f"Counts in {settings.model.dtype} are less exact: its rounding depends on the device "
            "and the attention kernel, and can move them by 5% or more. Confirm them in float32."
        )
        notes.append(warning("precision", text))
    return notes


def read_corpus(
    settings: Settings,
    checkpoint: Checkpoint,
    texts: Sequence[Item] | None,
    warn: Warn,
    progress: Progress,
) -> Corpus:
    """`texts` stands in for `dataset.source`."""
    dataset = settings.dataset
    sample = settings.sample
    downloads = Downloads(settings.cache.folder)
    budgets: list[Budget] = []  # one for each reading

    def source() -> Generator[Item, None, None]:
        budget = Budget()
        budgets.append(budget)
        if texts is not None:
            yield from texts
        elif chosen_draw(dataset, sample) == "auto":
            yield from read_records(dataset, downloads, warn, budget)
        else:
            yield from read_records(dataset, downloads, warn)

    width = _site_width(settings, checkpoint) if sample.pool == "auto" else 0
    room = Room(host_memory(), _spectra_bytes(settings, checkpoint))
    try:
        corpus = cut_samples(
            source,
            checkpoint.vocabulary,
            dataset,
            sample,
            warn,
            settings.seed,
            progress,
            width,
            room,
        )
    except EffdimError as error:
        if all(budget.was_all for budget in budgets):
            raise
        raise EffdimError(f"{error}\n{NOT_ALL}") from None
    checkpoint.check_ids(corpus.samples)
    if all(budget.was_all for budget in budgets):
        return corpus
    warn(NOT_ALL)
    return replace(corpus, is_from_all=False)


def _spectra_bytes(settings: Settings, checkpoint: Checkpoint) -> int:
    """Return about what a run holds of each sample, in both conditions."""
    sample = settings.sample
    layers = len(settings.layers or range(checkpoint.blocks + 2))
    ceiling = checkpoint.width or 0
    if sample.pool == 1:
        ceiling = min(ceiling, sample.length or 0)
    return 2 * len(settings.views) * layers * (8 * ceiling + _BYTES_PER_ROW)


def _site_width(settings: Settings, checkpoint: Checkpoint) -> int:
    """The one case in which a plan needs the model: no config gives a submodule's width."""
    if checkpoint.width and not settings.site.startswith("module:"):
        return checkpoint.width
    head = any(quantity.needs_head for quantity in quantities_of(settings).values())
    network = trained_network(checkpoint, settings.device, head)  # which stays loaded for the run
    with running(network.model, settings.model.tf32):
        return find_site(network, settings.site).width


def fitted_to_corpus(settings: Settings, corpus: Corpus) -> Settings:
    """The settings with what the text decided: the pool's size, and that chats are not packed."""
    sample = replace(settings.sample, pool=len(corpus.samples[0]))
    if settings.sample.pool == "all":
        sample = replace(sample, count=1)
        replace(settings, sample=sample).check_halves()
    if corpus.is_chat and settings.model.bos != "auto":
        raise EffdimError("A chat's template decides its special tokens. Use model.bos=auto.")
    dataset = replace(settings.dataset, pack=settings.dataset.pack and not corpus.is_chat)
    return replace(settings, dataset=dataset, sample=sample)


def conditions_of(
    corpus: Corpus, settings: Settings, checkpoint: Checkpoint, log: RunLog
) -> list[Condition]:
    real = Condition("real", corpus.samples, model_key(checkpoint, settings))
    control = settings.control
    if control.kind == "none":
        return [real]
    if control.kind == "untrained":
        head = any(quantity.needs_head for quantity in quantities_of(settings).values())
        build = partial(untrained_network, checkpoint, settings.device, settings.seed, head)
        key = model_key(checkpoint, settings, untrained=True)
        return [real, Condition("control", real.samples, key, build)]

    windows = real.windows
    _check_blocks(control.block_size, max(len(window.body) for window in windows))
    ordinary = checkpoint.vocabulary.ordinary
    positions = settings.sample.positions
    changed = [
        control_window(window, control.kind, settings.seed, ordinary, control.block_size, positions)
        for window in windows
    ]
    same = sum(np.array_equal(a.ids, b.ids) for a, b in zip(windows, changed, strict=True))
    if same:
        text = f"The control leaves {same} of {counted(len(windows), 'window')} as they were."
        log.add(warning("control", text))
    checkpoint.check_ids([changed])
    pool = len(real.samples[0])
    samples = [changed[start : start + pool] for start in range(0, len(changed), pool)]
    return [real, Condition("control", samples, real.weights_key)]


def _check_blocks(block_size: int | None, tokens: int) -> None:
    if block_size is not None and block_size >= tokens:
        raise EffdimError(
            f"control.block_size={block_size} makes one block of a window's {tokens} tokens, "
            "which leaves nothing to permute. Use smaller blocks."
        )
