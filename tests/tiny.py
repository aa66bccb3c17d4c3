"""Tiny random models with a real byte-level tokenizer."""

from functools import cache
from pathlib import Path

import effdim

PROSE = (Path(effdim.__file__).parent / "corpus/texts/prose.txt").read_text("utf-8")
VOCABULARY = 400
CONTEXT = 64


@cache
def tokenizer():
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [PROSE], VOCABULARY, show_progress=False, special_tokens=["<s>", "<pad>", "</s>"]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer, bos_token="<s>", pad_token="<pad>", eos_token="</s>"
    )


def gpt2(seed=0, **changes):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_layer": 3, "n_embd": 32, "n_head": 2, "n_positions": CONTEXT}
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 2}
    torch.manual_seed(seed)
    return GPT2LMHeadModel(GPT2Config(**sizes | ids | {"initializer_range": 0.2} | changes)).eval()


def save(folder, model=None):
    (gpt2() if model is None else model).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def states(model, ids):
    """Every layer's, by transformers' own report: float64 (layers, tokens, width)."""
    import torch

    seen = []
    norm = model.transformer.ln_f
    with torch.no_grad(), norm.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        *most, last = model(torch.tensor([list(ids)]), output_hidden_states=True).hidden_states
    return torch.cat([*most, *seen, last]).double().numpy()


@cache
def prose_ids():
    return tokenizer()(PROSE)["input_ids"]


def windows(model, count, length):
    """(windows, layers, tokens, width), from the start of the prose."""
    import numpy as np

    return np.stack([states(model, prose_ids()[at * length :][:length]) for at in range(count)])
