"""Colours that stay distinct, the first ones also with colour blindness."""

from colorsys import hls_to_rgb

# Okabe and Ito's first five, without the yellow that white paper swallows, then others.
PALETTE = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#000000",
    "#6A3D9A",
    "#999999",
    "#56B4E9",
    "#8C510A",
    "#AACC00",
    "#FF1493",
]
_GOLDEN_TURN = 0.381966  # of the colour wheel: no hue comes near an earlier one for long


def distinct_colour(number: int) -> str:
    if number < len(PALETTE):
        return PALETTE[number]
    return _hex(hls_to_rgb(number * _GOLDEN_TURN % 1, (0.3, 0.45, 0.6)[number % 3], 0.75))


def colours(count: int, ordered: bool = False) -> list[str]:
    if count <= 2 or not ordered:
        return [distinct_colour(number) for number in range(count)]
    from matplotlib import colormaps

    return [_hex(colormaps["viridis"](0.88 * step / (count - 1))[:3]) for step in range(count)]


def _hex(rgb: tuple[float, ...]) -> str:
    return "#" + "".join(f"{round(255 * each):02X}" for each in rgb)
