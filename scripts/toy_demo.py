"""The article's toy cases, through the library's own functions. Writes outputs/toy_demo.png."""

import argparse
from pathlib import Path

import numpy as np

from effdim import effective_dim
from effdim.figures.colours import PALETTE
from effdim.figures.saving import save_figure
from effdim.figures.style import GUIDE, panels, whole_numbers
from effdim.geometry.metrics import shares
from effdim.geometry.spectrum import EPS64, uncentred_spectrum

THRESHOLDS = (0.95, 0.99)


def toy_matrices() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    line = np.outer(np.linspace(-1, 1, 40), [1, 1])
    narrow = rng.standard_normal((10, 2))
    broad = rng.standard_normal((10, 8))
    return {
        "points on a line": line,
        "a line with noise": line + rng.normal(0, 0.15, line.shape),
        "rank 2": narrow @ narrow.T,
        "rank 8": broad @ broad.T,
        "fast decay": np.diag(np.exp(-np.arange(20) / 1.5)),
        "slow decay": np.diag(np.exp(-np.arange(20) / 12)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("outputs/toy_demo.png"))
    output = parser.parse_args().output

    matrices = toy_matrices()
    figure, grid = panels(len(matrices), 3, "Toy matrices, not centred, as in the article")
    print(f"{'effdim at':<20}" + "".join(f"{each:>6}" for each in THRESHOLDS))
    for (name, matrix), (data, scree, cumulative) in zip(matrices.items(), grid, strict=True):
        counts = [effective_dim(matrix, each, center=False) for each in THRESHOLDS]
        print(f"{name:<20}" + "".join(f"{count:>6}" for count in counts))

        if matrix.shape[1] == 2:
            data.plot(*matrix.T, "o", color=PALETTE[0], markersize=4)
        else:
            data.imshow(matrix)
        data.set_title(name)
        percent = 100 * shares(uncentred_spectrum(matrix[None], EPS64))[0]
        rank = np.arange(1, len(percent) + 1)
        scree.plot(rank, percent, "o-", color=PALETTE[0])
        scree.set(xlabel="Component", ylabel="Variance (%)")
        cumulative.plot(rank, percent.cumsum(), "o-", color=PALETTE[0])
        title = ", ".join(f"{k} at {each}" for k, each in zip(counts, THRESHOLDS, strict=True))
        cumulative.set(title=f"effdim {title}", xlabel="Components", ylabel="Cumulative (%)")
        for threshold in THRESHOLDS:
            cumulative.axhline(100 * threshold, **GUIDE)
        for axes in (scree, cumulative):
            whole_numbers(axes.xaxis)
    save_figure(figure, output)
    print(f"Figure: {output}")


if __name__ == "__main__":
    main()
