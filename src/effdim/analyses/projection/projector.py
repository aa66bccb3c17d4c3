"""Fitting each layer's principal components, and running the model on only some of them."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from effdim.analyses.analysis import Context
from effdim.errors import EffdimError
from effdim.geometry.arrays import as_float64, as_numpy, precision
from effdim.geometry.moments import Moments, scatter_of
from effdim.geometry.spectrum import scatter_spectrum
from effdim.geometry.views import VIEWS
from effdim.measuring.model_source import rows_of
from effdim.measuring.quantity import Rows
from effdim.models.intervention import Predictor
from effdim.models.network import running
from effdim.models.sites import find_site
from effdim.storage.cache import Entry


class Projector:
    def __init__(self, context: Context, layers: list[int]) -> None:
        network = context.network()
        count = context.settings["ablation.fit_windows"]
        fit = context.inputs.windows[:count]
        held_out = context.inputs.windows[count:]
        self._network = network
        self._tf32 = context.settings["model.tf32"]
        self._directions = lru_cache(maxsize=2)(self._find_directions)
        with running(network.model, self._tf32):
            self._predictor = Predictor(network)
            site = find_site(network, "residual").only(layers)
            self.bases = _fitted(rows_of(network, fit, site), layers)
            self._sinks = {
                rows.window: torch.from_numpy(rows.sinks)
                for rows in rows_of(network, held_out, site.only([0]))
            }
            keep = self._predictor.can_keep_log_probs(sum(map(len, held_out)))
            self._intact = [
                self._predictor.intact(torch.from_numpy(window.ids)[None].to(network.device), keep)
                for window in held_out
            ]

    def damage(self, layer: int, k: int, seed: int | None) -> Entry:
        """Window by window, from keeping the top k components or, given a seed, k random ones."""
        mean, directions = self._directions(layer, seed)
        change = partial(project, mean=mean, directions=directions[:, :k])
        with running(self._network.model, self._tf32):
            figures = [
                self._predictor.damage(intact, layer, partial(change, sinks=self._sinks[at]))
                for at, intact in enumerate(self._intact)
            ]
        kl, loss_rise = np.transpose([(each.kl, each.loss_rise) for each in figures])
        return {"kl": kl, "loss_rise": loss_rise}

    def _find_directions(self, layer: int, seed: int | None) -> tuple[Tensor, Tensor]:
        """The layer's mean, and an orthonormal basis as columns, the first to keep first."""
        mean, matrix = (torch.from_numpy(self.bases[layer][x]) for x in ("mean", "scatter"))
        if seed is None:
            return mean, torch.linalg.eigh(matrix).eigenvectors.flip(-1)
        gaussian = np.random.default_rng([seed, layer]).standard_normal(matrix.shape)
        return mean, torch.linalg.qr(torch.from_numpy(gaussian)).Q


def _fitted(windows: Iterator[Rows], layers: list[int]) -> dict[int, Entry]:
    """Each layer's mean, scatter and spectrum, without sinks."""
    moments = {layer: Moments() for layer in layers}
    for rows in windows:
        eps = precision(rows.states)
        ordinary = rows.in_view(VIEWS["no_sinks"])
        for place, layer in enumerate(layers):
            moments[layer].update(as_float64(ordinary[place : place + 1]))
    if moments[layers[0]].count < 2:
        raise EffdimError("Too few tokens to fit a basis. Raise ablation.fit_windows.")
    bases: dict[int, Entry] = {}
    for layer in layers:
        scatter = scatter_of([moments.pop(layer)])
        bases[layer] = {
            "mean": as_numpy(scatter.mean)[0],
            "scatter": as_numpy(scatter.matrix)[0],
            "spectrum": scatter_spectrum(scatter, eps)[0],
        }
    return bases


def project(state: Tensor, mean: Tensor, directions: Tensor, sinks: Tensor) -> Tensor:
    """The state with only `directions` left of its distance from the mean. Sinks are untouched."""
    dtype = torch.promote_types(state.dtype, torch.float32)
    mean = mean.to(dtype).to(state.device)  # in that order, since MPS has no float64
    directions = directions.to(dtype).to(state.device)
    projected = mean + (state.to(dtype) - mean) @ directions @ directions.T
    return torch.where(sinks.to(state.device)[:, None], state, projected.to(state.dtype))
