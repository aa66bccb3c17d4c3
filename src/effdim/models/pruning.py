"""Saving a model without some of its blocks, as a folder that stock transformers loads."""

import copy
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import nn

from effdim.models.checkpoint import Checkpoint
from effdim.models.device import memory_errors, resolve_device
from effdim.models.exporting import NotExportable, in_its_own_dtype, merged, refusing, with_blocks
from effdim.models.head import agree
from effdim.models.loading import classes_to_try, load
from effdim.models.network import Network
from effdim.models.quiet import quiet
from effdim.models.tokenizer import Tokenizers
from effdim.models.wrappers import inner_model

_PROCESSOR = [
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
    "LICENSE",
]
_TOKENIZER = [
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tekken.json",
]
_TORCHS_OWN = set(vars(nn.Module()))


def save_pruned(checkpoint: Checkpoint, gone: list[int], folder: Path, device: str) -> list[int]:
    """Return its number of parameters before and after. Blocks count from 1."""
    kept = [at for at in range(checkpoint.blocks) if at + 1 not in gone]
    with quiet(), memory_errors():
        config = _pruned_config(checkpoint, kept)  # most refusals, before any weights load
        whole = _whole_model(checkpoint, device)
        in_its_own_dtype(whole, checkpoint)
        sizes = [whole.num_parameters()]
        with _pruned(whole, kept, config), refusing("transformers cannot save it"):
            whole.save_pretrained(folder)
            sizes.append(whole.num_parameters())
            _save_tokenizer(checkpoint.tokenizers, folder)
        # As they are, since save_pretrained refuses settings that from_pretrained accepts.
        whole.generation_config.to_json_file(folder / "generation_config.json", use_diff=True)
    has_own_tokenizer = checkpoint.settings.tokenizer is None
    for source, name in product(
        checkpoint.sources[::-1], _PROCESSOR + _TOKENIZER * has_own_tokenizer
    ):
        path = source.file(name)
        if path and not (folder / name).exists():
            shutil.copyfile(path, folder / name)
    return sizes


def check_generation(network: Network) -> None:
    """That it predicts the same with its key-value cache as without. Call it within `running`."""
    model = network.model
    prompt = network.probe[:, : network.probe.shape[1] // 2]
    with refusing("it does not generate"):
        generated = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            min_new_tokens=3,
            max_new_tokens=3,
            use_cache=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
    plain = model(generated.sequences[:, :-1], use_cache=False).logits[:, prompt.shape[1] - 1 :]
    cached = torch.stack(generated.logits, 1)
    if not agree(cached.float().log_softmax(-1), plain.float().log_softmax(-1), model.dtype):
        raise NotExportable("it predicts otherwise with its key-value cache than without")


def _pruned_config(checkpoint: Checkpoint, kept: list[int]) -> Any:
    """A config that builds the kept blocks as they were, which is tried without any weights."""
    adapter = checkpoint.adapter
    if adapter and adapter.replicated_blocks:
        raise NotExportable("its adapter repeats blocks, which then share their weights")
    has_adapter = adapter or hasattr(checkpoint.module, "peft_config")
    if has_adapter and checkpoint.settings.is_16_bit:
        raise NotExportable(
            f"merging its adapter in {checkpoint.settings.dtype} would round it",
            "Run it again with model.dtype=float32.",
        )
    with refusing("its config does not allow it"):
        config = with_blocks(checkpoint.config, kept)
        if adapter and adapter.embeddings:
            config.get_text_config().vocab_size = adapter.embeddings
        config = type(config).from_dict(config.to_dict())  # as it will be read back
        whole = _skeleton(checkpoint.config, checkpoint)
        pruned = _skeleton(config, checkpoint)
    path = _block_list(whole, checkpoint.blocks)
    before = whole.get_submodule(path)
    after = pruned.get_submodule(path)
    if len(after) != len(kept):
        raise NotExportable("num_hidden_layers does not set the number of its blocks")
    for new, old in enumerate(kept):
        _check_same(before[old], after[new], old, new)
    return pruned.config


def _skeleton(config: Any, checkpoint: Checkpoint) -> Any:
    own_code = checkpoint.settings.runs_own_code
    with torch.device("meta"):
        kind = classes_to_try(checkpoint, head=True)[0]
        if checkpoint.module is not None:
            kind = type(inner_model(checkpoint.module))
        if hasattr(kind, "from_config"):  # an Auto class
            return kind.from_config(copy.deepcopy(config), trust_remote_code=own_code)
        return kind._from_config(copy.deepcopy(config))


def _block_list(model: Any, depth: int) -> str:
    """The path of the heaviest list of that length.

    Not from the anatomy, since a forward pass can change a model: RWKV rescales its weights.
    """
    sizes = {
        path: sum(each.numel() for each in module.parameters())
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == depth
    }
    if not sizes:
        raise NotExportable(f"it has no list of {depth} blocks")
    return max(sizes, key=sizes.__getitem__)


def _check_same(before: nn.Module, after: nn.Module, old: int, new: int) -> None:
    """A short text need not show a difference, such as in the length of a sliding window."""
    was = _description(before)
    now = _description(after)
    for key in was | now:
        first = was.get(key, "absent")
        second = now.get(key, "absent")
        is_index = type(first) is type(second) is int and first - second == old - new
        if first != second and not is_index:
            raise NotExportable(
                f"block {old + 1} depends on its place, and as block {new + 1} its {key} "
                f"would be {second} instead of {first}",
                "transformers cannot describe such a model. The run's tables still hold.",
            )


def _description(block: nn.Module) -> dict[str, Any]:
    """Its weights' shapes and its plain settings."""
    weights = block.named_parameters()
    found: dict[str, Any] = {name: f"a {list(x.shape)} tensor" for name, x in weights}
    for path, module in block.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, int | float | str | None) and name not in _TORCHS_OWN:
                found[f"{path}.{name}".lstrip(".")] = value
    return found


def _whole_model(checkpoint: Checkpoint, device: str) -> Any:
    """With any adapter merged into its weights."""
    model = checkpoint.module
    if model is None:
        kind = classes_to_try(checkpoint, head=True)[0]
        model = load(kind, checkpoint, resolve_device(device)).model
    model = inner_model(merged(model, model is checkpoint.module))
    if not model.can_generate():
        raise NotExportable(f"a {type(model).__name__} has no language-model head")
    return model


@contextmanager
def _pruned(model: Any, kept: list[int], config: Any) -> Iterator[None]:
    """For a while only, since the model may be the caller's."""
    path = _block_list(model, model.config.get_text_config().num_hidden_layers)
    blocks = model.get_submodule(path)
    left = {str(new): blocks[old] for new, old in enumerate(kept)}
    plain = transformers.GenerationConfig()
    with (
        patch.object(blocks, "_modules", left),
        patch.multiple(model, config=config, generation_config=plain),
    ):
        yield


def _save_tokenizer(tokenizers: Tokenizers, folder: Path) -> None:
    tokenizers.main.save_pretrained(folder)
    if tokenizers.for_text is not tokenizers.main:  # which lost a step of its tokenizer.json
        tokenizers.for_text.backend_tokenizer.save(str(folder / "tokenizer.json"))
