"""The damage of skipping each block beside its cosine distance, and of dropping blocks in turn."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effdim.analyses.skipping.declaration import BLOCKS, COSINE, DROPPED, PRUNING
from effdim.figures.colours import PALETTE
from effdim.figures.plots import log_scale
from effdim.figures.style import draw_series, finish_panel, panels, whole_numbers
from effdim.messages.wording import counted
from effdim.runs.data import RunData
from effdim.runs.labels import flat_settings


def skipping_figure(run: RunData) -> Figure:
    values = flat_settings(run.settings)
    blocks = run.tables[BLOCKS.name]
    pruning = run.tables[PRUNING.name]
    figure, ((alone, turned, together),) = panels(
        1,
        3,
        f"{values['model']} on {values['dataset']}: order chosen on "
        f"{counted(values['ablation.fit_windows'], 'window')}, damage and its 95% interval on "
        f"{values['ablation.eval_windows']} more",
    )
    kl = _series(blocks, "kl")
    draw_series(alone, blocks["layer"], kl, False, color=PALETTE[0], marker="o")
    cosines = blocks[COSINE.name]
    turned.plot(blocks["layer"], cosines, "o-", color=PALETTE[2], markersize=3.5, linewidth=1.4)
    is_dropped = blocks["layer"].isin(pruning["layer"])
    for axes, heights in ((alone, kl["mean"]), (turned, cosines)):
        ring = {"markerfacecolor": "none", "markersize": 8, "label": "dropped"}
        axes.plot(blocks["layer"][is_dropped], heights[is_dropped], "ko", **ring)
        log_scale(axes)
    alone.legend(frameon=False, fontsize=9)
    _draw_order(together, pruning)

    finish_panel(alone, "Each block skipped", "Block", "KL divergence (nats)")
    finish_panel(turned, "Its input against its output", "Block", COSINE.label)
    finish_panel(together, "Dropped in turn, by block number", DROPPED.label, "Nats")
    for axes in (alone, turned, together):
        whole_numbers(axes.xaxis)
    return figure


def _draw_order(axes: Axes, pruning: pd.DataFrame) -> None:
    styles = {
        "kl": {"color": PALETTE[0], "marker": "o", "label": "KL divergence"},
        "loss_rise": {"color": PALETTE[1], "marker": "s", "ls": "--", "label": "rise in loss"},
    }
    for name, style in styles.items():
        draw_series(axes, pruning["dropped"], _series(pruning, name), False, **style)
    for row in pruning.to_dict("records"):
        place = (row["dropped"], max(row["kl"], row["loss_rise"]))
        axes.annotate(
            row["layer"], place, (0, 5), textcoords="offset points", ha="center", fontsize=8
        )
    axes.update_datalim([(0.5, 0), (len(pruning) + 0.5, 0)])
    axes.legend(frameon=False, fontsize=9, loc="upper left")


def _series(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[[name, f"{name}_low", f"{name}_high"]].set_axis(["mean", "low", "high"], axis=1)
