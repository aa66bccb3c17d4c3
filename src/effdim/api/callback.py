"""`effdim.Callback`: measuring a model while transformers' Trainer trains it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from effdim.analyses import check_factors
from effdim.api.from_model import plan_for
from effdim.api.keywords import plain, records_from, settings_from
from effdim.api.result import Result, result_of
from effdim.api.step_folders import StepFolders, as_file_name, mark_of, new_training
from effdim.errors import EffdimError, EffdimWarning, first_line, warn_caller
from effdim.findings.collapse import collapse_in
from effdim.findings.comparison import compare_runs
from effdim.findings.differences import comparison_summary
from effdim.findings.phrases import without_final_norm
from effdim.measuring.plan import Plan
from effdim.messages.checks import check_at_least
from effdim.models import training
from effdim.models.network import Network
from effdim.models.wrappers import inner_model, sharded_error, unwrapped
from effdim.runs.contents import warning
from effdim.runs.selection import series
from effdim.study import measure_plan, network_of

FIRST_LABEL = "effdim"


@dataclass
class _Training:
    """What a callback holds from a training's start to its end."""

    trainer: Any  # None where the events come from a loop of the user's own
    args: Any
    state: Any
    parts: dict[str, Any]  # the model, the optimizer and so on
    label: str  # of the callback, in its folder's name and its logged keys
    folders: StepFolders
    stop_watching: Callable[[], None] = lambda: None
    has_folder: bool = False
    plan: Plan | None = None
    network: Callable[[], Network] | None = None
    first: Result | None = None
    last: Result | None = None
    last_step: int | None = None
    updating_from: int | None = None  # the step whose weights the optimizer last set out from
    said: set[str] = field(default_factory=set)


class Callback(training.callback_base()):  # type: ignore[misc]
    """Measures a fixed text before the first step, every so many steps, and at the end.

    `text` and the settings are those of `effdim.measure`. Each step is saved as a run in
    `effdim/step-N` under the Trainer's output folder, or in `step-N` under `folder`.
    """

    def __init__(
        self,
        text: Any = None,
        every: int = 100,
        *,
        tokenizer: Any = None,
        folder: str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        # Mistakes show now, and not as a warning in the midst of training.
        check_at_least("every", every, 1)
        for keyword in ("cache_dir", "step"):
            if keyword in settings:
                raise EffdimError(
                    f"The weights change at every step, so a Callback takes no {keyword}=."
                )
        if folder is not None and not (isinstance(folder, str | PathLike) and str(folder).strip()):
            raise EffdimError(f"folder must be a path; got {folder!r}.")
        self.text = list(text) if isinstance(text, Iterator) else text
        keywords = dict(settings)
        records_from(self.text, keywords)
        checked = settings_from(keywords)
        checked.check()
        check_factors(checked)
        self.every = every
        self.tokenizer = tokenizer
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self.settings = settings
        self._now: _Training | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._let_go()
        # Refusals are made in every process, or the others would wait for the one that stopped.
        trainer = training.running_trainer()
        if trainer and training.is_sharded(trainer):
            raise sharded_error()
        inner_model(unwrapped(parts["model"]))
        labels = _labels(self, trainer)
        _check_apart(labels, args)

        saved = training.checkpointed(state)
        saved.setdefault("training", new_training(args.output_dir, training.trial_name(trainer)))
        saved.setdefault("runs", [])
        folder = self._folder(args, labels[self])
        earlier = folder / "earlier" if self.folder else Path(f"{folder}.earlier")
        folders = StepFolders(folder, earlier, saved["training"])
        self._now = _Training(trainer, args, state, parts, labels[self], folders)
        if self is next(iter(labels)):
            self._now.stop_watching = training.watch_for_the_end(
                trainer, lambda is_abrupt: _end_all(list(labels), is_abrupt)
            )
        self._step()

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._now:
            self._now.updating_from = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        # At the last step, so that the last checkpoint's history has the counts too.
        is_last = control.should_training_stop or state.global_step >= state.max_steps
        if is_last or state.global_step % self.every == 0:
            self._step()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if control.should_training_stop:  # early stopping decides after the step
            self._step()

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        # A trial that gets here unmeasured was pruned, and then no checkpoint is loaded.
        if state.is_hyper_param_search or not args.load_best_model_at_end:
            self._step(is_abrupt=True)
        self._finish()

    def _folder(self, args: Any, label: str) -> Path:
        return self.folder or Path(args.output_dir, label).absolute()

    def _finish(self) -> None:
        now = self._now
        self._let_go()
        if now:
            # A step is measured before the Trainer logs its loss.
            with _only_warning(now, "save the last training loss"):
                now.folders.complete(training.losses_in(now.state.log_history))
            with _only_warning(now, "compare the last step with the first"):
                _print_finding(now)

    def _let_go(self) -> None:
        """So that a finished training's model can be freed, and the callback pickled."""
        if self._now:
            self._now.stop_watching()
        self._now = None

    def _step(self, is_abrupt: bool = False) -> None:
        """After an abrupt end, the loggers may have closed and the other processes gone."""
        now = self._now
        if now is None or now.state.global_step == now.last_step:
            return
        step = now.state.global_step
        scalars: dict[str, float] = {}
        with training.random_state_kept():
            if now.state.is_world_process_zero:
                with _only_warning(now, f"measure step {step}"):
                    result = self._measure(now)
                    now.last = result
                    with _only_warning(now, f"save step {step}"):
                        _save(now, result)
                    scalars = _scalars(result, now.label)
                    training.print_line(now.trainer, _line(result, scalars, now.label))
            now.last_step = step
            with _only_warning(now, f"log step {step}"):
                if not is_abrupt:
                    scalars = training.from_main_process(scalars, now.state)
                if scalars and now.trainer:
                    logs = training.add_to_history(now.trainer, scalars)
                    if not is_abrupt:
                        training.send_to_loggers(now.trainer, logs)

    def _measure(self, now: _Training) -> Result:
        step = now.state.global_step
        if step == now.updating_from:
            raise EffdimError("The training stopped while the optimizer was changing the weights.")
        with suppress(OSError):  # `_save` tries again, and tells
            _take_folder(now)
        model = now.parts["model"]
        dtype = plain(inner_model(unwrapped(model)).dtype)
        with training.evaluation_weights(now.parts.get("optimizer")):
            if now.plan is None or now.network is None or now.plan.settings.model.dtype != dtype:
                tokenizer = self.tokenizer or now.parts.get("processing_class")
                tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
                now.plan = plan_for(model, self.text, tokenizer, self.settings)
                now.network = network_of(now.plan)
            settings = now.plan.settings
            factors = training.factors_of(now.args) | settings.factors
            settings = replace(settings, model=replace(settings.model, step=step), factors=factors)
            losses = training.losses_in(now.state.log_history)
            checkpoint = replace(now.plan.checkpoint, losses=losses)
            saved = Path(now.args.output_dir, training.trial_name(now.trainer) or "").absolute()
            rerun = now.plan.rerun | {"model.id": str(saved / f"checkpoint-{step}")}
            plan = replace(now.plan, settings=settings, checkpoint=checkpoint, rerun=rerun)
            run = measure_plan(plan, now.network)
        result = result_of(replace(run, info=run.info | {"training": now.folders.training}))
        if now.first is None:
            now.first = now.folders.first_run() or result  # a resumed training's true start
            for message in result.record.warnings:
                _warn_once(now, message)
        return _with_any_collapse(now, result, now.first)


def _labels(own: Callback, trainer: Any) -> dict[Callback, str]:
    """Of all the Trainer's effdim callbacks, in its order."""
    callbacks = trainer.callback_handler.callbacks if trainer else []
    labels: dict[Callback, str] = {}
    for each in [*callbacks, own]:
        if isinstance(each, Callback) and each not in labels:
            number = len(labels) + 1
            name = as_file_name(each.settings.get("name") or "")
            label = f"{FIRST_LABEL}-{name or number}" if labels else FIRST_LABEL
            while label.casefold() in map(str.casefold, labels.values()):
                label += f"-{number}"
            labels[each] = label
    return labels


def _check_apart(labels: dict[Callback, str], args: Any) -> None:
    folders = [each._folder(args, label).resolve() for each, label in labels.items()]
    for folder in folders:
        if folders.count(folder) > 1:
            raise EffdimError(f"Two callbacks would write to {folder}. Give each its own folder=.")


def _end_all(callbacks: list[Callback], is_abrupt: bool) -> None:
    for each in callbacks:
        each._step(is_abrupt)
        each._finish()


def _take_folder(now: _Training) -> None:
    if not now.has_folder:
        now.folders.start(training.checkpointed(now.state)["runs"])
        now.has_folder = True


def _save(now: _Training, result: Result) -> None:
    _take_folder(now)
    now.folders.save(result)
    training.checkpointed(now.state)["runs"].append(mark_of(result.identity))


def _with_any_collapse(now: _Training, result: Result, first: Result) -> Result:
    collapse = collapse_in(result, first)
    if not collapse:
        return result
    _warn_once(now, collapse, kind="collapse")
    info = dict(result.info)
    info["warnings"] = [collapse, *info["warnings"]]
    info["remarks"] = [asdict(warning("collapse", collapse)), *info["remarks"]]
    return replace(result, info=info)


def _scalars(result: Result, label: str) -> dict[str, float]:
    scalars = {}
    layers = result.layers
    digits = len(str(max(*layers.numbers, layers.blocks)))
    for view in result.settings.views:
        rows = series(result, "real", view)
        for layer, mean in zip(rows["layer"], rows["mean"], strict=True):
            scalars[f"{label}/{view}/layer_{layer:0{digits}}"] = float(mean)
        scalars[f"{label}/{view}/mean"] = float(without_final_norm(rows, layers)["mean"].mean())
    if "loss" in result.metrics:
        scalars[f"{label}/loss"] = result.headlines["loss"]
    return scalars


def _line(result: Result, scalars: dict[str, float], label: str) -> str:
    means = [f"{view} {scalars[f'{label}/{view}/mean']:.1f}" for view in result.settings.views]
    line = f"{label} at step {result.settings.model.step}, mean of the layers: {', '.join(means)}"
    if f"{label}/loss" in scalars:
        line += f"; loss {scalars[f'{label}/loss']:.3f}"
    return line


def _print_finding(now: _Training) -> None:
    if now.first and now.last and now.first.settings.model.step != now.last.settings.model.step:
        training.print_line(now.trainer, comparison_summary(compare_runs(now.last, now.first)))


@contextmanager
def _only_warning(now: _Training, action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # nothing here is worth a training run
        _warn_once(now, f"effdim could not {action}: {first_line(error)}")


def _warn_once(now: _Training, message: str, kind: str | None = None) -> None:
    if (kind or message) not in now.said:
        now.said.add(kind or message)
        with suppress(EffdimWarning):  # where warnings are errors, training still goes on
            warn_caller(message)
