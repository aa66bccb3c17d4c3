"""The commands beside the sweep. Each has `add_arguments`, `run`, and its help as docstring."""

import argparse
import sys
from importlib import import_module

from effdim.console.ending import exit_code_of

COMMANDS = ("cache", "compare", "export", "report", "rerun", "upload")


def run_command(name: str, arguments: list[str] | None = None) -> None:
    command = import_module(f"effdim.commands.{name}")
    parser = argparse.ArgumentParser(f"effdim {name}", description=command.__doc__)
    command.add_arguments(parser)
    options = parser.parse_intermixed_args(arguments)
    sys.exit(exit_code_of(lambda: command.run(options)))
