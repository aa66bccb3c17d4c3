"""The mean next-token loss of a sample, from the pass that gives its states."""

from collections.abc import Iterator

import numpy as np

from effdim.measuring.quantity import Quantity, Rows, Setup
from effdim.runs.contents import Column
from effdim.runs.data import RunData
from effdim.runs.display import Display, Headline, Line, Plot
from effdim.runs.headlines import Estimate, estimate_in
from effdim.runs.labels import condition_names
from effdim.runs.selection import series
from effdim.storage.cache import Entry

LOSS = Column(
    "loss",
    "Loss (nats)",
    "The mean next-token loss of the sample's counted tokens that have a token before them.",
)


class Loss:
    def __init__(self, setup: Setup) -> None:
        self.views = setup.views
        self.total = 0.0
        self.count = 0

    def update(self, rows: Rows) -> None:
        assert rows.losses is not None
        losses = rows.losses[rows.positions > 0]
        self.total += float(losses.sum(dtype=np.float64))
        self.count += len(losses)

    def finish(self) -> dict[str, Entry]:
        mean = np.array(self.total / self.count if self.count else np.nan)
        return {view.name: {LOSS.name: mean} for view in self.views}


def plots(run: RunData) -> Iterator[Plot]:
    """In the measured layers nearest to half-way and to the last block."""
    real = run.samples[run.samples["condition"] == "real"]
    for title, depth in {"nearest half-way": 0.5, "nearest the last block": 1.0}.items():
        distances = np.where(run.layers.depths > 1, np.inf, abs(run.layers.depths - depth))
        place = int(distances.argmin())
        for view in run.settings.views:
            rows = real[(real["view"] == view) & (real["layer"] == run.layers.numbers[place])]
            labels = [f"sample {sample}" for sample in rows["sample"]]
            losses = rows[LOSS.name].tolist()
            counts = rows["effdim"].tolist()
            line = Line(run.layers.names[place], losses, counts, "points", labels=labels)
            yield Plot(f"Each sample, {title}", LOSS.label, "Dimensions", [line], view=view)


def mean_loss(run: RunData, condition: str = "real") -> Estimate:
    return estimate_in(series(run, condition, run.settings.views[0], LOSS.name).iloc[0])


def sentences(run: RunData) -> Iterator[str]:
    losses = [
        f"{mean_loss(run, x).text()} nats ({y})" for x, y in condition_names(run.settings).items()
    ]
    if not np.isnan(mean_loss(run).value):
        yield f"The mean next-token loss is {', against '.join(losses)}."


QUANTITY = Quantity(
    Loss,
    switch="metrics.loss",
    needs_head=True,
    by_layer=(),
    columns=(LOSS,),
    display=Display(
        title="Dimensions against the loss",
        reading="A point is a sample of real text, counted at its run's own threshold. Where the "
        'points slope, effdim.compare(a, b, adjust="loss") compares runs at equal loss.',
        plots=plots,
        headlines={"loss": Headline("loss", mean_loss)},
        sentences=sentences,
        method=(
            "A sample's loss is the mean next-token cross-entropy, in nats, of its counted tokens "
            "that have a token before them, from the same forward pass."
        ),
    ),
)
