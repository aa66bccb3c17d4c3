"""Display names. They come from what was measured, never from the name of a config file."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from effdim.corpus.settings import dataset_name
from effdim.messages.wording import as_text, counted
from effdim.models.settings import model_name, quantization_name
from effdim.runs.record import Record
from effdim.settings import Settings, declarations, task_defaults

NAMED_BY = {"model": "model.id", "dataset": "dataset.source"}
# The settings that `flat_settings` folds into a name.
_NAMED = ("control.kind", "ablation.kind", "task.kind")
# In a run's name, these need no key before their value.
_BARE = ("model", "model.revision", "dataset", "control", "threshold", "site", "ablation", "task")
# These are in a run's name only where they are swept.
_UNSAID = ("dataset.start_at", "views")
_UNSAID_IN_A_TASK = (
    *task_defaults(),
    "control",
    "dataset.field",
    "dataset.label",
    "dataset.prefix",
    "sample.length",
    "task.pair",
    "task.query_prefix",
    "task.test",
)


def flat_settings(settings: Settings) -> dict[str, Any]:
    """What a run measured, as flat keys: the four headline names, then the other settings."""
    flat = settings.flat()
    return {
        "model": model_name(flat["model.id"]),
        "dataset": dataset_name(flat["dataset.source"]),
        "control": f"{flat['control.kind']}{flat['control.block_size'] or ''}",
        "threshold": flat["threshold"],
        "ablation": flat["ablation.kind"],
        **{
            key: value
            for key, value in flat.items()
            if key in declarations() and declarations()[key].affects_result and key not in _NAMED
        },
        "task": flat["task.kind"],
        **settings.redacted().factors,
    }


def flat_settings_of(records: list[Record]) -> list[dict[str, Any]]:
    """Of runs that are shown together. One file, however it was named, is one data set."""
    runs = []
    first_names: dict[object, dict[str, str]] = {}
    is_any_quantized = any(record.model.quantization for record in records)
    for record in records:
        # Format 1 kept no step, and no hash of the path.
        values = flat_settings(replace(record.settings, model=record.settings.model.with_step()))
        names = {key: values[key] for key in ("dataset", "dataset.source")}
        marks = [record.text.source_sha256, (record.text.sha256, values["dataset"])]
        names = next((first_names[mark] for mark in marks if mark and mark in first_names), names)
        first_names |= dict.fromkeys(marks, names)
        if is_any_quantized:
            values["model.quantization"] = quantization_name(record.model.quantization)
        runs.append(values | names)
    return runs


def short_names(ids: Sequence[str | None]) -> list[str | None]:
    """Return the ids of trainings or sweeps without their random ends, where they can be."""
    short = {each: re.sub(r"~\w+$", "", each) for each in ids if each}
    counts = Counter(short.values())
    return [each and (short[each] if counts[short[each]] == 1 else each) for each in ids]


def varying_settings(runs: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Each setting that differs between `flat_settings` runs, with its label in each."""
    keys = dict.fromkeys(key for values in runs for key in values)
    table = {key: [as_text(values.get(key)) for values in runs] for key in keys}
    for name, full in NAMED_BY.items():
        if runs:
            table[name] = _distinguished(table[name], table[full])
    return {key: labels for key, labels in table.items() if len(set(labels)) > 1}


def run_names(sweep: list[Settings], brief: bool = False) -> list[str]:
    """Names that lead with what tells the runs apart, since MLflow shows little of them.

    A run that the user has named keeps that name, with what sets it apart from its namesakes.
    A `brief` name has only the model and what is swept.
    """
    namesakes: dict[str | None, list[int]] = defaultdict(list)
    for number, settings in enumerate(sweep):
        namesakes[settings.name].append(number)
    runs = [flat_settings(settings) for settings in sweep]
    swept = _swept(runs)
    defaults = flat_settings(Settings())

    names = {}
    for name, numbers in namesakes.items():
        among_namesakes = _swept([runs[number] for number in numbers])
        for place, number in enumerate(numbers):
            if name is None:
                labels = {key: each[number] for key, each in swept.items()}
                model = {"model": labels.get("model", runs[number]["model"])}
                labels = model | labels if brief else labels | model
                if not brief:
                    labels = _labels(runs[number], defaults, labels)
                names[number] = _spelled(labels)
            else:
                labels = {key: each[place] for key, each in among_namesakes.items()}
                parts = [name, _spelled(labels)]
                if len(namesakes) == 1 and not brief:  # the name tells none of them apart
                    parts.reverse()
                names[number] = " ".join(filter(None, parts))
    return [names[number] for number in range(len(sweep))]


def run_name(settings: Settings) -> str:
    return run_names([settings])[0]


def record_names(records: list[Record]) -> list[str]:
    """For sentences. Runs that have been measured know whether they were quantised."""
    names = run_names([record.settings for record in records], brief=True)
    return [name + _quantization(record) for name, record in zip(names, records, strict=True)]


def _quantization(record: Record) -> str:
    name = quantization_name(record.model.quantization)
    return f" ({name})" if name else ""


def _swept(runs: list[dict[str, Any]]) -> dict[str, list[str]]:
    swept = varying_settings(runs)
    if "dataset" in swept:
        swept.pop("dataset.start_at", None)
    if "task" in swept:
        for key in swept.keys() & _UNSAID_IN_A_TASK:
            combinations = set(zip(swept["task"], swept[key], strict=True))
            if len(combinations) == len(set(swept["task"])):  # it goes with the task
                del swept[key]
    return swept


def _labels(
    values: dict[str, Any], defaults: dict[str, Any], swept: dict[str, str]
) -> dict[str, str]:
    """The model, what is swept, the threshold, and whatever else is not at its default."""
    unsaid = _UNSAID if values["task"] == "none" else _UNSAID + _UNSAID_IN_A_TASK
    changed = [key for key in values if values[key] != defaults.get(key) and key not in unsaid]
    keys = [*swept, "threshold", *changed]
    return {key: swept.get(key, as_text(values[key])) for key in keys}


def _spelled(labels: dict[str, str]) -> str:
    hidden = {*NAMED_BY.values(), "control.block_size"}
    step = labels.get("model.step", "null")
    if step == "null" or step in labels.get("model", "") + labels.get("model.revision", ""):
        hidden.add("model.step")  # there is none, or its folder or revision says it
    return " ".join(
        label if key in _BARE else f"{key.split('.')[-1]}={label}"
        for key, label in labels.items()
        if key not in hidden
    )


def _distinguished(names: list[str], full: list[str]) -> list[str]:
    """Short names, lengthened where one stands for several things."""
    meanings: dict[str, set[str]] = defaultdict(set)
    for name, whole in zip(names, full, strict=True):
        meanings[name].add(whole)
    return [
        name if len(meanings[name]) == 1 else _unique_tail(whole, meanings[name])
        for name, whole in zip(names, full, strict=True)
    ]


def _unique_tail(path: str, among: set[str]) -> str:
    for size in range(2, len(PurePath(path).parts)):
        if len({PurePath(each).parts[-size:] for each in among}) == len(among):
            return "/".join(PurePath(path).parts[-size:])
    return path


def text_words(source: str) -> str:
    bundled = {"bundled:prose": "sample text", "bundled:code": "code", "bundled:html": "web page"}
    return (
        f"the bundled {bundled[source]} (model-written)"
        if source in bundled
        else dataset_name(source)
    )


def heading(record: Record) -> str:
    """Return what was measured, on what, and how much of it."""
    model = _model_words(record)
    if record.model.type == "states":
        return f"{model}: {size_words(record)}"
    text = text_words(record.settings.dataset.source)
    only = record.settings.dataset.only
    if only is not None:
        text += f" (only {as_text(only)})"
    task = record.settings.task.kind
    if task != "none":
        text += f", task {task}"
        if record.settings.dataset.label:
            text += f" ({record.settings.dataset.label})"
    return f"{model} on {text}: {size_words(record)}"


def size_words(record: Record) -> str:
    """Return how much was measured, as in "8 windows of 1024 tokens"."""
    sample = record.settings.sample
    text = record.text
    if record.model.type == "states":
        return f"{counted(text.samples, 'sample')} of {counted(text.longest_window, 'row')}"
    is_packed = record.settings.dataset.pack
    unit = "window" if is_packed else "text"
    words = counted(text.samples * sample.pool, unit)
    if text.samples > 1 and sample.pool > 1:
        words = f"{text.samples} groups of {counted(sample.pool, unit)}"
    if is_packed or sample.rows == "all":
        words += f" of {'' if is_packed else 'up to '}{text.longest_window} tokens"
    if sample.positions:
        words += f", at positions {sample.positions[0]} to {sample.positions[1] - 1}"
    if sample.tokens != "all":
        words += f", counting the {sample.tokens}'s"
    if sample.rows == "mean":
        return f"{words}, each averaged over its tokens"
    return words if sample.rows == "all" else f"{words}, each at its {sample.rows} token"


def _model_words(record: Record) -> str:
    settings = record.settings
    words = model_name(settings.model.id)
    if settings.model.revision:
        words += f" {settings.model.revision}"
    if settings.model.step is not None and str(settings.model.step) not in words:
        words += f" at step {settings.model.step}"
    words += _quantization(record)
    if settings.site != ("residual" if settings.task.kind == "none" else "normed"):
        words += f" ({settings.site})"
    if settings.name is None or settings.name == settings.model.id:
        return words
    return f"{settings.name}: {words}"


def condition_names(settings: Settings) -> dict[str, str]:
    control = flat_settings(settings)["control"]
    return {"real": "real"} if control == "none" else {"real": "real", "control": control}
