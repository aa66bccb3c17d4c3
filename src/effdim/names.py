"""Display names. They come from what was measured, never from the name of a config file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import PurePath
from typing import Any

from effdim.settings import Settings, affects_result, flatten

# Their models are known by the bare name. Anyone else's "gpt2" keeps its owner.
_PUBLISHERS = {
    "EleutherAI",
    "FacebookAI",
    "HuggingFaceTB",
    "Qwen",
    "distilbert",
    "google-bert",
    "google-t5",
    "meta-llama",
    "openai-community",
}
_WELL_KNOWN = re.compile(r"(distil)?gpt2|pythia|smollm|qwen|llama|(ro)?bert|t5-", re.IGNORECASE)
NAMED_BY = {"model": "model.id", "dataset": "dataset.source"}
_KNOWN_URLS = {
    "https://www.gutenberg.org/cache/epub/11/pg11.txt": "alice",
    "https://www.gutenberg.org/cache/epub/12/pg12.txt": "looking_glass",
    "https://pigeonsarentreal.co.uk/": "pigeons",
}
# The settings that `described` folds into a name.
_NAMED = ("control.kind", "ablation.kind")


def model_name(model_id: str) -> str:
    path = PurePath(model_id)
    if len(path.parts) == 2 and path.parts[0] in _PUBLISHERS:
        return path.name
    if len(path.parts) <= 2 and not model_id.startswith(("/", ".", "~")):
        return model_id.rstrip("/")
    if _WELL_KNOWN.match(path.name):  # a folder called gpt2 may hold anything
        return f"{path.parent.name or '.'}/{path.name}"
    return path.name or model_id


def dataset_name(source: str) -> str:
    if source in _KNOWN_URLS:
        return _KNOWN_URLS[source]
    if source.startswith(("bundled:", "hf://")):
        return source.removeprefix("bundled:").removeprefix("hf://")
    path = PurePath(source.split("?")[0] if "://" in source else source)
    if wild := [at for at, part in enumerate(path.parts) if "*" in part]:
        return "/".join(path.parts[max(wild[0] - 1, 0) :])
    return path.name or source


def described(settings: dict[str, Any]) -> dict[str, Any]:
    """What a run measured, as flat keys: the four headline names, then the other settings."""
    flat = flatten(settings)
    return {
        "model": model_name(flat["model.id"]),
        "dataset": dataset_name(flat["dataset.source"]),
        "control": f"{flat['control.kind']}{flat['control.block_size'] or ''}",
        "threshold": flat["threshold"],
        "ablation": flat["ablation.kind"],
    } | {key: value for key, value in flat.items() if affects_result(key) and key not in _NAMED}


def as_text(value: Any) -> str:
    """A setting's value as it is typed on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)


def differences(runs: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Each setting that differs between `described` runs, with its label in each."""
    keys = dict.fromkeys(key for values in runs for key in values)
    table = {key: [as_text(values.get(key)) for values in runs] for key in keys}
    for name, full in NAMED_BY.items():
        if runs:
            table[name] = _distinguished(table[name], table[full])
    return {key: labels for key, labels in table.items() if len(set(labels)) > 1}


def run_names(sweep: list[dict[str, Any]]) -> list[str]:
    """Names that lead with what tells the runs apart, since MLflow shows little of them."""
    runs, defaults = [described(settings) for settings in sweep], described(Settings().public())
    swept = differences(runs)
    if "dataset" in swept:
        swept.pop("dataset.start_at", None)
    bare = ("model", "model.revision", "dataset", "control", "threshold", "site", "ablation")
    names = []
    for number, values in enumerate(runs):
        changed = [key for key in values if values[key] != defaults.get(key)]
        changed = [key for key in changed if key not in ("dataset.start_at", "views")]
        labels = {
            key: swept[key][number] if key in swept else as_text(values[key])
            for key in ["model", *swept, "threshold", *changed]
            if key not in (*NAMED_BY.values(), "control.block_size")
        }
        words = (x if key in bare else f"{key.split('.')[-1]}={x}" for key, x in labels.items())
        names.append(" ".join(words))
    return names


def run_name(settings: dict[str, Any]) -> str:
    return run_names([settings])[0]


def layer_names(blocks: int, site: str, final_norm: bool) -> dict[int, str]:
    names = {layer: f"block {layer}" for layer in range(1, blocks + 1)}
    if site != "residual":
        return names
    return {0: "embedding"} | names | ({blocks + 1: "final norm"} if final_norm else {})


def layer_list(layers: Iterable[int]) -> str:
    """'layer 3', or 'layers 3–9, 12'."""
    ordered = sorted(layers)
    spans = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [layer for _, layer in pairs]
        spans.append(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]))
    return f"layer{'s' if len(ordered) > 1 else ''} {', '.join(spans)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)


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
