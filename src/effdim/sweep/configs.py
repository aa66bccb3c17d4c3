"""Hydra's configs: where they lie, the settings that they give, and keeping secrets out of them."""

import os
import shlex
import textwrap
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import OverrideType
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict, read_write

from effdim.errors import EffdimError
from effdim.messages.credentials import redact
from effdim.messages.wording import as_text, flatten
from effdim.settings import Settings, declarations, task_defaults
from effdim.settings.presets import CONF
from effdim.settings.task import TASKS
from effdim.sweep.secrets import hide_secrets

_HELP_INDENT = 34


def register_schema() -> None:
    store = ConfigStore.instance()
    store.store(name="schema", node=Settings)
    for kind in ("none", *TASKS):  # these options need no file
        values = {} if kind == "none" else task_defaults()
        config = OmegaConf.create({"defaults": [], "task": {"kind": kind}})
        for key, value in values.items():
            if key == "control.kind":  # which its group sets, so that the command line can too
                config.defaults.append({"override /control": value})
            else:
                OmegaConf.update(config, key, value)
        store.store(kind, config, group="task", package="_global_")
    OmegaConf.register_new_resolver("effdim_settings", _settings_help, replace=True)


def _settings_help(_root_: DictConfig) -> str:
    """Return each key with its value and its meaning, for --help."""
    values = flatten(cast(dict, OmegaConf.to_container(_root_, resolve=False)))
    lines = []
    for key, declared in declarations().items():
        first, *rest = textwrap.wrap(declared.plain_meaning, 66, break_on_hyphens=False)
        setting = f"  {key}={as_text(values.get(key))}"
        if len(setting) < _HELP_INDENT - 1:
            lines.append(setting.ljust(_HELP_INDENT) + first)
        else:
            lines += [setting, " " * _HELP_INDENT + first]
        lines += [" " * _HELP_INDENT + line for line in rest]
    return redact("\n".join(lines)).replace("$", "$$")  # Hydra fills in the text as a template


def settings_of(config: DictConfig) -> Settings:
    return cast(Settings, OmegaConf.to_object(_typed(config)))


def planned_jobs(master: DictConfig, jobs: list[list[str]]) -> list[tuple[Settings, str]]:
    """Return each job's checked settings, and its folder in a sweep, as Hydra composes them.

    That takes Hydra a tenth of a second, so built-in configs are composed once for each choice
    of groups, and only given the job's other values.
    """
    parse = cache(override_parser().parse_override)
    options_of = cache(GlobalHydra.instance().config_loader().get_group_options)
    composed = lru_cache(64)(partial(_composed, master))
    is_plain = _is_built_in(master.hydra.runtime) and not any(
        word.startswith("hydra.sweep.") and "${" in word
        for word in raw_list(master.hydra.overrides.hydra)
    )

    def only_replaces(word: str) -> bool:
        override = parse(word)
        is_value = "${" not in word and not isinstance(override.value(), dict)
        is_group = options_of(override.key_or_group)
        return is_value and not is_group and override.type == OverrideType.CHANGE

    found = []
    for number, words in enumerate(jobs):
        values = list(filter(only_replaces, words)) if is_plain and "${" not in str(words) else []
        job, typed = composed(*(word for word in words if word not in values))
        for config in (job, typed):  # no copies, because the next job replaces the same keys
            ConfigLoaderImpl._apply_overrides_to_config(list(map(parse, values)), config)
        with read_write(job.hydra), open_dict(job.hydra):
            job.hydra.job.id = job.hydra.job.num = number
            folder = os.path.normpath(os.path.join(job.hydra.sweep.dir, job.hydra.sweep.subdir))
            job.hydra.runtime.output_dir = os.path.abspath(folder)
        HydraConfig.instance().cfg = cast(Any, job)  # for the resolver hydra:
        settings = cast(Settings, OmegaConf.to_object(typed))
        _check(settings, words)
        found.append((settings, folder))
    with read_write(job.hydra), open_dict(job.hydra):  # submitit pickles the last one
        job.hydra.sweeper.params = None
    hide_secrets(job)
    return found


def _composed(master: DictConfig, *words: str) -> tuple[DictConfig, DictConfig]:
    """Return a job's whole config, and its settings under the schema."""
    job = GlobalHydra.instance().config_loader().load_sweep_config(master, list(words))
    if master.hydra.mode == RunMode.MULTIRUN and _own_sweep(job) not in (None, _own_sweep(master)):
        chosen = job.hydra.runtime.choices.items()
        names = [f"{x}={y}" for x, y in chosen if master.hydra.runtime.choices.get(x) != y]
        raise EffdimError(
            f"{' or '.join(names)} is a sweep itself, which Hydra would drop in a sweep over "
            "such files. Run it with a command of its own."
        )
    _check_shadowing(job.hydra)
    return job, _typed(job)


def _own_sweep(config: DictConfig) -> Any:
    params = config.hydra.sweeper.get("params")
    return OmegaConf.to_container(params) if params else None


def raw_list(words: ListConfig) -> list[str]:
    """Overrides as they were typed. Iterating would resolve any ${…} in them."""
    return cast(list[str], OmegaConf.to_container(words, resolve=False))


def override_parser() -> OverridesParser:
    return OverridesParser.create(GlobalHydra.instance().config_loader())


def _typed(config: DictConfig) -> DictConfig:
    # Merged afresh, so that a key added with `+` is refused instead of ignored.
    # Not resolved, which must happen only once, so that an escaped \${…} stays as it is.
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    merged = OmegaConf.merge(Settings, OmegaConf.to_container(own, resolve=False))
    OmegaConf.copy_cache(config, merged)
    return cast(DictConfig, merged)


def _check(settings: Settings, words: list[str]) -> None:
    for key in (word[1:].partition("=")[0] for word in words if word.startswith("~")):
        own = {x: y for x, y in settings.flat().items() if f"{x}.".startswith(f"{key}.")}
        if own and own.get(f"{key}.kind") != "none":
            remedy = f"{key}=none" if f"{key}.kind" in own else f"{key}= with a value"
            raise EffdimError(f"~{key} would only bring back its default. Use {remedy}.")
    settings.check()
    if "*" in settings.model.id and not os.path.exists(settings.model.id):
        pattern = shlex.quote(f"model.id={settings.model.id}")
        raise EffdimError(f"A glob of models is a sweep. Run: effdim -m {pattern}")


def _is_built_in(runtime: DictConfig) -> bool:
    """Whether every config is Hydra's or ours. A user's may set any key from any group."""
    sources = [each for each in runtime.config_sources if each.provider not in ("hydra", "schema")]
    return [Path(each.path) for each in sources] == [CONF]


def _check_shadowing(hydra: DictConfig) -> None:
    """Hydra prefers a built-in file to the user's own of the same name, and does not say so."""
    folders = [Path(each.path) for each in hydra.runtime.config_sources if each.schema == "file"]
    if not folders or folders[0] != CONF:
        return
    chosen = [f"{group}/{choice}" for group, choice in hydra.runtime.choices.items()]
    for name in [f"{x.removesuffix('.yaml')}.yaml" for x in (hydra.job.config_name, *chosen)]:
        for folder in folders[1:]:
            if folder != CONF and (CONF / name).exists() and (folder / name).exists():
                raise EffdimError(
                    f"{folder / name} has the name of a built-in config, which would be used "
                    "instead.\nRename your file, or repeat a run with: effdim rerun RUN"
                )
