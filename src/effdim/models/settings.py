"""Which model to measure, how to load it, and what to call it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from effdim.messages.declaration import setting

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
# A step follows a word that says so, since a model's own name has digits too. The most telling
# words come first. Capitals are left to names such as Step-3, and iter3 to rounds of self-play.
_STEP_WORDS = (
    r"(?:global[-_]?)?steps?[-_=]?",
    r"(?:checkpoint|ckpt)[-_=]?",
    r"iter(?:ation)?[-_=]",
)
_STEPS = [re.compile(rf"(?:^|[-_.]){word}(\d+)(k?)(?=$|[-_]|\.(?!\d))") for word in _STEP_WORDS]
# Where trainers put the transformers model, inside a step's folder.
_EXPORT_FOLDERS = {"actor", "hf", "hf_model", "huggingface", "merged", "model", "policy"}


@dataclass
class ModelSettings:
    id: str = setting(
        "openai-community/gpt2",
        "A hub id or a folder, of a model or an adapter. With `-m`, also a glob of folders.",
        keyword=None,
    )
    revision: str | None = setting(None, "A branch, tag or commit on the hub.")
    dtype: str = setting(
        "float32",
        "The precision of the weights. Also `bfloat16`, `float16`, `float64`. Spectra are "
        "always computed in float64.",
        choices=("float32", "bfloat16", "float16", "float64"),
    )
    bos: str = setting(
        "auto",
        "`auto` adds what the tokenizer would. `always` adds a BOS token where it would add "
        "none. `never` drops the leading special tokens.",
        choices=("auto", "always", "never"),
    )
    device_map: str | None = setting(
        None,
        "`auto`, `balanced`, `balanced_low_0` or `sequential`, for a model that outgrows one GPU.",
        choices=("auto", "balanced", "balanced_low_0", "sequential"),
        affects_result=False,
    )
    tf32: bool = setting(False, "Faster, less exact matrix products on NVIDIA GPUs.")
    trust_remote_code: bool | None = setting(
        None,
        "Null refuses a checkpoint that names code of its own. `true` runs that code, and "
        "`false` says that transformers' class is the right one.",
        affects_result=False,
    )
    tokenizer: str | None = setting(
        None, "A hub id or a folder, for a checkpoint that has no tokenizer."
    )
    step: int | None = setting(
        None, "The training step. Null takes it from `checkpoint-N` or a revision `stepN`."
    )

    @property
    def runs_own_code(self) -> bool:
        """For transformers, which takes None as a reason to ask at the terminal."""
        return self.trust_remote_code is True

    @property
    def is_16_bit(self) -> bool:
        return self.dtype in ("bfloat16", "float16")

    @property
    def is_coarse(self) -> bool:
        """Whether rounding alone moves its states by much."""
        return self.is_16_bit or self.tf32

    def with_step(self) -> "ModelSettings":
        """With the step that its folder or its revision names, unless one is given."""
        known = (self.step, step_in(self.revision or ""), step_in(self.id))
        return replace(self, step=next((step for step in known if step is not None), None))


def step_in(name: str) -> int | None:
    """The training step that a folder, a hub id or a revision names."""
    found = _find_step(PurePath(name).parts)
    if found is None:
        return None
    _, match = found
    return int(match[1]) * (1000 if match[2] else 1)


def without_step(name: str) -> str:
    """What the checkpoints of one training share: runs/a for runs/a/step_20."""
    parts = list(PurePath(name).parts)
    found = _find_step(parts)
    if found is None:
        return name
    place, match = found
    rest = (parts[place][: match.start()] + parts[place][match.end() :]).strip("-_.")
    parts[place] = re.sub(r"(^|[-_])epoch[-_=]?\d+", "", rest)  # which moves with the step
    return str(PurePath(*parts))


def _find_step(parts: Sequence[str]) -> tuple[int, re.Match[str]] | None:
    if parts and parts[0] == "stepfun-ai":  # whose models are called step3
        return None
    for place in reversed(range(len(parts))):
        for pattern in _STEPS:
            matches = list(pattern.finditer(parts[place]))
            if matches:
                return place, matches[-1]
        if parts[place] not in _EXPORT_FOLDERS:
            break
    return None


def model_name(model_id: str) -> str:
    path = PurePath(model_id)
    if len(path.parts) == 2 and path.parts[0] in _PUBLISHERS:
        return path.name
    if len(path.parts) <= 2 and not model_id.startswith(("/", ".", "~")):
        return model_id.rstrip("/")
    if _WELL_KNOWN.match(path.name):  # a folder called gpt2 may hold anything
        return f"{path.parent.name or '.'}/{path.name}"
    return path.name or model_id


def quantization_name(quantization: dict[str, Any] | None) -> str | None:
    """A record's `model.quantization` in a few words: "bitsandbytes nf4", "fp8, dequantised"."""
    if quantization is None:
        return None
    words = quantization["method"]
    if quantization.get("load_in_4bit"):
        words += f" {quantization.get('bnb_4bit_quant_type') or '4-bit'}"
    elif quantization.get("load_in_8bit"):
        words += " 8-bit"
    elif isinstance(quantization.get("bits"), int):
        words += f" {quantization['bits']}-bit"
    return f"{words}, dequantised" if quantization.get("dequantized") else words
