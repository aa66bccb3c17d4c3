"""Where in a network the states are taken: on the stream, or from a module of each block."""

from collections import Counter
from dataclasses import dataclass, replace

from torch import nn

from effdim.errors import EffdimError, did_you_mean
from effdim.models.network import Network
from effdim.models.trace import trace


@dataclass(frozen=True)
class Site:
    name: str
    layers: tuple[int, ...]  # the numbers of those that are kept
    width: int
    modules: list[nn.Module] | None = None  # one a block; None for the stream

    def only(self, places: list[int]) -> "Site":
        return replace(self, layers=tuple(self.layers[place] for place in places))


def find_site(network: Network, name: str) -> Site:
    """With all its layers. Call it within `running`."""
    anatomy = network.anatomy
    blocks = len(anatomy.blocks)
    if name in ("residual", "normed"):
        has_final_norm = name == "residual" and anatomy.final_norm is not None
        return Site(name, tuple(range(blocks + 1 + has_final_norm)), anatomy.width)
    numbers = tuple(range(1, blocks + 1))
    if name.startswith("module:"):
        modules = _modules_at(network, name.removeprefix("module:"))
        return Site(name, numbers, _output_width(network, modules, name), modules)
    if name not in anatomy.sites:
        raise EffdimError(
            f"site={name} is not offered for {network.name}: its blocks' outputs are not their "
            "input plus an attention output plus an MLP output. Use site=residual."
        )
    return Site(name, numbers, anatomy.width, anatomy.sites[name])


def _modules_at(network: Network, path: str) -> list[nn.Module]:
    inside = [dict(block.named_modules(remove_duplicate=False)) for block in network.anatomy.blocks]
    lacking = [number for number, modules in enumerate(inside, 1) if path not in modules]
    if not lacking:
        return [modules[path] for modules in inside]
    shared = [
        each
        for each, module in inside[0].items()
        if each and module in network.anatomy.used and all(each in modules for modules in inside)
    ]
    raise EffdimError(
        f"Block {lacking[0]} of {network.name} has no module {path}.{did_you_mean(path, shared)}\n"
        f"Every block has these: {', '.join(shared)}."
    )


def _output_width(network: Network, modules: list[nn.Module], name: str) -> int:
    """Once a probe shows that each gives one row for each token."""
    calls = trace(network.trunk, network.forward, network.probe)
    times = Counter(call.module for call in calls)
    tokens = network.probe.shape[1]
    widths = set()
    for call in calls:
        if call.module in modules:
            shape = () if call.output is None else tuple(call.output.shape)
            widths.add(shape[-1] if shape[:-1] in ((1, tokens), (tokens,)) else None)
    if any(times[module] != modules.count(module) for module in modules):
        cause = "does not run exactly once in each block"
    elif None in widths:
        cause = "does not give one row of numbers for each token"
    elif len(widths) > 1:
        cause = "has different widths in different blocks"
    else:
        return widths.pop() or 0
    raise EffdimError(
        f"site={name} cannot be measured: in {network.name}, that module {cause}.\n"
        "Choose another, or take its output with a hook and pass that to effdim.from_states."
    )
