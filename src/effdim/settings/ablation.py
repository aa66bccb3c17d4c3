"""The settings of an ablation."""

from dataclasses import dataclass

from effdim.errors import EffdimError
from effdim.messages.declaration import setting

_EITHER = ("ablation=project", "ablation=skip")


@dataclass
class AblationSettings:
    kind: str = setting(
        "none",
        "`none`, `project` or `skip`.",
        keyword="ablation",
        choices=("none", "project", "skip"),
    )
    layers: list[int] | None = setting(
        None, "Layers to project, from 0 to the last block. Null is all blocks.", example="[3,6,9]"
    )
    fit_windows: int | None = setting(
        None,
        "Windows that give the basis, or the order in which blocks go. Null is 4, or for a "
        "basis the fewest whose rows exceed the width.",
        least=1,
        needs=_EITHER,
    )
    eval_windows: int = setting(
        4, "The following windows, on which damage is measured.", least=1, needs=_EITHER
    )
    tolerance: float = setting(
        0.05,
        "Nats of KL divergence that still count as intact.",
        needs=("ablation=project",),
        must_be=("above 0 nats", lambda x: type(x) in (int, float) and 0 < x < float("inf")),
    )
    drop: int | None = setting(
        None,
        "With [`ablation=skip`](blocks.md#skipping-blocks), how many blocks to drop. Null is a "
        "quarter of them, and at least 1.",
        least=1,
        needs=("ablation=skip",),
    )

    def check(self) -> None:
        if self.layers is not None and self.kind != "project":
            raise EffdimError(
                "ablation.layers has no effect without ablation=project.\nTo measure only some "
                "layers, use layers=, which in Python is at_layers=."
            )
