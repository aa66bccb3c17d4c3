"""Which model to measure, how to load it, and what to call it."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePath

from effdim.messages.checks import (
    check_at_least,
    check_choice,
    check_filled,
    check_switch,
)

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
CHECKPOINT = re.compile(r"checkpoint-(\d+)")  # a folder of the Trainer's
_STEP = re.compile(r"(?:^|-)step_?(\d+)(?:$|-)")  # a revision of Pythia's or OLMo's


@dataclass
class ModelSettings:
    id: str = "openai-community/gpt2"
    revision: str | None = None
    dtype: str = "float32"
    bos: str = "auto"
    device_map: str | None = None
    tf32: bool = False
    trust_remote_code: bool = False
    tokenizer: str | None = None
    step: int | None = None

    def check(self) -> None:
        check_filled("model.id", self.id, "a hub id or a folder")
        check_choice("model.dtype", self.dtype, "float32", "bfloat16", "float16", "float64")
        check_choice("model.bos", self.bos, "auto", "always", "never")
        check_switch("model.tf32", self.tf32)
        check_switch("model.trust_remote_code", self.trust_remote_code)
        if self.tokenizer is not None:
            check_filled("model.tokenizer", self.tokenizer, "a hub id or a folder")
        if self.step is not None:
            check_at_least("model.step", self.step, 0)
        if self.device_map is not None:
            strategies = ("auto", "balanced", "balanced_low_0", "sequential")
            check_choice("model.device_map", self.device_map, *strategies)

    @property
    def is_16_bit(self) -> bool:
        return self.dtype in ("bfloat16", "float16")

    def with_step(self) -> "ModelSettings":
        """With the step that its folder or its revision names, unless one is given."""
        named = CHECKPOINT.fullmatch(PurePath(self.id).name) or _STEP.search(self.revision or "")
        return replace(self, step=int(named[1])) if named and self.step is None else self


def model_name(model_id: str) -> str:
    path = PurePath(model_id)
    if len(path.parts) == 2 and path.parts[0] in _PUBLISHERS:
        return path.name
    if len(path.parts) <= 2 and not model_id.startswith(("/", ".", "~")):
        return model_id.rstrip("/")
    if _WELL_KNOWN.match(path.name):  # a folder called gpt2 may hold anything
        return f"{path.parent.name or '.'}/{path.name}"
    return path.name or model_id
