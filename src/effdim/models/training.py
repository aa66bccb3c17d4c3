"""transformers' Trainer: what it records of a training, and how to work beside it unnoticed."""

import copy
import inspect
import json
import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers

from effdim.errors import EffdimError
from effdim.models.location import Location

MAX_LOSSES = 200  # enough to draw, and every checkpoint's run holds them
_messages_sent = count()  # in step in all processes, since they pass the same events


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
    """The Trainer that is calling a callback. It hands over its parts, but not itself."""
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
    """Importing it takes a second, which only a training should wait for."""
    return transformers.TrainerCallback


def checkpointed(state: Any) -> dict[str, Any]:
    """A place of our own in the state that each checkpoint saves, and that resuming restores."""
    return state.stateful_callbacks.setdefault("effdim", {})


def factors_of(args: Any) -> dict[str, Any]:
    """Return the settings in which trainings most often differ. The batch is that of one step."""
    return {
        "learning_rate": args.learning_rate,
        "batch_size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
        "weight_decay": args.weight_decay,
        "training_seed": args.seed,
    }


def trial_name(trainer: Any) -> str | None:
    """In a search, the name of the folder that has this trial's checkpoints."""
    if trainer is None or trainer.hp_search_backend is None or trainer._trial is None:
        return None
    return Path(trainer._get_output_dir(trainer._trial)).name


def watch_for_the_end(trainer: Any, at_end: Callable[[bool], None]) -> Callable[[], None]:
    """Calls `at_end(is_abrupt)` when the last epoch is over. Returns the way to stop watching.

    No event serves. None follows an error or Ctrl-C, and by `on_train_end` the loggers have
    closed and the best checkpoint may have taken the last state's place.
    """
    run_epoch = getattr(trainer, "_run_epoch", None)
    if run_epoch is None:
        return lambda: None

    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            outcome = run_epoch(*args, **kwargs)
        except BaseException:
            watching.stop()
            at_end(True)
            raise
        is_last = kwargs.get("epoch") == trainer.state.num_train_epochs - 1
        if is_last or trainer.control.should_training_stop:
            at_end(False)
        return outcome

    watching = patch.object(trainer, "_run_epoch", watched)
    watching.start()
    return watching.stop


def add_to_history(trainer: Any, scalars: dict[str, float]) -> dict[str, float]:
    """As `Trainer.log` would. Subclasses average, gather and clear their own metrics in that."""
    state = trainer.state
    logs = scalars | {"epoch": state.epoch}
    if trainer.args.include_num_input_tokens_seen != "no":
        logs["num_input_tokens_seen"] = state.num_input_tokens_seen
    state.log_history.append(logs | {"step": state.global_step})
    return logs


def send_to_loggers(trainer: Any, logs: dict[str, float]) -> None:
    """To every callback but those that would print it all."""
    printers = (transformers.PrinterCallback, transformers.ProgressCallback)
    handler = copy.copy(trainer.callback_handler)
    handler.callbacks = [each for each in handler.callbacks if not isinstance(each, printers)]
    handler.call_event("on_log", trainer.args, trainer.state, trainer.control, logs=logs)


def print_line(trainer: Any, line: str) -> None:
    """Above the progress bar, if there is one."""
    for callback in trainer.callback_handler.callbacks if trainer else []:
        if getattr(callback, "training_bar", None) is not None:
            callback.training_bar.write(line)
            return
    print(line)


def from_main_process(scalars: dict[str, float], state: Any) -> dict[str, float]:
    """The main process's scalars, in every process.

    Not by a broadcast, which would hang where only the main process has the callback.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return scalars
    store = torch.distributed.distributed_c10d._get_default_store()
    key = f"effdim/{next(_messages_sent)}"
    if state.is_world_process_zero:
        store.set(key, json.dumps(scalars))
        return scalars
    return json.loads(store.get(key))


@contextmanager
def evaluation_weights(optimizer: Any) -> Iterator[None]:
    """A schedule-free optimizer trains at one point, and its model is another."""
    optimizer = getattr(optimizer, "optimizer", optimizer)  # accelerate wraps it
    if not callable(getattr(optimizer, "eval", None)):
        yield
        return
    groups = optimizer.param_groups
    was_training = groups[0].get("train_mode", getattr(optimizer, "train_mode", False))
    weights = [each for group in groups for each in group["params"]]
    # There and back again rounds, which would change the training.
    copies = [each.detach().to("cpu", copy=True) for each in weights]
    try:
        optimizer.eval()
        yield
    finally:
        pairs = list(zip(weights, copies, strict=True))
        if was_training or not all(torch.equal(now.cpu(), before) for now, before in pairs):
            optimizer.train()
        for now, before in pairs:
            now.data.copy_(before)


@contextmanager
def random_state_kept() -> Iterator[None]:
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        yield
