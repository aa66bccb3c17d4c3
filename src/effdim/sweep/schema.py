"""Where Hydra finds the configs, and their types."""

from pathlib import Path
from typing import cast

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from effdim.settings import Settings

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
