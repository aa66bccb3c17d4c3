"""What the projection needs, what it gives, and how that is shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from effdim.analyses.ablation_windows import ablation_inputs
from effdim.analyses.analysis import Analysis, Inputs, Preparation, on_first_use
from effdim.analyses.projection.tables import FUNCTIONAL, TRIALS
from effdim.errors import EffdimError
from effdim.messages.wording import counted, layer_list
from effdim.runs.data import RunData
from effdim.runs.display import DEPTH, Display, Guide, Headline, Line, Plot, Point, layer_line
from effdim.runs.headlines import Estimate
from effdim.settings import Settings

if TYPE_CHECKING:
    from effdim.models.checkpoint import Checkpoint


def check(settings: Settings, checkpoint: "Checkpoint") -> None:
    if max(settings.ablation.layers or [0]) > checkpoint.blocks:
        raise EffdimError(
            f"ablation.layers must lie between 0 and {checkpoint.blocks}, the last block of "
            f"{checkpoint.settings.id}."
        )


def prepare(preparation: Preparation) -> Inputs:
    return ablation_inputs(preparation, rows=preparation.checkpoint.width or 0)


def plots(run: RunData) -> Iterator[Plot]:
    needs = run.tables[FUNCTIONAL.name]
    sizes = [
        layer_line("needed", run, needs, "functional_dim", key="ablation/functional_dim"),
        layer_line(
            "effdim of the same basis", run, needs, "effdim", style="dotted", key="ablation/effdim"
        ),
    ]
    yield Plot("Components needed", DEPTH, "Components", sizes, from_zero=True, file="functional")
    damage = [
        Line(
            f"{subspace} k",
            rows["k"].tolist(),
            rows["kl"].tolist(),
            "solid" if subspace == "top" else "crosses",
            labels=[f"layer {layer}"] * len(rows),
            layer=int(rows["layer"].iloc[0]),
        )
        for (layer, subspace), rows in run.tables[TRIALS.name].groupby(["layer", "subspace"])
    ]
    guides = [Guide("tolerance", y=run.settings.ablation.tolerance)]
    yield Plot(
        "Damage", "Components kept", "KL divergence (nats)", damage, log_y=True, guides=guides
    )


def extra_points(run: RunData) -> Iterator[Point]:
    needs = run.tables[FUNCTIONAL.name]
    trials = run.tables[TRIALS.name]
    at_threshold = pd.merge(trials, needs, left_on=["layer", "k"], right_on=["layer", "effdim"])
    for row in at_threshold.to_dict("records"):
        for name in ("kl", "loss_rise"):
            yield f"ablation/{name}/{row['subspace']}", row[name], row["layer"]


def headline(run: RunData) -> Estimate:
    return Estimate(
        float(run.tables[FUNCTIONAL.name]["functional_dim"].astype(float).mean(skipna=False))
    )


def sentences(run: RunData) -> Iterator[str]:
    needs = run.tables[FUNCTIONAL.name]
    unknown = needs[needs["functional_dim"].isna()]
    if not unknown.empty:
        yield (
            f"To keep its predictions within {run.settings.ablation.tolerance:g} nats, the model "
            f"needs more in {layer_list(unknown['layer'])} than the fit windows span, which is up "
            f"to {unknown['ceiling'].max()} components."
        )
        return
    most = needs.loc[needs["functional_dim"].idxmax()]
    yield (
        f"To keep its predictions within {run.settings.ablation.tolerance:g} nats, the model "
        f"needs up to {most['functional_dim']} components, in layer {most['layer']}, where "
        f"{most['effdim']} hold the variance."
    )


def methods(run: RunData) -> Iterator[str]:
    ablation = run.settings.ablation
    layers = ", ".join(map(str, run.tables[FUNCTIONAL.name]["layer"]))
    yield (
        f"One at a time, layers {layers} were projected onto their top principal components, "
        f"fitted on {counted(ablation.fit_windows or 0, 'window')} without sinks. A layer's "
        "functional dimension is the fewest components that kept the mean KL divergence from the "
        f"intact model under {ablation.tolerance:g} nats on {ablation.eval_windows} further ones."
    )


ANALYSIS = Analysis(
    switch="ablation=project",
    is_on=lambda settings: settings.ablation.kind == "project",
    work=on_first_use("projection.work:find_functional_dimensions"),
    version=2,
    check=check,
    prepare=prepare,
    reads=("ablation.fit_windows", "seed", "model.tf32"),
    applies=("ablation.layers", "ablation.tolerance", "threshold"),
    needs_head=True,
    has_own_layers=True,
    tables=(TRIALS, FUNCTIONAL),
    display=Display(
        title="Dimensions that the model needs",
        reading="Solid: the fewest components that leave the predictions intact. Dotted: effdim "
        "of the same pooled basis, at each run's own threshold. In the damage, a line is a layer "
        "and a cross a random subspace.",
        plots=plots,
        figure="ablation",
        extra_points=extra_points,
        headlines={"functional_dim": Headline("dimensions needed", headline)},
        sentences=sentences,
        doubts=("projection",),
        methods=methods,
        table=FUNCTIONAL.name,
    ),
)
