"""Colours that stay distinct with colour blindness."""

from matplotlib import colormaps
from matplotlib.colors import to_hex

# Okabe and Ito's, without the yellow that white paper swallows.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


def colours(count: int, ordered: bool = False) -> list[str]:
    if count <= 2 or (count <= len(PALETTE) and not ordered):
        return PALETTE[:count]
    return [to_hex(colormaps["viridis"](0.88 * step / (count - 1))) for step in range(count)]
