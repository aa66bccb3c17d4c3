"""Whether a run fits in memory, and how large its kept arrays are."""

from contextlib import suppress
from pathlib import Path

import psutil

from effdim.errors import EffdimError
from effdim.messages.wording import size_text
from effdim.settings import Settings


def check_host_memory(needed: int, settings: Settings) -> None:
    if needed <= (free := host_memory()):
        return
    options = {"metrics.halves": settings.metrics.halves, "keep.states": settings.keep.states}
    options |= {
        "keep.components": settings.keep.components,
        "metrics.twonn": settings.metrics.twonn,
    }
    others = "".join(f", or do without {key}" for key, is_on in options.items() if is_on)
    raise EffdimError(
        f"With sample.pool={settings.sample.pool} and {len(settings.views)} views, the run must "
        f"hold {size_text(needed)}, and only {size_text(free)} of memory is free.\n"
        f"Lower sample.pool, use fewer views{others}."
    )


def host_memory() -> int:
    """What is free, within any limit that a scheduler or a container has set."""
    free, process = [psutil.virtual_memory().available], psutil.Process().memory_info()
    if not psutil.LINUX:
        return int(free[0])
    if (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(limit - process.vms)
    with suppress(OSError):
        group = Path(
            "/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().split(":/")[-1].strip()
        )
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):
                free.append(int((each / "memory.max").read_text()) - process.rss)
    return max(0, min(free))
