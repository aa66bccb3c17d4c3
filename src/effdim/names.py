"""Display names. They come from what was measured, never from the name of a config file."""

import re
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
_KNOWN_URLS = {
    "https://www.gutenberg.org/cache/epub/11/pg11.txt": "alice",
    "https://www.gutenberg.org/cache/epub/12/pg12.txt": "looking_glass",
    "https://pigeonsarentreal.co.uk/": "pigeons",
}
# The settings that `described` folds into a name.
_NAMED = ("control.kind", "control.block_size", "ablation.kind")


def model_name(model_id: str) -> str:
    parts = PurePath(model_id).parts
    keeps_owner = len(parts) == 2 and parts[0] not in _PUBLISHERS | {"/", "..", "~"}
    return "/".join(parts) if keeps_owner else PurePath(model_id).name or model_id


def dataset_name(source: str) -> str:
    if source in _KNOWN_URLS:
        return _KNOWN_URLS[source]
    if source.startswith(("bundled:", "hf://")):
        return source.removeprefix("bundled:").removeprefix("hf://")
    return PurePath(source.split("?")[0] if "://" in source else source).name or source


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


def run_name(settings: dict[str, Any], swept: Iterable[str] = ()) -> str:
    """A name that leads with what tells the run from its neighbours: MLflow shows little of it."""
    values, defaults = described(settings), described(Settings().public())
    changed = [key for key in values if values[key] != defaults.get(key)]
    bare = ("model", "model.revision", "dataset", "control", "threshold", "site", "ablation")
    implied = ("model.id", "dataset.source", "dataset.start_at", "views")
    return " ".join(
        as_text(values[key]) if key in bare else f"{key.split('.')[-1]}={as_text(values[key])}"
        for key in dict.fromkeys(["model", *swept, "threshold", *changed])
        if key not in implied
    )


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
