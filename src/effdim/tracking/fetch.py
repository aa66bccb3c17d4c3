"""Bringing runs back from MLflow, as the folders that they were."""

from pathlib import Path

from effdim.results.files import DATA_FILES
from effdim.settings import TrackingSettings
from effdim.tracking.runs import CAUSE_TAG, RUNS
from effdim.tracking.store import open_store


def fetch_runs(
    tracking: TrackingSettings, condition: str | None, scratch: Path
) -> tuple[list[Path], list[tuple[str, str]]]:
    """The finished runs' folders, and the name and cause of each other run."""
    store = open_store(tracking, create=False)
    folders, failures = [], []
    for run in reversed(store.search(f"{RUNS} AND {condition}" if condition else RUNS)):
        run_id, name = run.info.run_id, run.info.run_name
        if run.info.status != "FINISHED":
            failures.append((name, run.data.tags.get(CAUSE_TAG, f"It is {run.info.status}.")))
            continue
        with store.reading():
            stored = {each.path for each in store.client.list_artifacts(run_id)}
            if "run.json" not in stored:
                failures.append((name, f"Its files are missing from {run.info.artifact_uri}."))
                continue
            folders.append(scratch / run_id)
            folders[-1].mkdir()
            for file in stored.intersection(DATA_FILES):
                store.client.download_artifacts(run_id, file, str(folders[-1]))
    return folders, failures
