"""Reading runs for a report, keeping of each only what the report shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from effdim.errors import EffdimError
from effdim.findings.displays import own_headlines
from effdim.geometry.statistics import Summary, summarise
from effdim.measuring.quantities import counts_at
from effdim.messages import Progress, no_progress
from effdim.runs.data import RunData
from effdim.runs.files import read_run
from effdim.runs.headlines import Estimate, profile_headlines
from effdim.runs.labels import condition_names, flat_settings, flat_settings_of, short_names
from effdim.runs.layers import Layers
from effdim.runs.ledger import Job
from effdim.runs.record import Record
from effdim.runs.selection import lead_view, mean_shares, spread_ranks

SLIDER = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.995, 0.999)


Failure: TypeAlias = tuple[str, str]  # a name and a cause


class Choice(NamedTuple):
    """What is counted. None is each run's own view or threshold."""

    metric: str = "effdim"
    view: str | None = None
    threshold: float | None = None


USUAL = Choice()


@dataclass(frozen=True, eq=False)
class Run:
    stored: RunData  # without its spectra
    values: dict[str, Any]  # its settings and factors
    series: dict[Choice, dict[str, Summary]]  # by condition
    by_choice: dict[Choice, dict[str, Estimate]]  # its headlines
    own_headlines: dict[str, Estimate]
    spectra: dict[str, np.ndarray]  # by view: ranks, percents and their sums, by layer
    studies: list[str] = field(default_factory=list)  # the sweeps or the training that it is in

    @property
    def record(self) -> Record:
        return self.stored.record

    @property
    def layers(self) -> Layers:
        return self.stored.layers

    def own(self, choice: Choice) -> Choice:
        return choice._replace(view=choice.view or lead_view(self.values["views"]))

    def headlines(self, choice: Choice) -> dict[str, Estimate]:
        return self.by_choice.get(self.own(choice), {}) | self.own_headlines


def readable(job: Job, failures: list[Failure]) -> RunData | None:
    try:
        if job.outcome.state != "finished":
            raise EffdimError(job.outcome.cause)
        return read_run(job.folder)
    except EffdimError as error:
        failures.append((job.outcome.name or str(job.folder), str(error)))
        return None


def read_runs(jobs: list[Job], progress: Progress = no_progress) -> tuple[list[Run], list[Failure]]:
    """Read one at a time, since all their spectra may not fit in memory. Repeats come once."""
    failures: list[Failure] = []
    found: dict[object, Run] = {}
    for number, job in enumerate(jobs):
        progress("runs read", number, len(jobs))
        result = readable(job, failures)
        if result:
            key = result.identity, result.record.training  # two can start from the same weights
            found[key] = found.get(key) or summarised(result)
            if job.sweep and job.sweep.multirun:
                found[key].studies.append(job.sweep.label)
    runs = list(found.values())
    trainings = short_names([run.record.training for run in runs])
    together = flat_settings_of([run.record for run in runs])
    for run, values, training in zip(runs, together, trainings, strict=True):
        run.values.update(values, training=training)
        run.studies.extend([training] if training else [])
    return runs, failures


def summarised(result: RunData) -> Run:
    series = {}
    headlines = {}
    for choice, values in _values(result):
        most = result.record.model.width if result.metrics[choice.metric].is_count else None
        series[choice] = summarise(values, most)
        headlines[choice] = profile_headlines(values, result.layers)
    return Run(
        stored=RunData(result.info, result.tables, result.arrays | {"spectra": {}}),
        values=flat_settings(result.settings) | {"training": result.record.training},
        series=series,
        by_choice=headlines,
        own_headlines=own_headlines(result),
        spectra={view: _curves(result, view) for view in result.settings.views},
    )


def _values(result: RunData) -> Iterator[tuple[Choice, dict[str, np.ndarray]]]:
    """Yield all that the page can show, by condition, as (samples, layers)."""
    for (view, metric), values in result.values.items():
        if metric in result.metrics:
            yield Choice(metric, view), values
    for view in result.settings.views:
        counts = {x: counts_at(result, x, view, SLIDER) for x in condition_names(result.settings)}
        for metric, (at, threshold) in product(counts["real"], enumerate(SLIDER)):
            yield Choice(metric, view, threshold), {x: counts[x][metric][at] for x in counts}


def _curves(result: RunData, view: str) -> np.ndarray:
    shares = mean_shares(result, "real", view)
    ranks = np.array(spread_ranks(shares.shape[1]))
    return np.array(
        np.broadcast_arrays(ranks, shares[:, ranks - 1], shares.cumsum(1)[:, ranks - 1])
    )
