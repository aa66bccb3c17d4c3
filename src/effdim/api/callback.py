"""`effdim.Callback`: measuring a model while transformers' Trainer trains it."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from effdim.api.from_model import plan_for
from effdim.api.keywords import records_from, settings_from
from effdim.api.result import Result, load, result_of
from effdim.errors import EffdimError, EffdimWarning, first_line
from effdim.findings.collapse import collapse_in
from effdim.measuring.plan import Plan
from effdim.messages.checks import check_at_least
from effdim.models.network import Network
from effdim.models.training import callback_base, is_sharded, losses_in, running_trainer
from effdim.models.wrappers import inner_model, sharded_error, unwrapped
from effdim.runs.contents import warning
from effdim.runs.selection import series
from effdim.study import measure_plan, network_of

STEPS_FOLDER = "effdim"


class Callback(callback_base()):  # type: ignore[misc]
    """Measures a fixed text before the first step, every so many steps, and at the end.

    `text` and the settings are those of `effdim.measure`. Each step is saved as a run in
    `effdim/step-N`, under the Trainer's output folder.
    """

    def __init__(
        self, text: Any = None, every: int = 100, *, tokenizer: Any = None, **settings: Any
    ) -> None:
        check_at_least("every", every, 1)
        if refused := sorted({"step", "cache_dir"} & set(settings)):
            raise EffdimError(
                f"The weights change at every step, so a Callback takes no {refused[0]}=."
            )
        # Mistakes show now, and not as a warning in the midst of training.
        self.text = list(text) if isinstance(text, Iterator) else text
        keywords = dict(settings)
        records_from(self.text, keywords)
        settings_from(keywords).check()
        self.every, self.tokenizer, self.settings = every, tokenizer, settings
        self._reset()

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._reset()
        # In every process, or the others would wait for the one that stopped.
        if (trainer := running_trainer()) and is_sharded(trainer):
            raise sharded_error()
        inner_model(unwrapped(parts["model"]))
        self._step(args, state, control, parts)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        # The last step is measured now, before the best checkpoint may be loaded in its place.
        is_last = control.should_training_stop or state.global_step >= state.max_steps
        if is_last or state.global_step % self.every == 0:
            self._step(args, state, control, parts)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if control.should_training_stop:  # early stopping decides after the step
            self._step(args, state, control, parts)

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if not args.load_best_model_at_end:
            self._step(args, state, control, parts)

    def _reset(self) -> None:
        self._plan: Plan | None = None
        self._network: Callable[[], Network] | None = None
        self._first: Result | None = None
        self._last_step: int | None = None
        self._said: set[str] = set()

    def _step(self, args: Any, state: Any, control: Any, parts: dict[str, Any]) -> None:
        if not state.is_world_process_zero or state.global_step == self._last_step:
            return
        step = self._last_step = state.global_step
        folder = Path(args.output_dir, STEPS_FOLDER)
        try:
            with _random_state_kept():
                result = self._measure(state, parts)
                if self._first is None:
                    self._first = _first_of(folder, step) or result
                    for message in result.record.warnings:
                        self._warn(message)
                if collapse := collapse_in(result, self._first):
                    self._warn(collapse, once="collapse")
                    info = dict(result.info)
                    info["warnings"] = [collapse, *info["warnings"]]
                    info["remarks"] = [asdict(warning("collapse", collapse)), *info["remarks"]]
                    result = replace(result, info=info)
                _log(result, control)
                result.save(folder / f"step-{step}")
        except Exception as error:  # nothing here is worth a training run
            self._warn(f"effdim could not measure step {step}: {first_line(error, 400)}")

    def _measure(self, state: Any, parts: dict[str, Any]) -> Result:
        if self._plan is None or self._network is None:
            tokenizer = self.tokenizer or parts.get("processing_class")
            tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
            self._plan = plan_for(parts["model"], self.text, tokenizer, self.settings)
            self._network = network_of(self._plan)
        plan, model = self._plan, replace(self._plan.settings.model, step=state.global_step)
        checkpoint = replace(plan.checkpoint, losses=losses_in(state.log_history))
        now = replace(plan, settings=replace(plan.settings, model=model), checkpoint=checkpoint)
        return result_of(measure_plan(now, self._network))

    def _warn(self, message: str, once: str | None = None) -> None:
        if (once or message) not in self._said:
            self._said.add(once or message)
            with suppress(EffdimWarning):  # where warnings are errors, training still goes on
                warnings.warn(message, EffdimWarning, stacklevel=2)


def _log(result: Result, control: Any) -> None:
    scalars = {}
    for view in result.settings.views:
        rows = series(result, "real", view)
        digits, blocks = len(str(rows["layer"].max())), rows["layer"] <= result.layers.blocks
        for layer, mean in zip(rows["layer"], rows["mean"], strict=True):
            scalars[f"effdim/{view}/layer_{layer:0{digits}}"] = float(mean)
        scalars[f"effdim/{view}/mean"] = float(rows["mean"][blocks].mean())
    if trainer := running_trainer():
        should_log = control.should_log  # logging clears it, which would drop this step's loss
        trainer.log(scalars)
        control.should_log = should_log


def _first_of(folder: Path, step: int) -> Result | None:
    """A resumed training is judged against its true start."""
    with suppress(EffdimError):
        return load(folder / "step-0") if step else None
    return None


@contextmanager
def _random_state_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
