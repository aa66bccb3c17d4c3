"""A run's layers: their numbers, their names, and whether the last is a final norm."""

from dataclasses import dataclass

import numpy as np

FINAL_NORM_DEPTH = 1.08  # where plots put it, just beyond the last block


@dataclass(frozen=True)
class Layers:
    numbers: tuple[int, ...]
    names: tuple[str, ...]
    blocks: int

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def has_final_norm(self) -> bool:
        return self.numbers[-1] > self.blocks

    @property
    def depths(self) -> np.ndarray:
        """From 0 for the embedding to 1 for the last block."""
        depths = np.array(self.numbers) / self.blocks
        return np.where(depths > 1, FINAL_NORM_DEPTH, depths)


def model_layers(blocks: int, site: str, count: int) -> Layers:
    """`count` is how many layers were captured, which shows whether there is a final norm."""
    first = 0 if site == "residual" else 1
    numbers = tuple(range(first, first + count))
    ends = {0: "embedding", blocks + 1: "final norm"}
    return Layers(numbers, tuple(ends.get(each, f"block {each}") for each in numbers), blocks)
