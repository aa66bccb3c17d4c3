"""A lab's own metrics: functions from spectra to one number a layer."""

import hashlib
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import getsource
from typing import Any

import numpy as np

from effdim.errors import EffdimError, first_line
from effdim.measuring.quantities import quantities_of
from effdim.runs.tables import SAMPLES
from effdim.settings import Settings

_CHART_SECTIONS = ("summary", "by_depth", "spectrum", "ablation")  # of MLflow's


def extra_metrics(settings: Settings) -> dict[str, Callable[..., Any]]:
    """By the names of their columns."""
    metrics = {}
    taken = {*SAMPLES.names, *_CHART_SECTIONS}
    for quantity in quantities_of(settings).values():
        taken.update(column.name for column in quantity.columns)
    for each in settings.metrics.extra:
        name = (
            re.split(r"[.:]", each)[-1] if isinstance(each, str) else getattr(each, "__name__", "")
        )
        if not name.isidentifier():
            raise EffdimError(f"Each of metrics.extra needs a name for its column; got {each!r}.")
        if name in taken or name in metrics:
            raise EffdimError(f"There is a column called {name} already. Rename that metric.")
        metrics[name] = _imported(each) if isinstance(each, str) else each
    return metrics


def extra_column(name: str, metric: Callable[..., Any], spectra: np.ndarray) -> np.ndarray:
    try:
        values = np.asarray(metric(spectra.copy()), np.float64)  # it may change its input
    except Exception as error:
        raise EffdimError(
            f"The metric {name} failed: {type(error).__name__}: {first_line(error)}"
        ) from error
    if values.shape != spectra.shape[:1]:
        raise EffdimError(
            f"The metric {name} gave the shape {values.shape} for spectra of {spectra.shape}. "
            "It must give one number a layer."
        )
    return np.where(np.isfinite(values), values, np.nan)


def code_hash(metric: Callable[..., Any]) -> str:
    with suppress(OSError, TypeError):  # typed at a prompt, or not written in Python
        return hashlib.sha256(getsource(metric).encode()).hexdigest()[:8]
    return "unknown"


def _imported(path: str) -> Callable[..., Any]:
    if os.getcwd() not in sys.path:  # as `python -m` has it, but not the `effdim` command
        sys.path.append(os.getcwd())
    try:
        metric = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise EffdimError(
            f"Cannot import {path} for metrics.extra: {first_line(error)}\n"
            "Write module.function, with the module installed or in this folder."
        ) from None
    if not callable(metric):
        raise EffdimError(f"{path} in metrics.extra is not a function. Write module.function.")
    return metric
