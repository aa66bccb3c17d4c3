"""Hydra's configs: where they lie, the settings that they give, and keeping secrets out of them."""

import copy
import os
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import cast

from hydra import compose
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, ListConfig, OmegaConf

from effdim.errors import EffdimError
from effdim.messages.credentials import redact, replace_secrets
from effdim.settings import Settings
from effdim.storage.atomic import write_text

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries its own copy. An editable install uses the repository's.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def register_schema() -> None:
    ConfigStore.instance().store(name="schema", node=Settings)


def settings_of(config: DictConfig) -> Settings:
    # Merged afresh, so that a key added with `+` is refused instead of ignored.
    # Resolved only once, by `to_object`, so that an escaped \${…} stays as it is.
    merged = OmegaConf.merge(Settings, OmegaConf.to_container(config, resolve=False))
    OmegaConf.copy_cache(config, merged)
    return cast(Settings, OmegaConf.to_object(merged))


def job_settings(master: DictConfig, jobs: list[list[str]]) -> list[Settings]:
    """Checked. Composing is slow, so it is done once for each choice of groups."""
    hydra, parser = master.hydra, override_parser()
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


def override_parser() -> OverridesParser:
    return OverridesParser.create(GlobalHydra.instance().config_loader())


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


def moved_to_environment(argument: str) -> str:
    """The argument, with a reference to an environment variable in place of each secret."""

    def reference(secret: str) -> str:
        if "${" in secret:
            return secret  # already a reference
        number = sum(name.startswith("EFFDIM_SECRET_") for name in os.environ)
        os.environ[f"EFFDIM_SECRET_{number}"] = secret
        return f"${{oc.env:EFFDIM_SECRET_{number}}}"

    return replace_secrets(argument, reference)


def scrub(paths: Iterable[Path]) -> None:
    """For secrets that came from a config file, which Hydra copies as they are."""
    for path in paths:
        text = path.read_text("utf-8")
        if (clean := redact(text)) != text:
            write_text(path, clean)
