"""How many components the model needs, and the damage from keeping fewer."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import BAR, GUIDE, colour_bar, panels, whole_numbers
from effdim.runs.data import RunData
from effdim.runs.labels import flat_settings

FLOOR = 1e-6  # nats; a log axis cannot show 0


def ablation_figure(run: RunData) -> Figure:
    values = flat_settings(run.settings)
    needs = run.tables["functional"]
    tolerance = values["ablation.tolerance"]
    figure, ((sizes, damage),) = panels(
        1,
        2,
        f"{values['model']} on {values['dataset']}: basis from {values['ablation.fit_windows']} "
        f"pooled windows without sinks, damage on {values['ablation.eval_windows']} more",
        right=BAR,
    )
    functional = f"functional (KL < {tolerance:g} nats, steps of {needs['resolution'].max()})"
    effdim = f"effdim of the same basis at {run.settings.threshold:g}"
    sizes.plot(
        needs["layer"],
        needs["functional_dim"],
        "D-",
        color=PALETTE[2],
        markersize=4,
        label=functional,
    )
    sizes.plot(needs["layer"], needs["effdim"], "o-", color=PALETTE[0], markersize=4, label=effdim)
    sizes.set(xlabel="Layer", ylabel="Components", ylim=(0, 1.03 * run.record.model.width))
    sizes.legend(frameon=False, fontsize=9)
    whole_numbers(sizes.xaxis)

    depth = ScalarMappable(Normalize(0, run.layers.blocks), "viridis")
    for (layer, subspace), rows in run.tables["ablation"].groupby(["layer", "subspace"]):
        damage.plot(
            rows["k"],
            np.maximum(rows["kl"], FLOOR),
            ".-" if subspace == "top" else "x",
            color=depth.to_rgba(np.array(layer)),
            linewidth=1,
        )
    damage.plot([], [], "k.-", label="top k")
    damage.plot([], [], "kx", label="random")
    damage.axhline(tolerance, label="tolerance", **GUIDE)
    damage.set(xlabel="Components kept, k", ylabel="KL divergence (nats)", yscale="log")
    damage.legend(frameon=False, fontsize=9)
    whole_numbers(colour_bar(depth, damage, "Layer").ax.yaxis)
    return figure
