"""Whether a run fits in memory."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from effdim.corpus.window import Sample, Window
from effdim.errors import EffdimError
from effdim.measuring.quantity import Quantity, Size
from effdim.messages.wording import counted, size_text
from effdim.settings import Settings

_USABLE_SHARE = 0.8
_WORKING_MATRICES = 4  # a layer's temporaries
_PROPOSED_LAYERS = {
    1: "[50%]",
    2: "[50%,100%]",
    3: "[0%,50%,100%]",
    5: "[0%,25%,50%,75%,100%]",
    11: f"[{','.join(f'{percent}%' for percent in range(0, 101, 10))}]",
}


@dataclass(frozen=True)
class Memory:
    """What some quantities hold while they take in these samples."""

    quantities: list[Quantity]
    samples: list[Sample]
    settings: Settings

    def needed(self, layers: int, width: int) -> int:
        """In bytes."""
        rows = [count_rows(sample, self.settings) for sample in self.samples]
        total = 0
        for quantity in self.quantities:
            size = Size(layers, sum(rows) if quantity.whole_run else max(rows), width)
            total += quantity.memory(size, self.settings)
        return total

    def layers_at_once(self, layers: int, width: int) -> int:
        """How many layers' float64 work fits on the host, beside what is held."""
        rows = max(count_rows(sample, self.settings) for sample in self.samples)
        each = _WORKING_MATRICES * 8 * width * min(rows, width)
        return max(1, (host_memory() - self.needed(layers, width)) // each)

    def check(self, layers: int, width: int, can_choose_layers: bool = True) -> None:
        """That it fits on the host."""
        needed = self.needed(layers, width)
        free = host_memory()
        if needed <= free:
            return
        settings = self.settings
        remedy = "Lower sample.pool, use fewer views" if can_choose_layers else "Use fewer layers"
        switches = sorted(each.switch for each in self.quantities if each.switch)
        remedy += "".join(f", or do without {key}" for key in switches) + "."
        # With some room left for the weights' own temporaries.
        fitting = [n for n in _PROPOSED_LAYERS if self.needed(n, width) <= _USABLE_SHARE * free]
        if fitting and can_choose_layers:
            remedy = f"'layers={_PROPOSED_LAYERS[max(fitting)]}' would fit. Else: {remedy}"
        raise EffdimError(
            f"With {counted(layers, 'layer')}, sample.pool={settings.sample.pool} and "
            f"{counted(len(settings.views), 'view')}, the run must hold {size_text(needed)}, and "
            f"only {size_text(free)} of memory is free.\n{remedy}"
        )


def count_rows(windows: list[Window], settings: Settings) -> int:
    if settings.sample.rows != "all":
        return len(windows)
    return sum(int(window.counted.sum()) for window in windows)


def host_memory() -> int:
    """What is free, within any limit that a scheduler or a container has set."""
    free = [psutil.virtual_memory().available]
    if not psutil.LINUX:
        return int(free[0])
    process = psutil.Process().memory_info()
    limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
    if limit != psutil.RLIM_INFINITY:
        free.append(limit - process.vms)
    with suppress(OSError):
        group = Path(
            "/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().split(":/")[-1].strip()
        )
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):
                free.append(int((each / "memory.max").read_text()) - process.rss)
    return max(0, min(free))
