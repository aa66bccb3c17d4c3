"""How many dimensions does a language model use, layer by layer?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from effdim.storage.version import __version__ as __version__

if TYPE_CHECKING:
    from effdim.api.callback import Callback
    from effdim.api.collection import collect
    from effdim.api.comparison import compare
    from effdim.api.from_arrays import from_states
    from effdim.api.from_model import measure
    from effdim.api.result import Result, load
    from effdim.errors import EffdimError
    from effdim.geometry.dimension import effective_dim

__all__ = [
    "Callback",
    "EffdimError",
    "Result",
    "collect",
    "compare",
    "effective_dim",
    "from_states",
    "load",
    "measure",
]

# Imported on first use, so that `effdim --help` does not wait for torch.
_HOMES = {
    "Callback": "effdim.api.callback",
    "EffdimError": "effdim.errors",
    "Result": "effdim.api.result",
    "collect": "effdim.api.collection",
    "compare": "effdim.api.comparison",
    "effective_dim": "effdim.geometry.dimension",
    "from_states": "effdim.api.from_arrays",
    "load": "effdim.api.result",
    "measure": "effdim.api.from_model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'effdim' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
