"""Finding a model's files: in a folder, on the hub, or in the hub's local copy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import get_session, hf_hub_download, hf_hub_url
from huggingface_hub.errors import GatedRepoError, HFValidationError

from effdim.errors import EffdimError
from effdim.models.settings import ModelSettings

PROBE_SECONDS = 10


@dataclass(frozen=True)
class Location:
    name: str  # a folder, or a hub id
    commit: str | None = None  # not the branch, which may move before the weights load
    offline: bool = False
    trust_remote_code: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """For every `from_pretrained`."""
        return {
            "revision": self.commit,
            "local_files_only": self.offline,
            "trust_remote_code": self.trust_remote_code,
        }


def locate(settings: ModelSettings) -> Location:
    name, folder = settings.id, Path(os.path.expanduser(settings.id))
    if folder.is_dir():
        if settings.revision is not None:
            raise EffdimError(f"{name} is a folder, which has no revisions. Drop model.revision.")
        if (folder / "adapter_config.json").exists():
            raise EffdimError(f"{name} holds an adapter. Merge it into its base model and save it.")
        if not (folder / "config.json").exists():
            raise EffdimError(
                f"{name} has no config.json. Save a model there with save_pretrained."
            )
        return Location(str(folder), trust_remote_code=settings.trust_remote_code)
    try:
        offline = not _answers(hf_hub_url(name, "config.json", revision=settings.revision))
        config = hf_hub_download(
            name, "config.json", revision=settings.revision, local_files_only=offline
        )
    except HFValidationError:
        raise EffdimError(f"model.id={name} is neither a folder nor a hub id. Check it.") from None
    except Exception as error:
        revision = f" at revision {settings.revision}" if settings.revision else ""
        raise EffdimError(
            f"Could not fetch {name}{revision} from the Hugging Face hub: {_hub_cause(error)}.\n"
            "Check the name, the network and `hf auth login`, or use model.id=path/to/a/folder."
        ) from None
    return Location(name, Path(config).parent.name, offline, settings.trust_remote_code)


def _hub_cause(error: BaseException) -> str:
    if isinstance(error, GatedRepoError):
        return "its licence must be accepted first"
    for each in (error, error.__cause__):
        if status := getattr(getattr(each, "response", None), "status_code", None):
            return f"the hub answered {status}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "the hub is out of reach and there is no downloaded copy"


def _answers(url: str) -> bool:
    """Asked once, since without a network the libraries retry each optional file for minutes."""
    try:
        get_session().head(url, timeout=PROBE_SECONDS, follow_redirects=False)
    except Exception:  # the HTTP library behind the session differs between releases
        return False
    return True
