"""Where in a network the states are taken: on the stream, or from a module of each block."""

from collections import defaultdict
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
        modules, width = _module_site(network, name.removeprefix("module:"))
        return Site(name, numbers, width, modules)
    if name not in anatomy.sites:
        raise EffdimError(
            f"site={name} is not offered for {network.name}: its blocks' outputs are not their "
            "input plus an attention output plus an MLP output. Use site=residual."
        )
    return Site(name, numbers, anatomy.width, anatomy.sites[name])


def _module_site(network: Network, path: str) -> tuple[list[nn.Module], int]:
    """The module of each block, and the width of its output."""
    inside = [dict(block.named_modules(remove_duplicate=False)) for block in network.anatomy.blocks]
    shapes = defaultdict(list)  # of each module's outputs on the probe
    for call in trace(network.trunk, network.forward, network.probe):
        shapes[call.module].append(() if call.output is None else tuple(call.output.shape))
    tokens = network.probe.shape[1]
    obstacles = {
        each: _obstacle(each, [block[each] for block in inside], shapes, tokens)
        for each in inside[0]
        if each and all(each in block for block in inside)
    }
    if path not in obstacles:
        lacking = next((at for at, block in enumerate(inside, 1) if path not in block), 1)
        usable = [each for each, obstacle in obstacles.items() if obstacle is None]
        raise EffdimError(
            f"Block {lacking} of {network.name} has no module {path}.{did_you_mean(path, usable)}\n"
            f"Every block has these: {', '.join(usable)}."
        )
    if obstacles[path]:
        raise EffdimError(
            f"site=module:{path} cannot be measured: in {network.name}, that module "
            f"{obstacles[path]}.\n"
            "Choose another, or take its output with a hook and pass that to effdim.from_states."
        )
    modules = [block[path] for block in inside]
    return modules, shapes[modules[0]][0][-1]


def _obstacle(
    path: str, modules: list[nn.Module], shapes: dict[nn.Module, list[tuple[int, ...]]], tokens: int
) -> str | None:
    """Why these modules, one a block, cannot be measured."""
    if "experts" in path.split(".")[:-1]:  # with one expert a token, its shape would not tell
        return "takes its tokens sorted by expert"
    if any(len(shapes[module]) != modules.count(module) for module in modules):
        return "does not run exactly once in each block"
    outputs = [shape for module in modules for shape in shapes[module]]
    if any(shape[:-1] not in ((1, tokens), (tokens,)) for shape in outputs):
        return "does not give one row of numbers for each token"
    if len({shape[-1] for shape in outputs}) > 1:
        return "has different widths in different blocks"
    return None
