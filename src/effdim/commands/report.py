"""Compare runs in report.html, CSV tables and figures/."""

import argparse
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from effdim.console.terminal import progress_bar, say, say_all, say_some
from effdim.errors import EffdimError
from effdim.messages.wording import counted
from effdim.runs.ledger import find_jobs
from effdim.settings import TrackingSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="*", type=Path, help="of sweeps or runs, or above them")
    parser.add_argument("--experiment", help="take the runs from this MLflow experiment")
    parser.add_argument("--filter", help="an MLflow search, such as \"params.model = 'gpt2'\"")
    parser.add_argument("--uri", help="default: MLFLOW_TRACKING_URI, else outputs/mlflow.db")
    parser.add_argument("--metric", default="effdim", help="of the headlines; default: effdim")
    parser.add_argument("--view", help="of the headlines; default: no_sinks, or a run's first")
    parser.add_argument("--factors", type=Path, help="a CSV: model or name, and a column a factor")
    parser.add_argument("--output", type=Path, help="default: a new folder in outputs/reports")


def run(options: argparse.Namespace) -> int:
    from effdim.commands.factors import add_factors
    from effdim.report.build import build_report
    from effdim.report.ending import MOST_WARNINGS, ending, is_one_study, title_of, warnings_of
    from effdim.report.pairs import MAX_SPACES
    from effdim.report.runs import Choice, read_runs
    from effdim.tracking.fetch import fetch_runs

    if not options.experiment and (options.filter or options.uri or not options.folders):
        raise EffdimError(
            "Name folders, or an --experiment. --filter and --uri go with the latter."
        )
    output = options.output or Path("outputs/reports", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")
    warn = partial(say, kind="warning")
    jobs = []
    empty = []
    for folder in options.folders:
        try:
            jobs += find_jobs(folder, warn)
        except EffdimError as error:
            if len(options.folders) == 1 or not folder.expanduser().is_dir():
                raise
            empty.append((str(folder), str(error)))
    with TemporaryDirectory() as scratch, progress_bar(live=True) as progress:
        if options.experiment:
            tracking = TrackingSettings(options.uri, options.experiment)
            jobs += fetch_runs(tracking, options.filter, Path(scratch), 2 * MAX_SPACES, progress)
        if not jobs:
            raise EffdimError("No run matches. Check --experiment and --filter.")
        runs, failures = read_runs(jobs, progress)
        failures += empty
        choice = Choice(options.metric, options.view)
        if runs and not any(run.own(choice) in run.series for run in runs):
            raise EffdimError(
                "No run has that --metric and --view. The first has "
                f"{', '.join(runs[0].stored.metrics)}, in {', '.join(runs[0].spectra)}."
            )
        if runs and options.factors:
            add_factors(runs, options.factors.expanduser(), warn)
        studies = build_report(runs, failures, output.expanduser(), progress, choice=choice)
    say(f"Report:  {output / 'report.html'}")
    say_some([f"Left out {name}: {cause}" for name, cause in failures], "warning", MOST_WARNINGS)
    if not runs:
        raise EffdimError("No run can be compared.")
    say_some(warnings_of(studies[0]) if is_one_study(studies) else [], "warning", MOST_WARNINGS)
    say(f"Compared {counted(len(runs), 'run')}: {title_of(studies)}.")
    say_all(ending(studies, choice))
    return 0
