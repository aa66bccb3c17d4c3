"""Display names. They come from what was measured, never from the name of a config file."""

from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from effdim.corpus.settings import dataset_name
from effdim.messages.wording import as_text, counted
from effdim.models.settings import model_name
from effdim.runs.record import Record
from effdim.settings import Settings, affects_result

NAMED_BY = {"model": "model.id", "dataset": "dataset.source"}
# The settings that `flat_settings` folds into a name.
_NAMED = ("control.kind", "ablation.kind", "task.kind")


def flat_settings(settings: Settings) -> dict[str, Any]:
    """What a run measured, as flat keys: the four headline names, then the other settings."""
    flat = settings.flat()
    return {
        "model": model_name(flat["model.id"]),
        "dataset": dataset_name(flat["dataset.source"]),
        "control": f"{flat['control.kind']}{flat['control.block_size'] or ''}",
        "threshold": flat["threshold"],
        "ablation": flat["ablation.kind"],
        **{key: value for key, value in flat.items() if affects_result(key) and key not in _NAMED},
        "task": flat["task.kind"],
    }


def flat_settings_of(records: list[Record]) -> list[dict[str, Any]]:
    """Of runs that are shown together. One file, however it was named, is one data set."""
    runs = []
    first_names: dict[object, dict[str, str]] = {}
    for record in records:
        # Format 1 kept no step, and no hash of the path.
        values = flat_settings(replace(record.settings, model=record.settings.model.with_step()))
        names = {key: values[key] for key in ("dataset", "dataset.source")}
        marks = [record.text.source_sha256, (record.text.sha256, values["dataset"])]
        names = next((first_names[mark] for mark in marks if mark and mark in first_names), names)
        first_names |= dict.fromkeys(marks, names)
        runs.append(values | names)
    return runs


def varying_settings(runs: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Each setting that differs between `flat_settings` runs, with its label in each."""
    keys = dict.fromkeys(key for values in runs for key in values)
    table = {key: [as_text(values.get(key)) for values in runs] for key in keys}
    for name, full in NAMED_BY.items():
        if runs:
            table[name] = _distinguished(table[name], table[full])
    return {key: labels for key, labels in table.items() if len(set(labels)) > 1}


def run_names(sweep: list[Settings]) -> list[str]:
    """Names that lead with what tells the runs apart, since MLflow shows little of them."""
    runs, defaults = (
        [flat_settings(settings) for settings in sweep],
        flat_settings(Settings()),
    )
    swept = varying_settings(runs)
    if "dataset" in swept:
        swept.pop("dataset.start_at", None)
    bare = (
        "model",
        "model.revision",
        "dataset",
        "control",
        "threshold",
        "site",
        "ablation",
        "task",
    )
    names = []
    for number, values in enumerate(runs):
        changed = [key for key in values if values[key] != defaults.get(key)]
        changed = [key for key in changed if key not in ("dataset.start_at", "views")]
        labels = {
            key: swept[key][number] if key in swept else as_text(values[key])
            for key in ["model", *swept, "threshold", *changed]
            if key not in (*NAMED_BY.values(), "control.block_size")
        }
        if labels.get("model.step", "") in labels["model"] + labels.get("model.revision", ""):
            labels.pop("model.step", None)  # its folder or revision says it
        if labels.get("model.step") == "null":
            del labels["model.step"]
        words = (x if key in bare else f"{key.split('.')[-1]}={x}" for key, x in labels.items())
        names.append(" ".join(words))
    return names


def run_name(settings: Settings) -> str:
    return run_names([settings])[0]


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


def heading(record: Record) -> str:
    settings, sample = record.settings, record.settings.sample
    model = model_name(settings.model.id)
    if settings.model.revision:
        model += f" {settings.model.revision}"
    if settings.model.step is not None and str(settings.model.step) not in model:
        model += f" at step {settings.model.step}"
    if settings.site != "residual":
        model += f" ({settings.site})"
    size = f"{'' if settings.dataset.pack else 'up to '}{record.text.longest_window} tokens"
    if sample.pool > 1:
        size = f"{counted(sample.pool, 'window')} of {size}"
    if sample.rows != "all":
        size += f", {sample.rows} row of each"
    if sample.tokens != "all":
        size += f", the {sample.tokens}'s"
    samples = counted(record.text.samples, "sample")
    if record.model.type == "states":
        return f"{model}: {samples} of {counted(record.text.longest_window, 'row')}"
    return f"{model} on {dataset_name(settings.dataset.source)}: {samples} of {size}"


def condition_names(settings: Settings) -> dict[str, str]:
    control = flat_settings(settings)["control"]
    return {"real": "real"} if control == "none" else {"real": "real", "control": control}
