"""From a command's overrides to its jobs' settings."""

import copy
import glob
import os
import shlex
from functools import cache
from pathlib import Path
from typing import cast

from hydra import compose
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from omegaconf import DictConfig, ListConfig, OmegaConf, read_write

from effdim.errors import EffdimError
from effdim.messages.wording import natural_order
from effdim.settings import Settings
from effdim.sweep.schema import CONF, settings_of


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
    parsed = _parser().parse_overrides([*words, *raw_list(hydra.overrides.task)])
    jobs = BasicSweeper.split_arguments(parsed, max_batch_size=None)[0]
    if not jobs:
        raise EffdimError("The sweep has no job: a glob or a range is empty. See effdim --help.")
    return jobs


def job_settings(master: DictConfig, jobs: list[list[str]]) -> list[Settings]:
    """Checked. Composing is slow, so it is done once for each choice of groups."""
    hydra, parser = master.hydra, _parser()
    loader = GlobalHydra.instance().config_loader()
    parse = cache(parser.parse_override)

    @cache
    def is_group(word: str) -> bool:
        return bool(loader.get_group_options(parse(word).key_or_group))

    @cache
    def composed(groups: tuple[str, ...]) -> DictConfig:
        job = compose(hydra.job.config_name, [*raw_list(hydra.overrides.hydra), *groups], True)
        preset = job.hydra.runtime.choices.get("preset")
        if preset != hydra.runtime.choices.get("preset") and job.hydra.sweeper.get("params"):
            raise EffdimError(
                f"preset={preset} is a sweep itself, which a sweep over "
                "presets would drop. Run it with a command of its own."
            )
        _check_shadowing(job.hydra.runtime)
        return OmegaConf.masked_copy(job, [str(key) for key in job if key != "hydra"])

    found = []
    for words in jobs:
        job = copy.deepcopy(composed(tuple(filter(is_group, words))))
        OmegaConf.set_struct(job, True)
        ConfigLoaderImpl._apply_overrides_to_config(
            [parse(x) for x in words if not is_group(x)], job
        )
        found.append(settings := settings_of(job))
        settings.check()
        if "*" in settings.model.id and not os.path.exists(settings.model.id):
            pattern = shlex.quote(f"model.id={settings.model.id}")
            raise EffdimError(f"A glob of models is a sweep. Run: effdim -m {pattern}")
    return found


def raw_list(words: ListConfig) -> list[str]:
    """Overrides as they were typed. Iterating would resolve any ${…} in them."""
    return cast(list[str], OmegaConf.to_container(words, resolve=False))


def _parser() -> OverridesParser:
    return OverridesParser.create(GlobalHydra.instance().config_loader())


def _with_folders(word: str) -> str:
    override = _parser().parse_override(word)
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


def _check_shadowing(runtime: DictConfig) -> None:
    """Hydra prefers a built-in file to the user's own of the same name, and does not say so."""
    folders = [Path(each.path) for each in runtime.config_sources if each.schema == "file"]
    if not folders or folders[0] != CONF:
        return
    for group, choice in runtime.choices.items():
        name = f"{group}/{choice}.yaml"
        for folder in folders[1:]:
            if folder != CONF and (CONF / name).exists() and (folder / name).exists():
                raise EffdimError(
                    f"{folder / name} has the name of a built-in config, which would be used "
                    "instead. Rename your file."
                )
