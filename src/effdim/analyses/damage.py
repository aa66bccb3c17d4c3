"""The damage that a change does to a model's predictions, as the ablations' tables give it."""

import numpy as np

from effdim.geometry.statistics import interval
from effdim.runs.contents import Column
from effdim.storage.cache import Entry

DAMAGE_COLUMNS = (
    Column("kl", "KL divergence (nats)", "The mean KL divergence from the intact predictions."),
    Column("kl_low", "Low", "The lower end of its 95% interval over the evaluation windows."),
    Column("kl_high", "High", "The upper end of that interval."),
    Column("loss_rise", "Rise in loss (nats)", "The rise in the mean next-token loss."),
    Column(
        "loss_rise_low", "Low", "The lower end of its 95% interval over the evaluation windows."
    ),
    Column("loss_rise_high", "High", "The upper end of that interval."),
)


def damage_values(entry: Entry) -> dict[str, float]:
    """`DAMAGE_COLUMNS`, from `kl` and `loss_rise` by window."""
    values: dict[str, float] = {}
    for name in ("kl", "loss_rise"):
        mean, low, high = (float(each[0]) for each in interval(entry[name][:, np.newaxis]))
        values |= {name: mean, f"{name}_low": low, f"{name}_high": high}
    return values
