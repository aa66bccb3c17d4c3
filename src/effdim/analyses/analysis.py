"""An analysis asks what the dimensions are good for: what it is given, and what it declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from effdim.corpus import records
from effdim.corpus.sampling import Corpus
from effdim.corpus.window import Window
from effdim.measuring.log import RunLog
from effdim.measuring.quantity import Quantity
from effdim.runs.contents import Arrays, Outputs, Table
from effdim.runs.data import RunData
from effdim.runs.display import Display
from effdim.runs.headlines import Estimate
from effdim.runs.layers import Layers
from effdim.settings import Settings
from effdim.storage.cache import Entry

if TYPE_CHECKING:
    from effdim.models.checkpoint import Checkpoint
    from effdim.models.network import Network


@dataclass(frozen=True)
class Preparation:
    """What an analysis may use before any weights load."""

    settings: Settings
    given: Settings  # before anything was resolved
    checkpoint: "Checkpoint"
    texts: list[records.Item] | None  # a Python caller's, in place of dataset.source
    log: RunLog
    read: Callable[[Settings], Corpus]  # the text, cut by other settings, without warnings


@dataclass(frozen=True)
class Inputs:
    """What it has read. `windows` and `key` are in its cache keys and in the run's identity."""

    windows: list[Window] = field(default_factory=list)
    data: Any = None
    key: Any = None  # as JSON: equal exactly when `data` is
    corpus: Corpus | None = None  # the run's own samples, if the analysis chooses them
    settings: Settings | None = None  # the run's, if reading has resolved any
    # Whole-run ones. The first is measured in the run's own pass, and the others on request.
    quantities: dict[str, Quantity] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    """What its work is given, once the run's own quantities are measured."""

    settings: Mapping[str, Any]  # those that it reads or applies, by their dotted keys
    inputs: Inputs  # without a `prepare`, the run's real windows
    layers: Layers
    width: int
    log: RunLog
    network: Callable[[], "Network"]  # loads on first need, so that a warm run loads no weights
    entries: dict[str, Entry]  # of its first quantity, by view
    # The stored entry, or else the computed one. The key's parts tell its entries apart.
    cached: Callable[[list[Any], Callable[[], Entry]], Entry]
    # One of its own quantities, by name, over other windows and through the cache: by view.
    # The last argument names that stage for the progress bar.
    measure: Callable[[str, list[Window], str], dict[str, Entry]]


@dataclass(frozen=True)
class Contrast(Outputs):
    """What an analysis makes of two runs, as the first less the second."""

    sentences: list[str] = field(default_factory=list)
    differences: dict[str, Estimate] = field(default_factory=dict)  # paired, by a headline's name


def on_first_use(name: str) -> Callable[..., Any]:
    """Return the function "folder.file:name" of an analysis, without importing torch yet."""
    return lambda *given, **options: resolve_name(f"effdim.analyses.{name}")(*given, **options)


@dataclass(frozen=True)
class Analysis:
    switch: str  # as a user turns it on, such as "ablation=project"
    is_on: Callable[[Settings], bool]
    work: Callable[[Context], Outputs]
    version: int = 1  # raise it when its results change

    # What it needs. `check` refuses settings that do not suit the model's config.
    check: Callable[[Settings, "Checkpoint"], None] = lambda settings, checkpoint: None
    prepare: Callable[[Preparation], Inputs] | None = None
    reads: tuple[str, ...] = ()  # the keys of settings that are in all its cache keys
    applies: tuple[str, ...] = ()  # those that act after the cache, and are out of reach within it
    needs_head: bool = False
    needs_last_layer: bool = False  # whatever `layers` says
    follows_model: tuple[str, ...] = ()  # settings that it takes from the model, unless given
    has_own_layers: bool = False  # so that `layers` is in none of its cache keys

    # What it gives.
    tables: tuple[Table, ...] = ()
    arrays: tuple[Arrays, ...] = ()
    display: Display = field(default_factory=Display)
    compare: Callable[[RunData, RunData, list[str]], Contrast] | None = None  # with their names
    # What tells two runs apart although their settings are equal, by a noun for it.
    marks: Callable[[RunData], dict[str, str]] = lambda run: {}
    # Takes a stored run, a folder and options as keywords. Returns what it wrote, in words.
    export: Callable[..., str] | None = None
