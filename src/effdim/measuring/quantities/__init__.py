"""The quantities, a file each."""

from effdim.measuring.quantities import (
    components,
    cosine,
    dominance,
    halves,
    spectrum,
    states,
    tokens,
    twonn,
)
from effdim.measuring.quantity import Quantity
from effdim.settings import Settings

# In the order of their columns.
QUANTITIES: dict[str, Quantity] = {
    "spectrum": spectrum.QUANTITY,
    "mean_cosine": cosine.QUANTITY,
    "twonn": twonn.QUANTITY,
    "tokens": tokens.QUANTITY,
    "dominance": dominance.QUANTITY,
    "halves": halves.QUANTITY,
    "states": states.QUANTITY,
    "components": components.QUANTITY,
}


def quantities_of(settings: Settings, whole_run: bool = False) -> dict[str, Quantity]:
    return {
        name: quantity
        for name, quantity in QUANTITIES.items()
        if quantity.is_on(settings) and quantity.whole_run == whole_run
    }
