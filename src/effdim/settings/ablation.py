"""The settings of an ablation."""

from dataclasses import dataclass
from numbers import Real

from effdim.errors import EffdimError
from effdim.messages.declaration import setting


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
    )
    eval_windows: int = setting(4, "The following windows, on which damage is measured.", least=1)
    tolerance: float = setting(0.05, "Nats of KL divergence that still count as intact.")
    drop: int | None = setting(
        None,
        "With [`ablation=skip`](blocks.md#skipping-blocks), how many blocks to drop. Null is a "
        "quarter of them, and at least 1.",
        least=1,
    )

    def check(self) -> None:
        unset = AblationSettings()
        if self.kind == "none" and self != unset:
            text = (
                "The ablation's settings have no effect without ablation=project or ablation=skip."
            )
            if self.layers is not None:
                text += "\nTo measure only some layers, use layers=, which in Python is at_layers=."
            raise EffdimError(text)
        if self.kind == "skip" and (self.layers, self.tolerance) != (None, unset.tolerance):
            raise EffdimError(
                "ablation.layers and ablation.tolerance belong to ablation=project. "
                "ablation=skip tries every block."
            )
        if self.drop is not None and self.kind != "skip":
            raise EffdimError("ablation.drop has no effect without ablation=skip.")
        if not (isinstance(self.tolerance, Real) and 0 < self.tolerance < float("inf")):
            raise EffdimError(f"ablation.tolerance must be above 0 nats, not {self.tolerance!r}.")
