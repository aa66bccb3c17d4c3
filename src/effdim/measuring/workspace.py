"""What the stages of one run share: the model, the cache, and the lines to the user."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from effdim.models.checkpoint import Checkpoint
from effdim.models.device import resolve_device
from effdim.models.network import Network, trained_network
from effdim.settings import Settings
from effdim.storage.cache import Cache

# Called with a stage's name, the steps done and the steps in all.
Progress: TypeAlias = Callable[[str, int, int], None]


class Workspace:
    def __init__(
        self, settings: Settings, checkpoint: Checkpoint, progress: Progress | None = None
    ) -> None:
        self.settings, self.checkpoint = settings, checkpoint
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self.warnings: list[str] = []
        self.seconds: dict[str, float] = defaultdict(float)
        self.counts = {"measured": 0, "cached": 0}  # samples, over both conditions
        self.device: str | None = None  # stays None if no weights are needed
        if resolve_device(settings.device).type != "cuda" and settings.model.tf32:
            self.warn("model.tf32 has no effect without a CUDA device.")
        folder = Path(settings.cache.dir).expanduser() if settings.cache.enabled else None
        self.downloads = folder / "texts" if folder else None
        if folder and checkpoint.fingerprint is None:
            self.warn("The cache is not used: the model has hooks, adapters or offloaded weights.")
            folder = None
        self.cache = Cache(folder, self.warn)
        self._network: Network | None = None

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def network(self) -> Network:
        """The trained model, loaded on first need."""
        if self._network is None:
            with self.timed("load"):
                head = self.settings.ablation.kind != "none"
                self._network = trained_network(self.checkpoint, self.settings.device, head)
            self.device = str(self._network.device)
        return self._network

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start
