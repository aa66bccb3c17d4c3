"""The table of scores with their intervals, and the choices that validation makes among them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from effdim.geometry.statistics import interval

CHOICES = ("default", "best", "narrowest", "shallowest")
UNSEEN = 3  # what is in none of n records may still be in 3 of n, at 95%
_ROUND_OFF = 1e-12


class Candidate(NamedTuple):
    view: str
    layer: int
    basis: str
    k: int


class Scored(NamedTuple):
    validation: float
    test: np.ndarray  # a value for each record


def scores_table(grid: dict[Candidate, Scored], task: str) -> pd.DataFrame:
    rows = []
    for candidate, scored in grid.items():
        score, low, high = _score_interval(scored.test, task)
        found = {"validation": scored.validation, "score": score, "low": low, "high": high}
        rows.append(candidate._asdict() | found)
    return pd.DataFrame(rows)


def choose(
    validation: dict[Candidate, float], default: Candidate, margin: float
) -> list[Candidate]:
    """In the order of `CHOICES`. It is given no test score, so none can decide anything."""
    known = {each: score for each, score in validation.items() if not np.isnan(score)}
    top = max(known.values())

    def good(within: float) -> list[Candidate]:
        return [each for each, score in known.items() if score >= top - within - _ROUND_OFF]

    # A tie is no reason to leave the default. Other ties go to what costs less.
    best = min(good(0), key=lambda each: (each != default, each.k, each.layer))
    narrowest = min(good(margin), key=lambda each: (each.k, -known[each], each.layer))
    shallowest = min(
        good(margin), key=lambda each: (each.layer, -known[each], each != best, each.k)
    )
    return [default, best, narrowest, shallowest]


def choices_table(
    grid: dict[Candidate, Scored], default: Candidate, margin: float, task: str
) -> pd.DataFrame:
    chosen = choose({each: scored.validation for each, scored in grid.items()}, default, margin)
    rows = []
    for name, candidate in zip(CHOICES, chosen, strict=True):
        row = scores_table({candidate: grid[candidate]}, task).iloc[0].to_dict()
        gain, low, high = mean_interval(grid[candidate].test - grid[default].test)
        if candidate == default:
            low = high = gain
        rows.append({"choice": name} | row | {"gain": gain, "gain_low": low, "gain_high": high})
    return pd.DataFrame(rows)


def resolution(choices: pd.DataFrame, records: int) -> float:
    """The largest difference that the test records could hide, where they show none."""
    half = np.fmax((choices["gain_high"] - choices["gain_low"]) / 2, UNSEEN / records)
    unclear = choices["gain"].abs() < half
    return float(half[unclear].to_numpy().max(initial=0))


def mean_interval(values: np.ndarray) -> tuple[float, float, float]:
    """The mean and its 95% t interval, or the rule of three's if the values are all the same."""
    mean, low, high = (float(each[0]) for each in interval(values[:, None].astype(np.float64)))
    if high - low > _ROUND_OFF:
        return mean, low, high
    return mean, mean - UNSEEN / len(values), mean + UNSEEN / len(values)


def _score_interval(values: np.ndarray, task: str) -> tuple[float, float, float]:
    if task == "classify":  # Wilson's interval holds near 100% too
        ends = binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson")
        return float(values.mean(dtype=np.float64)), float(ends.low), float(ends.high)
    if task == "neighbours" and values.min() == 1:  # the default, by definition
        return 1.0, 1.0, 1.0
    least = -1 if task == "similarity" else 0
    score, low, high = np.clip(mean_interval(values), least, 1).tolist()
    return score, low, high
