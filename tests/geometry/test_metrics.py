import numpy as np
import pytest
from oracle import svd_spectrum
from scipy.stats import entropy
from skdim.id import lPCA
from sklearn.decomposition import PCA

from effdim.geometry.metrics import METRICS, Spectra


def metrics_of(spectrum, rows, threshold=0.9):
    return {name: f(Spectra(spectrum[None], rows, threshold))[0] for name, f in METRICS.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(400, 130), (120, 300)])
def test_every_metric_matches_its_oracle(seed, shape):
    matrix = np.random.default_rng(seed).standard_normal(shape) * np.arange(1, shape[1] + 1) ** -0.6
    pca = PCA(min(shape[0] - 1, shape[1]), svd_solver="full").fit(matrix)
    p, ranks = pca.explained_variance_ratio_, np.arange(11, 101)
    count = PCA(0.9).fit(matrix).n_components_
    assert count == lPCA(ver="ratio", alphaRatio=0.9).fit(matrix).dimension_
    assert metrics_of(svd_spectrum(matrix), shape[0]) == pytest.approx(
        {
            "effdim": count,
            "effdim_fraction": count / len(p),
            "participation_ratio": lPCA(ver="participation_ratio").fit(matrix).dimension_,
            "erank_variance": np.exp(entropy(p)),
            "erank_singular": np.exp(entropy(pca.singular_values_)),
            "top1_share": p[0],
            "alpha": -np.polyfit(np.log(ranks), np.log(p[10:100]), 1, w=ranks**-0.5)[0],
            "total_variance": matrix.var(0, ddof=1).sum(),
        },
        rel=1e-8,
    )


def test_what_is_undefined_is_empty():
    assert np.isnan(metrics_of(np.ones(99), 100)["alpha"])
    assert np.isnan(metrics_of(np.r_[np.ones(99), np.zeros(50)], 200)["alpha"])
    defined = {k: v for k, v in metrics_of(np.zeros(120), 200).items() if not np.isnan(v)}
    assert defined == {"effdim": 0, "effdim_fraction": 0, "total_variance": 0}
