"""Fitting each layer's principal components, and running the model on only some of them."""

from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from effdim.corpus.window import Window
from effdim.errors import EffdimError
from effdim.geometry.arrays import as_float64, precision
from effdim.geometry.moments import Moments, scatter_of
from effdim.geometry.sinks import find_sinks
from effdim.geometry.spectrum import scatter_spectrum
from effdim.models.capture import capture
from effdim.models.intervention import Predictor
from effdim.models.network import Network, running
from effdim.storage.cache import Entry

KEPT_LOGITS = 2**28  # 1 GB. Beyond that, the intact predictions are recomputed for each trial.


class Projector:
    def __init__(
        self,
        network: Network,
        fit: list[Window],
        held_out: list[Window],
        layers: list[int],
        tf32: bool,
    ) -> None:
        self._network, self._tf32 = network, tf32
        self._moments = {layer: Moments() for layer in layers}
        self._directions = lru_cache(maxsize=2)(self._find_directions)
        with running(network.model, tf32):
            self._predictor = Predictor(network)
            for index, states in capture(network, fit, "residual"):
                ordinary = np.flatnonzero(~find_sinks(states.norms, fit[index].special).mask)
                self._eps = precision(states.stack)
                for layer, moments in self._moments.items():
                    moments.update(as_float64(states.stack[layer, ordinary.tolist()])[None])
            if self._moments[layers[0]].count < 2:
                raise EffdimError("Too few tokens to fit a basis. Raise ablation.fit_windows.")
            self._sinks = {
                index: torch.from_numpy(find_sinks(states.norms, held_out[index].special).mask)
                for index, states in capture(network, held_out, "residual")
            }
            keep = sum(map(len, held_out)) * self._predictor.vocabulary_size <= KEPT_LOGITS
            self._intact = [
                self._predictor.intact(torch.from_numpy(window.ids)[None].to(network.device), keep)
                for window in held_out
            ]

    def basis(self, layer: int) -> Entry:
        spectrum = scatter_spectrum(scatter_of([self._moments[layer]]), self._eps)[0]
        return {"spectrum": spectrum, "width": np.array(self._network.anatomy.width)}

    def damage(self, layer: int, k: int, seed: int | None) -> Entry:
        """Window by window, from keeping the top k components or, given a seed, k random ones."""
        mean, directions = self._directions(layer, seed)
        change = partial(project, mean=mean, directions=directions[:, :k])
        with running(self._network.model, self._tf32):
            figures = [
                self._predictor.damage(intact, layer, partial(change, sinks=self._sinks[at]))
                for at, intact in enumerate(self._intact)
            ]
        kl, loss_rise = np.array(figures).T
        return {"kl": kl, "loss_rise": loss_rise}

    def _find_directions(self, layer: int, seed: int | None) -> tuple[Tensor, Tensor]:
        """The layer's mean, and an orthonormal basis as columns, the first to keep first."""
        scatter = scatter_of([self._moments[layer]])
        mean, matrix = torch.as_tensor(scatter.mean[0]), torch.as_tensor(scatter.matrix[0])
        if seed is None:
            return mean, torch.linalg.eigh(matrix).eigenvectors.flip(-1)
        gaussian = np.random.default_rng([seed, layer]).standard_normal(matrix.shape)
        return mean, torch.linalg.qr(torch.from_numpy(gaussian)).Q


def project(state: Tensor, mean: Tensor, directions: Tensor, sinks: Tensor) -> Tensor:
    """The state with only `directions` left of its distance from the mean. Sinks are untouched."""
    like = (state.device, torch.promote_types(state.dtype, torch.float32))
    mean, directions = mean.to(*like), directions.to(*like)
    projected = mean + (state.to(*like) - mean) @ directions @ directions.T
    return torch.where(sinks.to(state.device)[:, None], state, projected.to(state.dtype))
