"""`python -m effdim.upload FOLDER`: log runs that are on disk to MLflow."""

import argparse
import os
import sys
from pathlib import Path

from effdim.console.ending import exit_code_of
from effdim.console.terminal import say
from effdim.credentials import MASK
from effdim.errors import EffdimError
from effdim.ledger import find_outcomes
from effdim.result import Result, load
from effdim.settings import TrackingSettings
from effdim.tracking.runs import RUNS, close_abandoned, in_sweep, log_report, log_result
from effdim.tracking.store import Store, open_store
from effdim.wording import counted


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m effdim.upload",
        description="Log finished runs to MLflow. Those that it already has are not repeated.",
    )
    parser.add_argument("folders", nargs="+", type=Path, help="of runs or sweeps, or above them")
    parser.add_argument("--uri", help="default: the runs' own tracking.uri")
    parser.add_argument("--experiment", help="default: the runs' own tracking.experiment")
    options = parser.parse_args()
    sys.exit(exit_code_of(lambda: _upload(options.folders, options.uri, options.experiment)))


def _upload(folders: list[Path], uri: str | None, experiment: str | None) -> int:
    jobs = [job for folder in folders for job in find_outcomes(folder)]
    finished = [job for job in jobs if job[1].state == "finished"]
    if not finished:
        raise EffdimError("None of these jobs finished, so there is nothing to log.")
    stores: dict[tuple[str | None, str], Store] = {}
    sweeps = {}
    for sweep, outcome, folder in finished:
        result = load(folder)
        place = _destination(result, uri, experiment)
        if place not in stores:
            stores[place] = open_store(TrackingSettings(*place))
        log_result(stores[place], result, folder, outcome, reuse=True)
        if sweep:
            sweeps[place, sweep.id] = sweep
    for (place, _), sweep in sweeps.items():
        close_abandoned(stores[place], sweep.id)
        if (sweep.folder / "report.html").exists():
            log_report(stores[place], sweep)
    say(f"MLflow has {counted(len(finished), 'run')} from there.")
    for store in stores.values():
        say(store.directions(in_sweep(next(iter(sweeps))[1]) if len(sweeps) == 1 else RUNS))
    return 0


def _destination(result: Result, uri: str | None, experiment: str | None) -> tuple[str | None, str]:
    own = result.settings.tracking
    if uri is None and MASK not in (own.uri or ""):
        uri = own.uri
    elif uri is None and "MLFLOW_TRACKING_URI" not in os.environ:
        raise EffdimError(
            f"The credentials for {own.uri} were not stored. Give the whole address with --uri."
        )
    return uri, experiment or own.experiment


if __name__ == "__main__":
    main()
