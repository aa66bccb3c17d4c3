"""What skipping blocks needs, what it gives, and how that is shown."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from effdim.analyses.ablation_windows import ablation_inputs
from effdim.analyses.analysis import Analysis, Inputs, Preparation, on_first_use
from effdim.analyses.skipping.tables import (
    BLOCKS,
    COSINE,
    DROPPED,
    PREDICTIONS,
    PRUNING,
    blocks_to_drop,
)
from effdim.corpus.reference import reference_window
from effdim.errors import EffdimError
from effdim.messages.wording import counted
from effdim.runs.data import RunData
from effdim.runs.display import DEPTH, Display, Headline, Plot, Point, layer_line, line_of
from effdim.runs.headlines import Estimate, estimate_in
from effdim.settings import Settings

if TYPE_CHECKING:
    from effdim.models.checkpoint import Checkpoint


def check(settings: Settings, checkpoint: "Checkpoint") -> None:
    blocks = checkpoint.blocks
    drop = blocks_to_drop(settings.ablation.drop, blocks)
    if drop >= blocks:
        remedy = f"Use ablation.drop={blocks - 1} or less." if blocks > 1 else "Use ablation=none."
        raise EffdimError(
            f"{checkpoint.settings.id} has {counted(blocks, 'block')}, so dropping {drop} "
            f"would leave none. {remedy}"
        )


def prepare(preparation: Preparation) -> Inputs:
    """The last window is for checking an export, which also needs the model's origin."""
    checkpoint = preparation.checkpoint
    inputs = ablation_inputs(preparation)
    vocabulary = checkpoint.vocabulary
    tokens = max(map(len, inputs.windows)) - len(vocabulary.prefix) - len(vocabulary.suffix)
    windows = [*inputs.windows, reference_window(vocabulary, tokens)]
    return replace(inputs, windows=windows, data="files" if checkpoint.module is None else "loaded")


def plots(run: RunData) -> Iterator[Plot]:
    blocks = run.tables[BLOCKS.name]
    pruning = run.tables[PRUNING.name]
    gone = (pruning["layer"] - 1).tolist()
    kl = layer_line("KL divergence", run, blocks, "kl", key="blocks/kl", marked=gone)
    cosine = layer_line(
        "cosine distance", run, blocks, COSINE.name, key=f"blocks/{COSINE.name}", marked=gone
    )
    by_block = partial(Plot, x=DEPTH, log_y=True, marks="dropped")
    yield by_block("Each block skipped", y="KL divergence (nats)", lines=[kl], file="blocks")
    yield by_block("Each block's input and output", y=COSINE.label, lines=[cosine])

    in_turn = partial(
        line_of, rows=pruning, x=pruning["dropped"], labels=pruning["layer"].astype(str).tolist()
    )
    lines = [
        in_turn("KL divergence", y="kl", key="pruning/kl"),
        in_turn("rise in loss", y="loss_rise", key="pruning/loss_rise", style="dotted"),
    ]
    title = "Dropped in turn, by block number"
    yield Plot(title, DROPPED.label, "Nats", lines, file="pruning", shows_labels=True)


def extra_points(run: RunData) -> Iterator[Point]:
    for row in run.tables[BLOCKS.name].to_dict("records"):
        yield "blocks/loss_rise", row["loss_rise"], row["layer"]
    for row in run.tables[PRUNING.name].to_dict("records"):
        yield "pruning/layer", row["layer"], row["dropped"]


def headline(run: RunData) -> Estimate:
    return estimate_in(run.tables[PRUNING.name].iloc[-1], "loss_rise")


def sentences(run: RunData) -> Iterator[str]:
    blocks = run.tables[BLOCKS.name].set_index("layer")
    order = run.tables[PRUNING.name]["layer"]
    rise = headline(run)
    yield (
        f"Dropping {len(order)} of {len(blocks)} blocks ({', '.join(map(str, order))}) "
        f"{'raises' if rise.sign > 0 else 'changes'} the loss by {rise.text()} nats, on windows "
        "that did not choose them."
    )
    costs = {block: estimate_in(row, "kl").text() for block, row in blocks.iterrows()}
    dearest = blocks["kl"].idxmax()
    cheapest = blocks["kl"].idxmin()
    yield (
        f"Skipped alone, block {dearest} costs most, with a KL divergence of {costs[dearest]} "
        f"nats, and block {cheapest} least, with {costs[cheapest]}."
    )
    least_turned = blocks[COSINE.name].idxmin()
    yield (
        f"The cosine distance would {'also ' if least_turned == cheapest else ''}pick block "
        f"{least_turned}, which costs {costs[least_turned]}."
    )


def methods(run: RunData) -> Iterator[str]:
    ablation = run.settings.ablation
    intervals = ", with 95% t intervals over them" if ablation.eval_windows > 1 else ""
    yield (
        "Blocks were skipped by handing on their input, without retraining: each alone, and then "
        f"{len(run.tables[PRUNING.name])} in turn, each time the one that left the least KL "
        f"divergence from the intact model on {counted(ablation.fit_windows or 0, 'window')}. The "
        f"damage was measured on {counted(ablation.eval_windows, 'further window')}{intervals}."
    )


ANALYSIS = Analysis(
    switch="ablation=skip",
    is_on=lambda settings: settings.ablation.kind == "skip",
    work=on_first_use("skipping.work:skip_blocks"),
    version=2,
    check=check,
    prepare=prepare,
    reads=("model.tf32",),
    applies=("ablation.fit_windows", "ablation.drop"),
    needs_head=True,
    has_own_layers=True,
    tables=(BLOCKS, PRUNING),
    arrays=(PREDICTIONS,),
    display=Display(
        title="Blocks that the model needs",
        reading="The KL divergence is the measured damage of skipping a block. The cosine distance "
        "is the usual stand-in for it, and can mislead. Blocks are dropped in an order that is "
        "chosen on other windows than those shown.",
        plots=plots,
        figure="skipping",
        extra_points=extra_points,
        headlines={"loss_rise": Headline("rise in loss", headline)},
        sentences=sentences,
        methods=methods,
        table=PRUNING.name,
    ),
    export=on_first_use("skipping.export:export_pruned"),
)
