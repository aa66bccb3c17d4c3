"""From a command's overrides to those of each job."""

import glob
import os

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from omegaconf import DictConfig, read_write

from effdim.errors import EffdimError
from effdim.messages.wording import natural_order
from effdim.sweep.configs import override_parser, raw_list


def job_overrides(config: DictConfig) -> list[list[str]]:
    """The jobs that Hydra is about to run, in its order. Globs in `model.id` are written out."""
    hydra = config.hydra
    if not hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise EffdimError("effdim's jobs have no score to optimise. Use hydra/sweeper=basic.")
    with read_write(hydra):
        hydra.overrides.task = list(map(_with_folders, raw_list(hydra.overrides.task)))
        if pattern := (hydra.sweeper.params or {}).get("model.id"):
            hydra.sweeper.params["model.id"] = _with_folders(f"model.id={pattern}").partition("=")[
                2
            ]
    words = [f"{key}={values}" for key, values in (hydra.sweeper.params or {}).items()]
    parsed = override_parser().parse_overrides([*words, *raw_list(hydra.overrides.task)])
    jobs = BasicSweeper.split_arguments(parsed, max_batch_size=None)[0]
    if not jobs:
        raise EffdimError("The sweep has no job: a glob or a range is empty. See effdim --help.")
    return jobs


def _with_folders(word: str) -> str:
    override = override_parser().parse_override(word)
    if override.key_or_group != "model.id" or "*" not in word:
        return word
    folders = []
    for pattern in _values(override):
        is_glob = "*" in pattern and not os.path.exists(pattern)
        matches = (
            filter(os.path.isdir, glob.glob(os.path.expanduser(pattern))) if is_glob else [pattern]
        )
        if not (found := sorted(matches, key=natural_order)):
            raise EffdimError(
                f"model.id={pattern} matches no folder (looked from {os.getcwd()}).\n"
                "For the Trainer's checkpoints: effdim -m 'model.id=OUTPUT_DIR/checkpoint-*'"
            )
        folders += found
    return "model.id=" + ",".join(QuotedString(x, Quote.double).with_quotes() for x in folders)


def _values(override: Override) -> list[str]:
    if isinstance(override._value, Glob):  # Hydra's own glob() only knows config groups
        if override._value.exclude:
            raise EffdimError("model.id takes no glob(exclude=). List the folders, with commas.")
        return list(override._value.include)
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    return [getattr(each, "text", str(each)) for each in values]
