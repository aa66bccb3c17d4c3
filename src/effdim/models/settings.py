"""Which model to measure, how to load it, and what to call it."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from effdim.checks import (
    check_choice,
    check_filled,
    check_switch,
)
from effdim.errors import require_extra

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


@dataclass
class ModelSettings:
    id: str = "openai-community/gpt2"
    revision: str | None = None
    dtype: str = "float32"
    bos: str = "auto"
    device_map: str | None = None
    tf32: bool = False
    trust_remote_code: bool = False

    def check(self) -> None:
        check_filled("model.id", self.id, "a hub id or a folder")
        check_choice("model.dtype", self.dtype, "float32", "bfloat16", "float16", "float64")
        check_choice("model.bos", self.bos, "auto", "always", "never")
        check_switch("model.tf32", self.tf32)
        check_switch("model.trust_remote_code", self.trust_remote_code)
        if self.device_map is not None:
            strategies = ("auto", "balanced", "balanced_low_0", "sequential")
            check_choice("model.device_map", self.device_map, *strategies)
            require_extra("accelerate", "accelerate", "model.device_map")


def model_name(model_id: str) -> str:
    path = PurePath(model_id)
    if len(path.parts) == 2 and path.parts[0] in _PUBLISHERS:
        return path.name
    if len(path.parts) <= 2 and not model_id.startswith(("/", ".", "~")):
        return model_id.rstrip("/")
    if _WELL_KNOWN.match(path.name):  # a folder called gpt2 may hold anything
        return f"{path.parent.name or '.'}/{path.name}"
    return path.name or model_id
