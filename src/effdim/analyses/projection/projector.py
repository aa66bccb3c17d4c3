"""Fitting each layer's principal components, and running the model on only some of them."""

from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from effdim.analyses.projection.basis import Basis
from effdim.corpus.window import Window
from effdim.measuring.model_source import rows_of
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
        self._directions = lru_cache(maxsize=2)(self._find_directions)
        with running(network.model, tf32):
            self._predictor = Predictor(network)
            basis = Basis(layers)
            for rows in rows_of(network, fit, "residual"):
                basis.update(rows)
            self._basis = basis.finish()
            self._sinks = {
                rows.window: torch.from_numpy(rows.sinks)
                for rows in rows_of(network, held_out, "residual")
            }
            keep = sum(map(len, held_out)) * self._predictor.vocabulary_size <= KEPT_LOGITS
            self._intact = [
                self._predictor.intact(torch.from_numpy(window.ids)[None].to(network.device), keep)
                for window in held_out
            ]

    def basis(self, layer: int) -> Entry:
        spectrum = self._basis[f"{layer}/spectrum"]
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
        mean, matrix = (torch.from_numpy(self._basis[f"{layer}/{x}"]) for x in ("mean", "scatter"))
        if seed is None:
            return mean, torch.linalg.eigh(matrix).eigenvectors.flip(-1)
        gaussian = np.random.default_rng([seed, layer]).standard_normal(matrix.shape)
        return mean, torch.linalg.qr(torch.from_numpy(gaussian)).Q


def project(state: Tensor, mean: Tensor, directions: Tensor, sinks: Tensor) -> Tensor:
    """The state with only `directions` left of its distance from the mean. Sinks are untouched."""
    like = (state.device, torch.promote_types(state.dtype, torch.float32))
    mean, directions = (
        x.to(like[1]).to(state.device) for x in (mean, directions)
    )  # MPS has no float64
    projected = mean + (state.to(*like) - mean) @ directions @ directions.T
    return torch.where(sinks.to(state.device)[:, None], state, projected.to(state.dtype))
