"""Capture against states that transformers reports itself, and modules named here by hand."""

import numpy as np
import pytest
import tiny
import torch
from oracle import assert_spectra_close, svd_spectrum
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import effdim
from effdim.models.checkpoint import open_checkpoint
from effdim.models.device import resolve_device
from effdim.models.settings import ModelSettings
from effdim.models.untrained import initialised

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "vocab_size": tiny.VOCABULARY,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
WIDE = {"intermediate_size": 48}
LLAMA = WIDE | {"num_key_value_heads": 2, "head_dim": 16}
SELF = ("layers.{}.self_attn", "layers.{}.mlp")
POST = ("layers.{}.post_attention_layernorm", "layers.{}.post_feedforward_layernorm")
# The config's extras; the final norm; the attention and MLP modules, where those add up.
FAMILIES = {
    "gpt2": ({}, "ln_f", ("h.{}.attn", "h.{}.mlp")),
    "gptj": ({"rotary_dim": 8}, "ln_f", ("h.{}.attn", "h.{}.mlp")),
    "gpt_neox": (WIDE, "final_layer_norm", ("layers.{}.attention", "layers.{}.mlp")),
    "llama": (LLAMA, "norm", SELF),
    "qwen2": (LLAMA, "norm", SELF),
    "qwen3": (LLAMA, "norm", SELF),
    "mistral": (LLAMA, "norm", SELF),
    "mixtral": (LLAMA | {"num_local_experts": 3}, "norm", SELF),
    "phi": (WIDE, "final_layernorm", SELF),
    "falcon": ({}, "ln_f", ("h.{}.self_attention", "h.{}.mlp")),
    "gemma2": (LLAMA | {"final_logit_softcapping": 0.3}, "norm", POST),
    "gemma3_text": (LLAMA, "norm", POST),
    "olmo2": (LLAMA, "norm", POST),
    "granite": (LLAMA | {"residual_multiplier": 0.22, "logits_scaling": 0.1}, "norm", None),
    "bloom": ({}, "ln_f", ("h.{}.self_attention.dense", "h.{}.mlp.dense_4h_to_h")),
    "opt": (
        {"ffn_dim": 48, "word_embed_proj_dim": 32},
        "decoder.final_layer_norm",
        ("decoder.layers.{}.self_attn", "decoder.layers.{}.fc2"),
    ),
    "mamba": ({}, "norm_f", None),
    "rwkv": ({}, "ln_out", None),
    "bert": (WIDE, None, None),
    "roberta": (WIDE, None, None),
    "distilbert": ({"hidden_dim": 48}, None, None),
    "albert": (WIDE | {"embedding_size": 16}, None, None),
    "deberta-v2": (WIDE, None, None),
    "modernbert": (WIDE, "final_norm", ("layers.{}.attn", "layers.{}.mlp")),
    "bart": (
        {"encoder_ffn_dim": 48, "decoder_layers": 1, "decoder_attention_heads": 2},
        None,
        None,
    ),
    "t5": (
        {"d_ff": 48, "d_kv": 16},
        "final_layer_norm",
        ("block.{}.layer.0.SelfAttention", "block.{}.layer.1.DenseReluDense"),
    ),
}
DECODERS = list(FAMILIES)[: list(FAMILIES).index("bert")]
TEXT = "Nothing much happened on the river until the ferry came back at noon."
IDS = torch.tensor([tiny.tokenizer()(TEXT)["input_ids"]])


def build(family, auto=AutoModel, **changes):
    torch.manual_seed(0)
    extras = FAMILIES.get(family, [{}])[0]
    return auto.from_config(AutoConfig.for_model(family, **SIZES | extras | changes)).eval()


def measured(model, **settings):
    settings = {"control": "none", "views": ["raw"], "count": 1, "length": IDS.shape[1]} | settings
    return effdim.measure(model, TEXT, tokenizer=tiny.tokenizer(), **settings)


@torch.no_grad()
def watched(trunk, names, take):
    seen = []
    for name in names:
        trunk.get_submodule(name).register_forward_hook(
            lambda _, *io: seen.append(take(*io).clone())
        )
    return trunk(input_ids=IDS, output_hidden_states=True), seen


def check(result, states):
    expected = np.array([svd_spectrum(state.reshape(IDS.shape[1], -1)) for state in states])
    assert_spectra_close(result.spectra["real/raw/0"], expected, 1e-5)


def trunk_of(model):
    return model.get_encoder() if model.config.is_encoder_decoder else model


@pytest.mark.parametrize("family", FAMILIES)
def test_the_residual_stream(family, tmp_path):
    model, norm = build(family), FAMILIES[family][1]
    result = measured(tiny.save(tmp_path, model))
    output, before_norm = watched(trunk_of(model), [norm] if norm else [], lambda args, _: args[0])
    states = list(output.hidden_states)
    if family in ("mamba", "rwkv"):  # they report from the first block's output on
        states = [model.get_input_embeddings()(IDS).detach(), *states]
    check(result, states[:2] + before_norm + [output.last_hidden_state])
    names = ["embedding", "block 1", "block 2"] + ["final norm"] * bool(norm)
    assert result.samples["layer_name"].tolist() == names


@pytest.mark.parametrize("family", FAMILIES)
def test_sites_are_right_or_refused(family):
    model, modules = build(family), FAMILIES[family][2]
    for at, site in enumerate(["attention", "mlp"]):
        if modules is None:
            with pytest.raises(effdim.EffdimError, match=f"site={site} is not offered"):
                measured(model, site=site)
            continue
        result = measured(model, site=site)
        names = [modules[at].format(layer) for layer in range(2)]
        fresh = trunk_of(build(family))
        check(
            result,
            watched(fresh, names, lambda _, out: out[0] if isinstance(out, tuple) else out)[1],
        )
        assert result.samples["layer"].tolist() == [1, 2]


@pytest.mark.parametrize("family", FAMILIES)
def test_normed_is_what_a_model_cut_at_each_block_puts_out(family):
    model = build(family)
    result = measured(model, site="normed")
    trunk = trunk_of(model)
    norm = FAMILIES[family][1]
    with torch.no_grad():
        output = trunk(input_ids=IDS, output_hidden_states=True)
        states = list(output.hidden_states)
        if family in ("mamba", "rwkv"):
            states = [model.get_input_embeddings()(IDS), *states]
        earlier = [trunk.get_submodule(norm)(each) if norm else each for each in states[:2]]
    check(result, [*earlier, output.last_hidden_state])
    assert result.samples["layer"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("family", "blocks", "path"),
    [
        ("llama", "layers", "mlp.act_fn"),
        ("llama", "layers", "self_attn.k_proj"),
        ("opt", "decoder.layers", "fc1"),  # which takes its tokens in one long list
        ("bert", "encoder.layer", "intermediate"),
        ("t5", "block", "layer.1.DenseReluDense.wi"),
    ],
)
def test_a_modules_output_is_measured_at_its_own_width(family, blocks, path):
    site = f"module:{path}"
    names = [f"{blocks}.{number}.{path}" for number in range(2)]
    _, outputs = watched(trunk_of(build(family)), names, lambda _, out: out)
    result = measured(build(family), site=site)
    check(result, outputs)
    assert result.info["model"]["width"] == outputs[0].shape[-1]
    last = measured(build(family), site=site, at_layers=["100%"])
    check(last, outputs[1:])
    assert last.samples["layer"].tolist() == [2]


def test_a_wrong_path_lists_those_that_a_block_has():
    with pytest.raises(effdim.EffdimError, match=r"has no module mlp\.gelu") as refusal:
        measured(build("gpt2"), site="module:mlp.gelu")
    listed = str(refusal.value).partition("these: ")[2].removesuffix(".").split(", ")
    assert {"ln_1", "attn", "attn.c_attn", "mlp", "mlp.c_fc", "mlp.act"} <= set(listed)
    for path in listed:
        assert measured(build("gpt2"), site=f"module:{path}").layers.numbers == (1, 2)


@pytest.mark.parametrize(
    ("family", "path", "cause"),
    [
        ("qwen3", "self_attn.q_norm", "one row of numbers for each token"),
        ("mixtral", "mlp.experts.act_fn", "sorted by expert"),
        ("gpt2", "attn.attn_dropout", "exactly once"),  # the fused attention never calls it
    ],
)
def test_a_module_without_one_row_a_token_is_refused_and_not_listed(family, path, cause):
    with pytest.raises(effdim.EffdimError, match=cause):
        measured(build(family), site=f"module:{path}")
    with pytest.raises(effdim.EffdimError, match=r"Every block has these: .*mlp") as refusal:
        measured(build(family), site="module:other")
    assert path not in str(refusal.value)


@pytest.mark.parametrize(("family", "offered"), [("llama", True), ("granite", False)])
def test_sites_are_verified_in_bfloat16_too(family, offered):
    from effdim.models.anatomy import find_anatomy

    with torch.no_grad():
        model = build(family).bfloat16()
        assert bool(find_anatomy(model, model, 2, IDS).sites) == offered


def test_a_last_state_of_another_width_is_left_out():
    model = build("opt", word_embed_proj_dim=16, do_layer_norm_before=False)
    result = measured(model)
    output, last = watched(model, ["decoder.project_out"], lambda args, _: args[0])
    check(result, [*output.hidden_states[:2], *last])


def test_a_stream_that_is_rescaled_between_blocks_is_read():
    assert len(measured(build("rwkv", num_hidden_layers=4, rescale_every=2)).samples) == 6


@pytest.mark.parametrize(
    ("family", "changes"), [("xlm", {}), ("xlnet", {"d_head": 16, "d_inner": 48}), ("vit", WIDE)]
)
def test_a_model_that_cannot_be_read_is_refused_by_name(family, changes):
    with pytest.raises(effdim.EffdimError, match=rf"Cannot read .* \({family}\)"):
        measured(build(family, **changes))


@pytest.mark.parametrize("family", ["gpt2", "llama", "bert", "roberta", "t5", "mamba"])
def test_batched_windows_of_unequal_length_equal_one_at_a_time(family):
    model, tokenizer = build(family), tiny.tokenizer()
    records = [tiny.PROSE[500 * n : 500 * n + 30 + 4 * (n % 3)] for n in range(1, 25)]
    ids = [tokenizer(record, return_tensors="pt")["input_ids"] for record in records]
    assert 1 < len({each.shape[1] for each in ids}) < len(ids)
    with torch.no_grad():
        singly = [trunk_of(model)(input_ids=each).last_hidden_state[0] for each in ids]
    options = {"pack": False, "pool": 24, "count": 1, "views": ["raw"], "control": "none"}
    result = effdim.measure(model, records, tokenizer=tokenizer, **options)
    assert_spectra_close(result.spectra["real/raw/0"][-1], svd_spectrum(torch.cat(singly)), 1e-5)


@pytest.mark.parametrize("family", DECODERS)
def test_an_intervention_scores_as_a_plain_hook_would(family, monkeypatch):
    from effdim.models.checkpoint import wrap_module
    from effdim.models.intervention import Predictor
    from effdim.models.network import running, trained_network
    from effdim.models.settings import ModelSettings

    monkeypatch.setattr("effdim.models.head.CHUNK_LOGITS", 7 * tiny.VOCABULARY)
    model = build(family, AutoModelForCausalLM)
    network = trained_network(wrap_module(model, tiny.tokenizer(), ModelSettings()), "cpu")
    with running(model):
        predictor = Predictor(network)
        found = predictor.damage(predictor.intact(IDS, False), 1, lambda state: state.flip(-1))
        before = model(IDS).logits[0, :-1].double().log_softmax(-1)
        network.anatomy.blocks[0].register_forward_hook(
            lambda _, __, out: (
                (out[0].flip(-1), *out[1:]) if isinstance(out, tuple) else out.flip(-1)
            )
        )
        after = model(IDS).logits[0, :-1].double().log_softmax(-1)
    loss = torch.nn.functional.nll_loss
    kl = torch.nn.functional.kl_div(after, before, log_target=True, reduction="batchmean")
    expected = (float(kl), float(loss(after, IDS[0, 1:]) - loss(before, IDS[0, 1:])))
    assert kl > 1e-4
    assert (found.kl, found.loss_rise) == pytest.approx(expected, abs=2e-6, rel=1e-4)


def test_the_context_of_a_roberta_is_two_short_of_its_config(tmp_path):
    folder = tiny.save(tmp_path, build("roberta", max_position_embeddings=34))
    result = effdim.measure(folder, tiny.PROSE, count=1)
    assert result.info["settings"]["sample"]["length"] == 32


@pytest.mark.parametrize("family", ["bert", "t5"])
def test_ablation_refuses_encoders_before_any_work(family, no_weights):
    no_weights()
    with pytest.raises(effdim.EffdimError, match="needs a causal language model"):
        measured(build(family), ablation="project")


def test_a_model_that_rebuilds_itself_is_refused_and_left_as_it_was():
    model = build("big_bird", **WIDE, block_size=4, num_random_blocks=1)
    before = list(model.modules())
    with pytest.raises(effdim.EffdimError, match="rebuilds its layers"):
        measured(model)
    assert list(model.modules()) == before and model.attention_type == "block_sparse"


@pytest.mark.parametrize("family", ["t5", "bert", "llama"])
def test_a_folder_without_its_tokenizer_is_refused(family, tmp_path):
    build(family).save_pretrained(tmp_path)
    with pytest.raises(effdim.EffdimError, match="tokenizer"):
        effdim.measure(tmp_path, tiny.PROSE)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_untrained_weights_are_those_that_transformers_draws(family, dtype, tmp_path):
    folder = tiny.save(tmp_path, build(family))
    checkpoint = open_checkpoint(ModelSettings(str(folder), dtype=dtype))
    device = resolve_device("auto")
    found = initialised(checkpoint, device, seed=3, head=False)
    torch.manual_seed(int(np.random.SeedSequence(3).generate_state(1)[0]))
    expected = AutoModel.from_config(checkpoint.config, dtype=torch.float32)
    for ours, theirs in zip(found.parameters(), expected.parameters(), strict=True):
        assert ours.device.type == device.type
        torch.testing.assert_close(ours.cpu(), theirs.to(getattr(torch, dtype)))
