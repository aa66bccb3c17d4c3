"""ablation=skip and its export, against models whose blocks were deleted by hand."""

import copy
import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from models.test_families import DECODERS, build
from pages import page_data
from scipy import stats
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import effdim
from effdim import EffdimError

LENGTH = 16
SMALL = {"draw": "consecutive", "control": "none", "count": 1, "length": LENGTH, "views": ["raw"]}
WINDOWS = torch.tensor(tiny.prose_ids()[: 4 * LENGTH]).view(4, LENGTH)
pytestmark = pytest.mark.filterwarnings("ignore:effdim is near its ceiling")


def skip(model, **settings):
    loaded = {"tokenizer": tiny.tokenizer()} if isinstance(model, nn.Module) else {}
    options = SMALL | {"fit_windows": 2, "eval_windows": 2} | loaded | settings
    return effdim.measure(model, source="bundled:prose", ablation="skip", **options)


def deleted(model, gone):
    model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    depth = model.config.num_hidden_layers
    kept = [at for at in range(depth) if at + 1 not in gone]
    path, blocks = next(
        (path, module)
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == depth
    )
    model.set_submodule(path, nn.ModuleList(blocks[at] for at in kept))
    if "layer_types" in vars(model.config):
        model.config.layer_types = [model.config.layer_types[at] for at in kept]
    model.config.num_hidden_layers = len(kept)
    return model


@torch.no_grad()
def log_probs(model, windows):
    return model(windows, use_cache=False).logits[:, :-1].double().log_softmax(-1)


def losses(model, windows):
    return -log_probs(model, windows).gather(2, windows[:, 1:, None]).mean((1, 2)).numpy()


def kl(model, gone, windows, intact=None):
    """By window."""
    intact = log_probs(model, windows) if intact is None else intact
    changed = log_probs(deleted(model, gone), windows)
    return (intact.exp() * (intact - changed)).sum(-1).mean(-1).numpy()


def greedy(model, steps, windows):
    intact = log_probs(model, windows)
    gone = []
    for _ in range(steps):
        left = [x for x in range(1, model.config.num_hidden_layers + 1) if x not in gone]
        gone.append(min(left, key=lambda x: kl(model, [*gone, x], windows, intact).mean()))
    return gone


@cache
def four_blocks(family):
    changes = {"num_hidden_layers": 4}
    if family in ("gemma2", "gemma3_text"):  # with a window that the texts exceed
        changes |= {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    model = build(family, AutoModelForCausalLM, **changes)
    for weight in model.parameters():  # or no block would matter
        weight.data += 0.1 * torch.randn_like(weight)
    return model, skip(model, drop=2)


@pytest.mark.parametrize("family", DECODERS)
def test_skipping_equals_deleting_and_the_order_is_greedy(family):
    model, result = four_blocks(family)
    alone = [kl(model, [block], WINDOWS[2:]).mean() for block in (1, 2, 3, 4)]
    assert min(alone) > 1e-3
    assert result.blocks["kl"].tolist() == pytest.approx(alone, abs=1e-5, rel=1e-4)
    order = greedy(model, 2, WINDOWS[:2])
    assert result.pruning["layer"].tolist() == order
    together = [kl(model, order[:count], WINDOWS[2:]).mean() for count in (1, 2)]
    assert result.pruning["kl"].tolist() == pytest.approx(together, abs=1e-5, rel=1e-4)


def check_export(folder, intact, result, drop, windows=WINDOWS[2:]):
    """With stock transformers alone."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert model.config.num_hidden_layers == len(result.blocks) - drop
    rise = losses(model, windows).mean() - losses(intact, windows).mean()
    assert rise == pytest.approx(result.pruning["loss_rise"][drop - 1], abs=1e-4)
    prompt = AutoTokenizer.from_pretrained(folder)("Nothing much happened", return_tensors="pt")
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False}
    cached, plain = (model.generate(**prompt, **options, use_cache=x) for x in (True, False))
    assert torch.equal(cached, plain)
    return model


@pytest.mark.parametrize("family", DECODERS)
def test_the_export_is_the_measured_model_in_stock_transformers(family, tmp_path):
    model, result = four_blocks(family)
    before = log_probs(model, WINDOWS)
    result.export(tmp_path, drop=2, model=model, tokenizer=tiny.tokenizer())
    check_export(tmp_path, model, result, 2)
    assert torch.equal(log_probs(model, WINDOWS), before)


@pytest.mark.parametrize("kept_logits", [0, 2**28])
@torch.no_grad()
def test_the_tables_have_the_designed_columns_and_intervals(model_folder, monkeypatch, kept_logits):
    monkeypatch.setattr("effdim.models.intervention.KEPT_LOGITS", kept_logits)
    result = skip(model_folder, fit_windows=1, eval_windows=3)
    damage = "kl,kl_low,kl_high,loss_rise,loss_rise_low,loss_rise_high"
    assert ",".join(result.blocks) == f"layer,cosine_distance,{damage}"
    assert ",".join(result.pruning) == f"dropped,layer,{damage}"
    assert len(result.pruning) == 1

    model = tiny.gpt2()
    states = tiny.windows(model, 4, LENGTH)[1:, :4]
    units = states / np.linalg.norm(states, axis=-1, keepdims=True)
    cosines = (units[:, 1:] * units[:, :-1]).sum(-1).mean((0, 2))
    assert result.blocks["cosine_distance"].tolist() == pytest.approx(1 - cosines, abs=1e-6)
    rises = losses(deleted(model, [2]), WINDOWS[1:]) - losses(model, WINDOWS[1:])
    for name, values in {"kl": kl(model, [2], WINDOWS[1:]), "loss_rise": rises}.items():
        expected = [values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()]
        found = result.blocks.loc[1, [name, f"{name}_low", f"{name}_high"]]
        assert found.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_cache_serves_other_layers_views_and_a_smaller_drop(model_folder, tmp_path, no_weights):
    views = ["raw", "no_sinks.unit_rows"]
    first = skip(model_folder, drop=2, cache_dir=tmp_path, views=views)
    some_layers = skip(model_folder, drop=2, at_layers=["50%"], views=views[1:])
    pd.testing.assert_frame_equal(some_layers.blocks, first.blocks)
    no_weights()
    again = skip(model_folder, drop=1, cache_dir=tmp_path, at_layers=[1], views=views[1:])
    pd.testing.assert_frame_equal(again.blocks, first.blocks)
    pd.testing.assert_frame_equal(again.pruning, first.pruning[:1])


def test_the_split_between_fit_and_evaluation_is_in_the_cache_key(model_folder, tmp_path):
    skip(model_folder, drop=2, cache_dir=tmp_path)
    options = {"drop": 2, "fit_windows": 1, "eval_windows": 3}
    cached = skip(model_folder, cache_dir=tmp_path, **options)
    fresh = skip(model_folder, **options)
    pd.testing.assert_frame_equal(cached.blocks, fresh.blocks)
    pd.testing.assert_frame_equal(cached.pruning, fresh.pruning)


def test_mistakes_are_refused_before_any_work(model_folder, no_weights):
    no_weights()
    with pytest.raises(EffdimError, match=r"dropping 3 would leave none\. Use ablation\.drop=2"):
        skip(model_folder, drop=3)
    with pytest.raises(EffdimError, match="ablation=skip needs a causal language model"):
        skip(build("bert"))


def test_the_command_says_the_cost_first_and_logs_what_it_found(
    command, model_folder, tmp_path, store, logged, monkeypatch
):
    arguments = [
        f"model.id={model_folder}",
        "dataset=prose",
        "ablation=skip",
        "ablation.drop=2",
        "sample.draw=consecutive",
    ]
    code, output = command(*arguments, "sample.count=1", "control=none", "hydra.run.dir=run")
    assert code == 0
    result = effdim.load(tmp_path / "run")
    trials = 4 * (3 + 2) + 4 * (3 + 2) + 2
    assert output.index(f"takes {trials} trials") < output.index("Skipped alone")
    last = result.pruning.iloc[-1]
    shown = re.search(r"loss by (\S+) ±", output)[1]
    assert float(shown) == pytest.approx(last["loss_rise"], abs=0.05)
    assert (tmp_path / "run/figures/skipping.png").stat().st_size > 10_000
    monkeypatch.setattr("effdim.report.build.paper_figures", lambda *_: {})
    command("report", "run", "--output", "report")
    assert "Blocks that the model needs" in str(page_data("report"))
    client, (run,) = logged(tmp_path)
    history = client.get_metric_history(run.info.run_id, "blocks/kl")
    assert {x.step: x.value for x in history} == dict(result.blocks[["layer", "kl"]].to_numpy())
    code, output = command("export", "run", "pruned", "--drop", "1")
    assert code == 0
    assert f"2 blocks, without block {result.pruning['layer'][0]}." in output
    held_out = torch.tensor(tiny.prose_ids()[4 * 64 : 8 * 64]).view(4, 64)
    check_export(tmp_path / "pruned", tiny.gpt2(), result, 1, held_out)


def test_one_evaluation_window_gives_numbers_without_intervals(model_folder, tmp_path):
    result = skip(model_folder, eval_windows=1)
    assert result.pruning["kl_low"].isna().all()
    assert "Dropping 1 of 3 blocks" in result.summary()
    assert "nan" not in result.summary()
    result.save(tmp_path)


def test_a_stored_run_exports_with_its_generation_settings_and_again(tmp_path):
    model = tiny.gpt2()
    model.generation_config.update(do_sample=True, temperature=0.3)
    skip(tiny.save(tmp_path / "model", model), drop=2).save(tmp_path / "run")
    result = effdim.load(tmp_path / "run")
    for drop in (2, 1):
        folder = result.export(tmp_path / "pruned", drop=drop)
        assert check_export(folder, model, result, drop).generation_config.temperature == 0.3
    assert json.loads((folder / "config.json").read_text())["activation_function"] == "gelu_new"


def test_an_export_never_writes_over_a_folder_that_is_not_ours(tmp_path):
    folder = tiny.save(tmp_path / "model")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(EffdimError, match="holds the model that the run measured"):
        skip(folder).export(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": 0}, "from 1 to 2"),
        ({"drop": 3}, r"larger ablation\.drop"),
        ({"drop": 1.0}, "whole number"),
        ({"choice": "best"}, "no option choice"),
        ({}, "loaded model: pass that as model="),
        ({"model": "a model"}, "needs its tokenizer"),
    ],
)
def test_an_export_refuses_wrong_options(options, message, tmp_path):
    model, result = four_blocks("gpt2")
    with pytest.raises(EffdimError, match=message):
        result.export(
            tmp_path / "pruned", **options | ({"model": model} if "model" in options else {})
        )
    assert not list(tmp_path.iterdir())


def test_an_export_takes_only_the_model_that_was_measured(tmp_path):
    folder = tiny.save(tmp_path / "model")
    result = skip(folder)
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(EffdimError, match="If it has moved"):
        result.export(tmp_path / "pruned")
    tiny.save(folder, tiny.gpt2(seed=1))
    with pytest.raises(EffdimError, match="changed since the run"):
        result.export(tmp_path / "pruned")
    with pytest.raises(EffdimError, match="nats a token from the measured ones"):
        result.export(tmp_path / "pruned", model=folder)
    assert not (tmp_path / "pruned").exists()
    check_export(result.export(tmp_path / "pruned", model=moved), tiny.gpt2(), result, 1)


def test_a_loaded_model_is_found_by_its_id_unless_it_was_changed(model_folder, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    result = skip(model)
    check_export(result.export(tmp_path / "same"), model, result, 1)
    model.transformer.ln_f.weight.data *= 1.01
    with pytest.raises(EffdimError, match="Pass the very model"):
        skip(model).export(tmp_path / "changed")


def test_blocks_that_depend_on_their_place_are_not_exported(tmp_path):
    model = tiny.gpt2(scale_attn_by_inverse_layer_idx=True)
    model.transformer.h[0].mlp.c_proj.weight.data *= 0  # so that it goes first
    model.transformer.h[0].attn.c_proj.weight.data *= 0
    result = skip(tiny.save(tmp_path / "model", model))
    with pytest.raises(EffdimError, match="without block 1: block 2 depends on its place"):
        result.export(tmp_path / "pruned")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_an_adapter_is_merged_into_the_export(model_folder, tmp_path):
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, fan_in_fan_out=True)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(model_folder), config).eval()
    model.save_pretrained(tmp_path / "adapter")
    result = skip(tmp_path / "adapter")
    check_export(result.export(tmp_path / "pruned"), model, result, 1)
    result.export(tmp_path / "pruned", model=model, tokenizer=tiny.tokenizer())
    check_export(tmp_path / "pruned", model, result, 1)


ON_A_SIMULATED_GPU = """
import sys
import effdim, fake_gpu, pandas as pd, tiny
from effdim.measuring import grouping

model, folder = sys.argv[1:]
records = [tiny.PROSE[at * 90 :][: 30 + 20 * (at % 3)] for at in range(8)]
options = dict(label=list("abcabcab"), pack=False, min_tokens=2, pool=8, count=1, control="none")
options |= dict(loss=True, shares=True, views=["no_sinks.standardized", "unit_rows"])
options |= dict(ablation="skip", drop=2, fit_windows=1, eval_windows=2)
cpu = effdim.measure(model, records, **options)
fake_gpu.load_through_the_host()
devices = set()
summed = grouping._summed
grouping._summed = lambda members, rows: devices.add(str(rows.device)) or summed(members, rows)
fake_gpu.patch()
for device in ("cuda:1", "mps"):
    with fake_gpu.SimulatedDevices():
        gpu = effdim.measure(model, records, device=device, **options)
        if device != "mps":  # where generate() looks for the real device
            gpu.export(folder)
    assert gpu.record.device.startswith(device)
    for name in ("samples", "blocks", "pruning"):
        pd.testing.assert_frame_equal(getattr(gpu, name), getattr(cpu, name), rtol=1e-3, atol=1e-5)
assert devices == {"cuda:1", "cpu"}, devices
"""


@pytest.mark.slow
def test_a_simulated_gpu_gives_the_cpus_damage_loss_and_shares(model_folder, tmp_path):
    command = [sys.executable, "-B", "-c", ON_A_SIMULATED_GPU, model_folder, tmp_path]
    done = subprocess.run(command, cwd=Path(tiny.__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def on_wikitext(name, texts, length, **settings):
    """A run, the model, and the run's two windows."""
    options = SMALL | {"length": length} | settings
    result = effdim.measure(name, texts / "wikitext.txt", ablation="skip", **options)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)  # as its tokenizer.json has it
    ids = tokenizer((texts / "wikitext.txt").read_text()[:999])["input_ids"]
    return result, model, torch.tensor(ids[: 2 * length]).view(2, length)


@pytest.mark.slow
def test_real_gpt2_equals_deletion_and_exports(texts, tmp_path):
    name = "openai-community/gpt2"
    result, model, windows = on_wikitext(name, texts, 24, fit_windows=1, eval_windows=1, drop=2)
    held_out = windows[1:]
    intact = log_probs(model, held_out)
    alone = [kl(model, [block], held_out, intact).mean() for block in range(1, 13)]
    # A float32 softmax over this vocabulary sums to 1 within 2e-5, and block 1 costs 6 nats.
    assert result.blocks["kl"].tolist() == pytest.approx(alone, rel=5e-5, abs=1e-4)
    assert result.pruning["layer"].tolist() == greedy(model, 2, windows[:1])
    check_export(result.export(tmp_path, drop=2), model, result, 2, held_out)


@pytest.mark.slow
def test_real_smollm2_exports(texts, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M"
    result, model, windows = on_wikitext(name, texts, 12, fit_windows=1, eval_windows=1, drop=1)
    check_export(result.export(tmp_path), model, result, 1, windows[1:])
    saved = json.loads((tmp_path / "tokenizer.json").read_text())
    assert "Digits" in str(saved["pre_tokenizer"])


def test_a_pruned_multimodal_model_keeps_its_class_tower_processor_and_dtype(tmp_path):
    import transformers as tf

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = tf.LlamaConfig(vocab_size=tiny.VOCABULARY, num_hidden_layers=3, **sizes)
    vision = tf.CLIPVisionConfig(image_size=8, patch_size=4, num_hidden_layers=3, **sizes)
    own = tf.LlavaForConditionalGeneration(
        tf.LlavaConfig(vision_config=vision, text_config=text, image_token_index=3)
    )
    own.bfloat16().save_pretrained(tmp_path / "own")
    images = tf.CLIPImageProcessorPil(crop_size=8)
    tf.LlavaProcessor(images, copy.deepcopy(tiny.tokenizer()), 4).save_pretrained(tmp_path / "own")
    folder = skip(tmp_path / "own", drop=1).export(tmp_path / "out")
    pruned = tf.LlavaForConditionalGeneration.from_pretrained(folder)
    assert pruned.dtype == torch.bfloat16 and len(pruned.model.language_model.layers) == 2
    torch.testing.assert_close(
        pruned.model.vision_tower.state_dict(), own.model.vision_tower.state_dict()
    )
    assert tf.AutoProcessor.from_pretrained(folder).patch_size == 4
    assert (
        f"| {own.num_parameters():,} | {pruned.num_parameters():,} |"
        in (folder / "README.md").read_text()
    )
