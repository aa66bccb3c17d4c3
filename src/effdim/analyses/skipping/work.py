"""Skipping each block alone, and then one after another, each time the one that costs least."""

from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch

from effdim.analyses.analysis import Context
from effdim.analyses.damage import damage_values
from effdim.analyses.skipping.tables import BLOCKS, PREDICTIONS, PRUNING, blocks_to_drop
from effdim.messages.wording import counted
from effdim.models.intervention import Skipper
from effdim.models.network import running
from effdim.runs.contents import Outputs
from effdim.storage.cache import Entry


def skip_blocks(context: Context) -> Outputs:
    trials = _Trials(context)
    every = list(range(1, context.layers.blocks + 1))
    lengths = np.array([len(context.inputs.windows[at]) for at in trials.held_out])
    ids = context.inputs.windows[-1].ids
    predictions = {"ids": ids, "lengths": np.array([len(ids)])}
    predictions["origin"] = np.array(context.inputs.data)

    entries = trials.run(trials.held_out, [], every)
    intact = [each["losses"][0].mean() - each["loss_rise"][0] for each in entries]
    predictions["intact_loss"] = np.array(np.mean(intact))
    cosines = np.average([each["cosine_distance"] for each in entries], 0, weights=lengths)
    blocks = [
        {"layer": layer, "cosine_distance": cosines[at], **_damage(entries, at)}
        for at, layer in enumerate(every)
    ]

    pruning = []
    gone: list[int] = []
    for dropped in range(1, trials.drop + 1):
        left = [layer for layer in every if layer not in gone]
        kl = np.mean([each["kl"] for each in trials.run(trials.fit, gone, left)], 0)
        cheapest = left[int(kl.argmin())]
        entries = trials.run(trials.held_out, gone, [cheapest])
        pruning.append({"dropped": dropped, "layer": cheapest, **_damage(entries, 0)})
        (reference,) = trials.run(trials.reference, gone, [cheapest])
        predictions[f"losses/{dropped}"] = reference["losses"][0]
        gone = [*gone, cheapest]

    tables = {BLOCKS.name: pd.DataFrame(blocks), PRUNING.name: pd.DataFrame(pruning)}
    return Outputs(tables, {PREDICTIONS.name: predictions})


def _damage(entries: list[Entry], candidate: int) -> dict[str, float]:
    names = ("kl", "loss_rise")
    return damage_values({x: np.array([each[x][candidate] for each in entries]) for x in names})


class _Trials:
    """Through the cache, with an entry for each window and step, so that a stopped run goes on."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.fit = range(context.settings["ablation.fit_windows"])
        self.held_out = range(len(self.fit), len(context.inputs.windows) - 1)
        self.reference = range(self.held_out.stop, len(context.inputs.windows))
        blocks = context.layers.blocks
        self.drop = blocks_to_drop(context.settings["ablation.drop"], blocks)
        choosing = len(self.fit) * sum(range(blocks, blocks - self.drop, -1))
        self.total = choosing + len(self.held_out) * (blocks + self.drop) + self.drop
        self.done = 0

    def run(self, windows: range, gone: list[int], candidates: list[int]) -> list[Entry]:
        """For each window, the damage of skipping each candidate with the blocks that are gone."""
        entries = []
        for at in windows:
            measure = partial(self._measure, at, gone, candidates)
            entries.append(self.context.cached([at, sorted(gone), candidates], measure))
            self.done += len(candidates)
        return entries

    @cached_property
    def skipper(self) -> Skipper:
        """Made on first need, so that a warm run loads no weights and announces no cost."""
        longest = max(map(len, self.context.inputs.windows))
        cost = (
            f"Skipping blocks takes {counted(self.total - self.done, 'trial')}, each at most one "
            f"forward pass on {longest:,} tokens. For less, lower ablation.drop, "
            "ablation.fit_windows or sample.length."
        )
        self.context.log.progress(cost, None, None)
        network = self.context.network()
        with running(network.model):
            return Skipper(network)

    def _measure(self, at: int, gone: list[int], candidates: list[int]) -> Entry:
        skipper = self.skipper
        network = skipper.network
        ids = torch.from_numpy(self.context.inputs.windows[at].ids)[None].to(network.device)
        keep = len(candidates) > 1 and skipper.can_keep_log_probs(ids.numel())
        damages = []
        with running(network.model, self.context.settings["model.tf32"]):
            intact, cosines = skipper.intact_with_cosines(ids, keep)
            for damage in skipper.damages(intact, gone, candidates):
                damages.append(damage)
                self.context.log.progress("skipping blocks", self.done + len(damages), self.total)
        return {
            "cosine_distance": cosines.numpy(),
            "kl": np.array([each.kl for each in damages]),
            "loss_rise": np.array([each.loss_rise for each in damages]),
            "losses": np.stack([each.losses.numpy() for each in damages]),
        }
