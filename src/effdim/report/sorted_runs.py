"""The figure of a whole study: its runs in the order of a headline, over their settings."""

import numpy as np
from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import plain
from effdim.report.runs import Choice
from effdim.report.studies import Study
from effdim.runs.headlines import Estimate

MOST_LEVELS = 12  # of a setting that gets a line for each


def sorted_runs(study: Study, choice: Choice) -> Figure:
    lead = study.lead
    found = [run.headlines(choice).get(lead, Estimate(np.nan)) for run in study.runs]
    order = np.argsort([each.value for each in found], kind="stable")
    variables = [each for each in study.variables if len(each.levels) <= MOST_LEVELS]
    lines = [(each, level) for each in variables for level in each.levels]
    heights = [2.6, 0.3 + 0.2 * len(lines)]
    figure = Figure(figsize=(8, sum(heights) + 0.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=heights)
    values, halves = np.transpose([(found[at].value, found[at].half) for at in order])
    top.errorbar(range(len(order)), values, halves, fmt="o", markersize=3.5, color=PALETTE[0])
    top.set_ylabel(f"{choice.metric}, mean of the layers" if lead == "mean" else lead)
    top.set_title(plain(study.title), fontsize=10, wrap=True)
    for place, (variable, level) in enumerate(lines):
        at = np.flatnonzero(np.take(variable.labels, order) == level)
        colour = PALETTE[variables.index(variable) % len(PALETTE)]
        bottom.plot(at, np.full(len(at), place), "s", markersize=3.5, color=colour)
    labels = [plain(each.phrase(each.labels.index(level))[-40:]) for each, level in lines]
    bottom.set_yticks(range(len(lines)), labels, fontsize=9)
    bottom.set(ylim=(len(lines) - 0.4, -0.6), xticks=[], xlabel="Runs, with 95% intervals")
    return figure
