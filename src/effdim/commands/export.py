"""Write the model that a run found, as a folder that needs no effdim."""

import argparse
from pathlib import Path

from effdim.console.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the folder of a run with a task or ablation=skip")
    parser.add_argument("folder", type=Path, help="a new or empty folder, or an earlier export")
    parser.add_argument("--model", help="where the measured model is, if it has moved")
    task = parser.add_argument_group("of a task: a sentence-transformers folder")
    task.add_argument("--choice", help="default, best (if nothing is given), narrowest, shallowest")
    task.add_argument("--layer", type=int, help="instead of a choice; default: the last")
    task.add_argument("--basis", help="one that the run scored, or none")
    task.add_argument("--k", type=int, help="the width")
    task.add_argument("--view", help="if the run has several")
    skip = parser.add_argument_group("of ablation=skip: a transformers folder")
    skip.add_argument("--drop", type=int, help="how many blocks; default: all that the run dropped")


def run(options: argparse.Namespace) -> int:
    # Here, so that --help is quick.
    from effdim.analyses import export_model
    from effdim.runs.files import read_run

    given = {name: value for name, value in vars(options).items() if value is not None}
    say(export_model(read_run(given.pop("run").expanduser()), **given))
    return 0
