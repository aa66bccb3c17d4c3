"""The windows that a run needs: the real ones, the control's, and the ablation's."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from effdim.corpus.controls import control_window
from effdim.corpus.reading.sources import Warn, read_records
from effdim.corpus.sampling import Corpus, cut_samples, text_tokens_per_window
from effdim.corpus.settings import SampleSettings
from effdim.corpus.window import Sample, Window
from effdim.errors import EffdimError
from effdim.measuring.workspace import Workspace
from effdim.models.checkpoint import Checkpoint
from effdim.settings import AblationSettings, Settings
from effdim.wording import counted


def fitted_to_model(settings: Settings, checkpoint: Checkpoint) -> Settings:
    """The settings with their window length resolved, and checked against the model's config."""
    sample = replace(settings.sample, length=checkpoint.window_length(settings.sample.length))
    body = text_tokens_per_window(checkpoint.vocabulary, settings.dataset, sample)
    _check_blocks(settings.control.block_size, body)
    if settings.ablation.kind != "none":
        _check_ablation(settings.ablation, checkpoint)
    return replace(settings, sample=sample)


def real_samples(work: Workspace, texts: list[str] | None) -> Corpus:
    return _read(work, texts, work.settings.sample, work.warn)


def control_samples(work: Workspace, samples: list[Sample]) -> list[Sample]:
    control, seed = work.settings.control, work.settings.seed
    if control.kind == "untrained":
        return samples
    windows = [window for sample in samples for window in sample]
    _check_blocks(control.block_size, max(len(window.body) for window in windows))
    ordinary = work.checkpoint.vocabulary.ordinary
    changed = [control_window(w, control.kind, seed, ordinary, control.block_size) for w in windows]
    if same := sum(np.array_equal(a.body, b.body) for a, b in zip(windows, changed, strict=True)):
        work.warn(f"The control leaves {same} of {counted(len(windows), 'window')} as they were.")
    work.checkpoint.check_ids([changed])
    pool = work.settings.sample.pool
    return [changed[start : start + pool] for start in range(0, len(changed), pool)]


def ablation_windows(work: Workspace, texts: list[str] | None) -> list[Window]:
    """The text's first windows, back to back: those to fit on, then those to evaluate on."""
    ablation = work.settings.ablation
    needed = ablation.fit_windows + ablation.eval_windows
    singly = replace(work.settings.sample, count=needed, pool=1, stride=None)
    # Reading the run's own samples gives the warnings that apply.
    samples = _read(work, texts, singly, warn=lambda message: None).samples
    if len(samples) < needed:
        raise EffdimError(
            f"ablation=project needs {needed} windows, and the text fills {len(samples)}.\n"
            "Lower ablation.fit_windows, ablation.eval_windows or sample.length."
        )
    return [window for (window,) in samples]


def _read(work: Workspace, texts: list[str] | None, sample: SampleSettings, warn: Warn) -> Corpus:
    dataset = work.settings.dataset
    records = read_records(dataset, work.downloads, warn) if texts is None else ([t] for t in texts)
    with closing(records):
        corpus = cut_samples(records, work.checkpoint.vocabulary, dataset, sample, warn)
    work.checkpoint.check_ids(corpus.samples)
    return corpus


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
