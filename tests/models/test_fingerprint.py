"""Whatever changes a loaded model's states changes its fingerprint, or leaves it without one."""

import copy
import functools

import pytest
import tiny
import torch
import transformers
from torch import nn
from transformers.models.llama import modeling_llama

from effdim.models.fingerprint import module_fingerprint

IDS = torch.arange(3, 19)[None]
SIZES = {"vocab_size": 400, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 48, "num_key_value_heads": 2, "pad_token_id": 1}


def built(family="llama"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, initializer_range=0.2)
    return transformers.AutoModel.from_config(config).eval()


@torch.no_grad()
def states(model):
    return model(IDS, use_cache=False).last_hidden_state


def doubled(function):
    @functools.wraps(function)
    def patch(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return patch


def backwards(_, query, key, value, *args, **kwargs):
    return value.flip(2).transpose(1, 2), None


# Each is an object, the name of its attribute, and the new value.
KNOWN = {
    "scaling": lambda x: (x.layers[0].self_attn, "scaling", 2.0),
    "eps": lambda x: (x.norm, "variance_epsilon", 0.5),
    "causality": lambda x: (x.layers[0].self_attn, "is_causal", False),
    "config": lambda x: (x.config, "num_hidden_layers", 1),
    "buffer": lambda x: (x.rotary_emb, "inv_freq", x.rotary_emb.inv_freq * 2),
    "plain tensor": lambda x: (x.rotary_emb, "attention_scaling", torch.tensor(2.0)),
    "swapped module": lambda x: (x.layers[0].mlp, "act_fn", nn.Tanh()),
    "order": lambda x: (x, "layers", x.layers[::-1]),
    "repeated block": lambda x: (x.layers, "1", x.layers[0]),
    "another's forward": lambda x: (x.layers[0].mlp, "forward", x.layers[1].mlp.forward),
    "embedding option": lambda x: (x.embed_tokens, "max_norm", 0.1),
    "stock function": lambda x: (nn.functional, "silu", nn.functional.relu),
}
UNKNOWN = {
    "own forward": lambda x: (x.norm, "forward", doubled(x.norm.forward)),
    "own class": lambda x: (x, "norm", type("Own", (nn.Tanh,), {"__module__": "lab"})()),
    "patched class": lambda x: (type(x.norm), "forward", doubled(type(x.norm).forward)),
    "patch under a stock decorator": lambda x: (
        type(x.norm),
        "forward",
        torch.no_grad()(doubled(type(x.norm).forward)),
    ),
    "patched function": lambda x: (modeling_llama, "rotate_half", lambda half: half),
    "patched torch": lambda x: (nn.functional, "silu", doubled(nn.functional.silu)),
    "patched operation": lambda x: (torch, "rsqrt", doubled(torch.rsqrt)),
    "patched method": lambda x: (torch.Tensor, "pow", doubled(torch.Tensor.pow)),
    "hook": lambda x: (x.norm, "_forward_hooks", {0: lambda _, __, out: 2 * out}),
    "pre-hook": lambda x: (x.norm, "_forward_pre_hooks", {0: lambda _, given: given[0] + 1}),
    "global hook": lambda x: (
        nn.modules.module,
        "_global_forward_hooks",
        {0: lambda module, _, out: 2 * out if module is x.norm else out},
    ),
    "attention function": lambda x: (
        transformers.AttentionInterface,
        "_global_mapping",
        {"sdpa": backwards},
    ),
}


@pytest.mark.parametrize("change", [*KNOWN, *UNKNOWN])
def test_a_change_that_touches_no_weight(change, monkeypatch):
    model = built()
    before, fingerprint = states(model), module_fingerprint(model)
    monkeypatch.setattr(*(KNOWN | UNKNOWN)[change](model))
    after = module_fingerprint(model)
    assert not torch.allclose(states(model), before)
    assert fingerprint is not None and after != fingerprint
    assert (after is None) == (change in UNKNOWN)


def test_a_patch_of_the_masks_helpers_leaves_no_fingerprint(monkeypatch):
    model = built()
    model.set_attn_implementation("eager")
    before = states(model)
    assert module_fingerprint(model) is not None
    monkeypatch.setattr("transformers.masking_utils.causal_mask_function", lambda *at: at[3] >= 0)
    assert not torch.allclose(states(model), before)
    assert module_fingerprint(model) is None


@pytest.mark.parametrize(
    "family", ["llama", "gpt2", "gpt_neox", "bert", "qwen3", "gemma2", "mixtral", "opt", "mamba"]
)
def test_the_same_model_keeps_its_fingerprint(family):
    model = built(family)
    fingerprint = module_fingerprint(model)
    assert fingerprint is not None and module_fingerprint(built(family)) == fingerprint
    model(IDS, output_hidden_states=True).last_hidden_state.sum().backward()
    assert module_fingerprint(model.train()) == fingerprint
    assert module_fingerprint(copy.deepcopy(model)) == fingerprint


def test_a_models_name_and_placement_do_not_stop_the_cache(model_folder, tmp_path):
    load = transformers.AutoModelForCausalLM.from_pretrained
    first, second = load(model_folder), load(tiny.save(tmp_path))
    assert module_fingerprint(first) == module_fingerprint(second) is not None
    from accelerate import dispatch_model

    assert module_fingerprint(dispatch_model(first, {"": "cpu"}, force_hooks=True)) is not None
    getattr(second, "activation_checkpointing_enable", second.gradient_checkpointing_enable)()
    assert module_fingerprint(second) is not None


def test_adapters_can_be_switched_so_they_are_not_cached():
    import peft

    config = peft.LoraConfig(target_modules=["q_proj"])
    model = built()
    model.add_adapter(config)
    assert module_fingerprint(model) is None
    assert module_fingerprint(peft.get_peft_model(built(), config)) is None


def test_the_cache_follows_a_change_and_its_undoing(measure, tmp_path):
    model = built()

    def cached():
        result = measure(model=model, tokenizer=tiny.tokenizer(), length=32, cache_dir=tmp_path)
        return result.info["samples"]["cached"]

    assert (cached(), cached()) == (0, 4)
    model.layers[0].self_attn.scaling *= 8
    assert cached() == 0
    model.layers[0].self_attn.scaling /= 8
    assert cached() == 4
