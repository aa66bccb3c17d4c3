"""What is done to a matrix before centring: mask, then reduce, then scale."""

from collections.abc import Callable
from dataclasses import dataclass

from effdim.geometry.arrays import Array, reciprocal, row_norms


def unit_rows(rows: Array) -> Array:
    return rows * reciprocal(row_norms(rows))[..., None]


# Scalings that act on each row alone. `standardized` needs the whole sample's column variances,
# so the spectrum applies it.
ROW_SCALINGS: dict[str, Callable[[Array], Array]] = {"unit_rows": unit_rows}

# Ways to make one row of a window's rows (`sample.rows`).
REDUCTIONS: dict[str, Callable[[Array], Array]] = {
    "last": lambda rows: rows[..., -1:, :] + 0,  # a copy, so that the window can be freed
    "mean": lambda rows: rows.mean(-2)[..., None, :],
}


@dataclass(frozen=True)
class View:
    masks_sinks: bool
    scaling: str | None

    @property
    def name(self) -> str:
        return ".".join(filter(None, ["no_sinks" * self.masks_sinks, self.scaling])) or "raw"

    @property
    def standardizes(self) -> bool:
        return self.scaling == "standardized"


VIEWS = {
    view.name: view
    for scaling in (None, "standardized", *ROW_SCALINGS)
    for view in (View(False, scaling), View(True, scaling))
}
