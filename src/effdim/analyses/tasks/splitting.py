"""Holding records out, by a seed."""

import numpy as np

TEST_SHARE = 0.3
VALIDATION_SHARE = 0.2  # of the records that are not test


def held_out(groups: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of that share of each group's records. Every group keeps at least one."""
    order = rng.permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    # Evenly spaced through the groups, so that rounding does not add up over many small ones.
    is_taken = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    numbers = np.unique(groups, return_inverse=True)[1][order]
    is_taken &= (np.bincount(numbers, ~is_taken) > 0)[numbers]
    mask = np.zeros(len(order), bool)
    mask[order[is_taken]] = True
    return mask
