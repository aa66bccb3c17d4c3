"""A model's files: finding them in a folder or on the hub, and knowing them by their content."""

import hashlib
import json
import os
import posixpath
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from huggingface_hub import (
    get_session,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
)

from effdim.errors import EffdimError, first_line, require_extra
from effdim.models.settings import ModelSettings

PROBE_SECONDS = 10
ADAPTER_CONFIG = "adapter_config.json"
# In the order in which transformers prefers them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_MODEL_FILES = (
    "config.json",
    "adapter_config.json",
    "*.safetensors",
    "*.bin",
    "*.index.json",
    "*.py",
)


FileVersion: TypeAlias = tuple[Path, int, int, int, int]


@dataclass(frozen=True)
class Location:
    name: str  # a folder, or a hub id
    commit: str | None = None  # not the branch, which may move before the weights load
    offline: bool = False
    trust_remote_code: bool = False
    subfolder: str = ""  # in which an older embedder keeps its transformer

    @property
    def options(self) -> dict[str, Any]:
        """For every `from_pretrained`."""
        return {
            "revision": self.commit,
            "local_files_only": self.offline,
            "trust_remote_code": self.trust_remote_code,
        } | ({"subfolder": self.subfolder} if self.subfolder else {})

    def file(self, name: str, must_know: bool = False) -> Path | None:
        """Return a file that the model need not have.

        Offline, what was downloaded is the model, as for transformers. But that never downloads
        the files of other libraries, so of those one `must_know` that the hub lacks them.
        """
        name = posixpath.join(self.subfolder, name)
        if self.commit is None:
            path = Path(self.name, name)
            return path if path.is_file() else None
        known = try_to_load_from_cache(self.name, name, revision=self.commit)
        if known is not None:
            return Path(known) if isinstance(known, str) else None
        if self.offline and not must_know:
            return None
        try:
            return _fetched(self.name, name, self.commit, self.offline)
        except (EntryNotFoundError, HfHubHTTPError) as error:
            raise EffdimError(
                f"Cannot tell whether {self.name} has {name}: {_hub_cause(error)}.\nRun it once "
                "when the hub answers, or use model.id=path/to/a/whole/download."
            ) from None

    def json(self, name: str) -> dict[str, Any]:
        path = self.file(name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise EffdimError(f"{path} is damaged ({first_line(error)}). Save it again.") from None


def locate_model(settings: ModelSettings) -> tuple[Location, Location | None]:
    """The whole model, and the adapter that goes on it if `model.id` names one."""
    location = locate(
        settings.id, settings.revision, ("config.json", ADAPTER_CONFIG, "modules.json")
    )
    location = replace(location, trust_remote_code=settings.runs_own_code)
    listed = location.file("modules.json")
    if listed and not location.file(ADAPTER_CONFIG):
        location = _transformer_of(location, listed)
    if location.json(ADAPTER_CONFIG):
        # The indexes come first, since asking for a file downloads it.
        weights = sorted(WEIGHT_FILES, key=lambda name: "index" not in name)
        if location.file("config.json") and any(map(location.file, weights)):
            raise EffdimError(
                f"{settings.id} holds both a whole model and an adapter, and either may be the "
                "one that is meant.\nMove the adapter's files to a folder of their own, in a "
                "download if need be, and measure one of the two."
            )
        require_extra("peft", "peft", f"{settings.id} holds an adapter, which")
        return replace(_base_of(location), trust_remote_code=settings.runs_own_code), location
    if location.file("config.json"):
        return location, None
    if any(Path(location.name).glob("checkpoint-*")):
        pattern = shlex.quote(f"model.id={settings.id.rstrip('/')}/checkpoint-*")
        raise EffdimError(f"{settings.id} holds checkpoints. To sweep them: effdim -m {pattern}")
    named = sorted(Path(location.name).glob(f"*/{ADAPTER_CONFIG}"))
    if named:
        raise EffdimError(
            f"{settings.id} holds its adapters in folders of their own. Name one, such as "
            f"{named[0].parent}."
        )
    raise EffdimError(f"{settings.id} has no config.json. Save a model there with save_pretrained.")


def _transformer_of(location: Location, modules: Path) -> Location:
    try:
        first = json.loads(modules.read_bytes())[0]
        location = replace(location, subfolder=first["path"].strip("./"))
        kind = first["type"].rpartition(".")[2]
    except (ValueError, LookupError, TypeError) as error:
        raise EffdimError(f"{modules} is damaged ({first_line(error)}). Save it again.") from None
    if kind == "StaticEmbedding" or not location.file("config.json"):
        raise EffdimError(
            f"{location.name} begins with a {kind}, and has no transformer's layers to measure.\n"
            "Pass its vectors to effdim.effective_dim."
        )
    return location


def locate(
    name: str, revision: str | None, marks: tuple[str, ...], key: str = "model.id"
) -> Location:
    """`marks` are files, one of which a repository on the hub must have."""
    folder = Path(os.path.expanduser(name))
    if name and folder.is_dir():
        if revision is not None:
            raise EffdimError(f"{name} is a folder, which has no revisions. Drop model.revision.")
        return Location(str(folder))
    try:
        offline = not _answers(hf_hub_url(name, marks[0], revision=revision))
        if offline:
            copies = (try_to_load_from_cache(name, x, revision=revision) for x in marks)
            found: Any = next((each for each in copies if isinstance(each, str)), None)
        else:
            found = next(filter(None, (_fetched(name, x, revision, offline) for x in marks)), None)
        # Without any, asking once more gives the cause.
        config = found or hf_hub_download(
            name, marks[0], revision=revision, local_files_only=offline
        )
    except HFValidationError:
        raise EffdimError(f"{key}={name} is neither a folder nor a hub id. Check it.") from None
    except Exception as error:
        at = f" at revision {revision}" if revision else ""
        raise EffdimError(
            f"Could not fetch {name}{at} from the Hugging Face hub: {_hub_cause(error)}.\n"
            f"Check the name, the network and `hf auth login`, or use {key}=path/to/a/folder."
        ) from None
    return Location(name, Path(config).parent.name, offline)


def model_files(location: Location) -> list[FileVersion]:
    """Changes whenever a folder's model does. A commit on the hub never changes."""
    patterns = () if location.commit else _MODEL_FILES
    folder = Path(location.name, location.subfolder)
    return sorted({_version(x) for each in patterns for x in folder.glob(each)})


def location_fingerprint(location: Location, files: list[FileVersion]) -> str:
    if location.commit:
        return f"{location.name}@{location.commit}"
    with ThreadPoolExecutor(4) as pool:
        hashes = list(pool.map(_file_hash, files))
    listing = list(zip((path.name for path, *_ in files), hashes, strict=True))
    return "sha256:" + hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def folder_version(folder: Path) -> frozenset[FileVersion]:
    """Changes whenever any file in the folder does, without reading one."""
    return frozenset(_version(path) for path in folder.iterdir() if path.is_file())


def _version(path: Path) -> FileVersion:
    status = path.stat()
    # The change time cannot be set back, unlike the modification time.
    return path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _file_hash(version: FileVersion) -> str:
    with version[0].open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _base_of(adapter: Location) -> Location:
    config = adapter.json(ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path") or ""
    try:
        base = locate(name, config.get("revision"), ("config.json", ADAPTER_CONFIG), "base")
    except EffdimError as error:
        raise EffdimError(
            f"The base model of the adapter {adapter.name}, {name!r}, is not to be had: "
            f"{first_line(error)}\n"
            f"Correct base_model_name_or_path in its {ADAPTER_CONFIG}."
        ) from None
    if base.file(ADAPTER_CONFIG):
        raise EffdimError(
            f"{name}, the base of the adapter {adapter.name}, holds an adapter too.\nMerge and "
            "save it, or, if it holds a whole model as well, move the adapter's files away."
        )
    return base


def _fetched(name: str, file: str, revision: str | None, offline: bool) -> Path | None:
    """Return None only if the hub says that there is no such file."""
    try:
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=offline))
    except (EntryNotFoundError, HfHubHTTPError) as error:
        if _status(error) == 404:
            return None
        raise


def _status(error: BaseException) -> int | None:
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((each.status_code for each in responses if each is not None), None)


def _hub_cause(error: BaseException) -> str:
    if isinstance(error, GatedRepoError):
        return "its licence must be accepted first"
    if _status(error):
        return f"the hub answered {_status(error)}"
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
