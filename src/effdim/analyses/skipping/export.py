"""Writing the pruned model, and checking the written folder against what the run measured."""

from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from effdim.analyses.measured_model import as_markdown, card_opening, measured_checkpoint, staged
from effdim.analyses.skipping.tables import PREDICTIONS, PRUNING
from effdim.corpus.reference import reference_window
from effdim.errors import EffdimError, first_line
from effdim.messages.wording import as_text, counted
from effdim.models.checkpoint import Checkpoint, open_checkpoint
from effdim.models.device import resolve_device
from effdim.models.exporting import NotExportable
from effdim.models.head import Head
from effdim.models.network import release_network, running, trained_network
from effdim.models.pruning import check_generation, save_pruned
from effdim.runs.data import RunData
from effdim.runs.labels import text_words

# Nats a token, on average. With 16 bits or TF32, another device's rounding alone moves that much.
TOLERANCE = 1e-3
COARSE_TOLERANCE = 0.05


def export_pruned(
    run: RunData,
    folder: Path,
    drop: int | None = None,
    model: Any = None,
    tokenizer: Any = None,
    **others: Any,
) -> str:
    """`model` and `tokenizer` are as in `measure`, for a model that its id no longer finds."""
    if others:
        raise EffdimError(
            f"The export of ablation=skip has no option {next(iter(others))}. It takes drop, the "
            "number of blocks to leave out."
        )
    order = run.tables[PRUNING.name]["layer"].tolist()
    drop = len(order) if drop is None else drop
    if isinstance(drop, bool) or not isinstance(drop, Integral) or not 1 <= drop <= len(order):
        raise EffdimError(
            f"drop must be a whole number from 1 to {len(order)}, as far as the run measured; got "
            f"{drop!r}. To drop more, run again with a larger ablation.drop."
        )
    gone = order[:drop]
    blocks = f"block{'s' if drop > 1 else ''} {', '.join(map(str, gone))}"
    device = _device(run)
    checkpoint = _source(run, model, tokenizer)
    with staged(folder, checkpoint, f"{checkpoint.settings.id} without {blocks}") as staging:
        release_network()  # so that only one copy of the weights is held at a time
        sizes = save_pruned(checkpoint, gone, staging, device)
        loss = _checked_loss(run, len(gone), checkpoint, staging, device)
        (staging / "README.md").write_text(_model_card(run, len(gone), blocks, sizes), "utf-8")
    return (
        f"Wrote {folder}: {counted(checkpoint.blocks - drop, 'block')}, without {blocks}. Loaded "
        f"back, it has the measured loss of {loss:.4f} nats on the text that checks it."
    )


def _device(run: RunData) -> str:
    """The run's, if this machine has it."""
    try:
        return str(resolve_device(run.settings.device))
    except EffdimError:
        return "auto"


def _source(run: RunData, model: Any, tokenizer: Any) -> Checkpoint:
    from_files = str(run.arrays[PREDICTIONS.name]["origin"]) == "files"
    # A loaded model may have been trained since. Only a fine check could tell it from its files.
    if model is None and not from_files and run.settings.model.is_coarse:
        raise EffdimError("The run measured a loaded model: pass that as model=, with tokenizer=.")
    return measured_checkpoint(run, from_files, model, tokenizer)


def _checked_loss(run: RunData, drop: int, source: Checkpoint, folder: Path, device: str) -> float:
    """The written model's mean loss over the stored windows, if each token's is as measured."""
    stored = run.arrays[PREDICTIONS.name]
    windows = np.split(stored["ids"], stored["lengths"].cumsum()[:-1])
    settings = replace(source.settings, id=str(folder), revision=None, tokenizer=None)
    try:
        written = open_checkpoint(settings)
        network = trained_network(written, device, head=True)
    except EffdimError as error:
        cause = first_line(error).replace(str(folder), "the folder").rstrip(".")
        raise NotExportable(f"it does not load back ({cause})") from None
    vocabulary = written.vocabulary
    tokens = len(stored["ids"]) - len(vocabulary.prefix) - len(vocabulary.suffix)
    is_bundled = run.contents.made_by["skipping"] > 1  # earlier runs hold the user's own windows
    if is_bundled and not np.array_equal(reference_window(vocabulary, tokens).ids, stored["ids"]):
        raise NotExportable("its tokenizer has changed since the run", "Run it again.")
    losses = []
    with running(network.model, settings.tf32):
        head = Head(network, "ablation=skip")
        for window in windows:
            ids = torch.from_numpy(window)[None].to(network.device)
            losses.append(head.losses(head.input_of(ids), ids)[0].numpy())
    difference = np.abs(np.concatenate(losses) - stored[f"losses/{drop}"]).mean()
    if not difference <= (COARSE_TOLERANCE if settings.is_coarse else TOLERANCE):
        raise NotExportable(
            f"loaded back, its losses are {difference:.2g} nats a token from the measured ones",
            "Pass the very model that was measured as model=, without hooks.",
        )
    with running(network.model):
        check_generation(network)
    return float(np.mean([each.mean() for each in losses]))


def _model_card(run: RunData, drop: int, blocks: str, sizes: list[int]) -> str:
    row = run.tables[PRUNING.name].iloc[drop - 1]
    factor, low, high = np.exp(row[["loss_rise", "loss_rise_low", "loss_rise_high"]].astype(float))
    before = np.exp(run.arrays[PREDICTIONS.name].get("intact_loss", np.nan))
    cells = [f"{each:.4g}".replace("nan", "not recorded") for each in (before, before * factor)]
    interval = f" (95% interval {low:.3g} to {high:.3g})" if low > 0 else ""
    text = as_markdown(text_words(run.settings.dataset.source))
    if run.settings.dataset.only is not None:
        text += f", only the records labelled {as_markdown(as_text(run.settings.dataset.only))}"
    return f"""{card_opening(run, f"without {blocks}", library_name="transformers")}
Its weights are not retrained, and keep their licence. Blocks count from 1.

| | Before | After |
|---|---|---|
| Blocks | {run.layers.blocks} | {run.layers.blocks - drop} |
| Parameters | {sizes[0]:,} | {sizes[1]:,} |
| Perplexity | {cells[0]} | {cells[1]} |

The perplexity is {factor:.3g} times what it was{interval}. It was measured on
{counted(run.settings.ablation.eval_windows, "window")} of up to {run.settings.sample.length} tokens
of {text}, which did not choose the blocks. Other text may suffer more.

Measured and exported with effdim {run.record.versions["effdim"]}.
"""
