"""What transformers' Trainer records of a model's training."""

import inspect
import math
from contextlib import suppress
from typing import Any

import transformers

from effdim.errors import EffdimError
from effdim.models.location import Location

MAX_LOSSES = 200  # enough to draw, and every checkpoint's run holds them


def saved_losses(location: Location) -> list[list[float]]:
    with suppress(EffdimError, TypeError, KeyError):  # a damaged log is no reason not to measure
        if location.commit is None:
            return losses_in(location.json("trainer_state.json")["log_history"])
    return []


def losses_in(history: list[dict[str, Any]]) -> list[list[float]]:
    """Pairs of a step and its training loss, thinned out, with the last one kept."""
    losses = [[x["step"], x["loss"]] for x in history if math.isfinite(x.get("loss", math.nan))]
    return losses[::-1][:: math.ceil(len(losses) / MAX_LOSSES) or 1][::-1]


def running_trainer() -> Any:
    """The Trainer that is calling a callback. It hands over its parts, but not its `log`."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), transformers.Trainer):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def is_sharded(trainer: Any) -> bool:
    """By its settings, since the weights may be sharded only after the first callback."""
    from transformers.integrations import is_deepspeed_zero3_enabled

    return bool(
        trainer.is_fsdp_enabled or trainer.is_fsdp_xla_enabled or is_deepspeed_zero3_enabled()
    )


def callback_base() -> type:
    return transformers.TrainerCallback
