"""The page that the printed link opens: a saved view, with the profiles first."""

import json
import re

from effdim.tracking.addresses import directions
from effdim.tracking.runs import RUNS
from effdim.tracking.store import Store

_NOTE = "mlflow.note.content"
_OUR_NOTE = re.compile(r"(\[Compare the runs layer by layer\]\S+( · \[Report\]\S+)?)?")
_SECTION = "effdim-profiles"


def publish_view(store: Store, sweep_id: str | None, report_id: str | None = None) -> str:
    """Saves a view of a sweep's runs and its report, or of all runs. Returns how to see it."""
    condition = f"tags.`sweep.{sweep_id}` LIKE 'r%'" if sweep_id else RUNS
    key, base = f"effdim_{sweep_id or 'all'}", f"/#/experiments/{store.experiment_id}/runs"
    # A fresh browser opens in a mode that shows no runs. A filter here would override the view.
    page = f"{base}?workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={key}"
    note = f"[Compare the runs layer by layer]({page})"
    if report_id:
        note += f" · [Report]({base}/{report_id}/artifacts/report.html)"
    with store.writing():
        runs = store.client.search_runs([store.experiment_id], condition, max_results=8)
        state = _state(condition, {name for run in runs for name in run.data.metrics})
        tags = {f"mlflow.sharedViewState.{key}": json.dumps(state, separators=(",", ":"))}
        if _OUR_NOTE.fullmatch(store.experiment.tags.get(_NOTE, "")):  # a user's own stays
            tags[_NOTE] = note
        for name, value in tags.items():
            store.client.set_experiment_tag(store.experiment_id, name, value)
        return directions(store.uri, store.experiment_id, page)


def _state(condition: str, metrics: set[str]) -> dict[str, object]:
    def chosen(pattern: str) -> list[str]:
        found = [name for name in metrics if re.fullmatch(pattern, name)]
        return sorted(found, key=lambda name: ("/raw/" not in name, len(name), name))[:2]

    patterns = (
        "effdim/.*/real",
        "effdim/.*/gap",
        "effdim_extrapolated/.*/real",
        "spectrum/.*/depth_50",
    )
    charts = [_chart(name) for pattern in patterns for name in chosen(pattern)]
    return {
        "searchFilter": condition,
        "compareRunCharts": charts,
        "compareRunSections": [
            {
                "uuid": _SECTION,
                "name": "Profiles",
                "display": True,
                "isReordered": True,
                "columns": 2,
            }
        ],
        "isAccordionReordered": True,
        "runsHiddenMode": "FIRST_20_RUNS",
    }


def _chart(metric: str) -> dict[str, object]:
    is_spectrum = metric.startswith("spectrum/")
    return {
        "uuid": f"effdim-{metric}",
        "metricSectionId": _SECTION,
        "type": "LINE",
        "metricKey": metric,
        "xAxisKey": "step",
        "xAxisScaleType": "log" if is_spectrum else "linear",
        "scaleType": "linear",
        "lineSmoothness": 0,
        "isGenerated": False,
        "deleted": False,
    }
