import json
import os
import shutil
import weakref

import pytest
import tiny
import torch
from oracle import assert_same_to_round_off
from safetensors.torch import load_file, save_file
from servers import finish, http_server, start
from transformers import AutoTokenizer

from effdim import EffdimError, load
from effdim.models import network
from effdim.models.checkpoint import open_checkpoint
from effdim.models.settings import ModelSettings

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture
def folder(model_folder, tmp_path):
    return shutil.copytree(model_folder, tmp_path / "copy")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_missing_weights_are_refused_not_made_up(folder, measure):
    weights = load_file(folder / "model.safetensors")
    del weights["transformer.h.1.mlp.c_fc.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(EffdimError, match=r"lacks 1 of the weights .* h\.1\.mlp\.c_fc"):
        measure(model=folder)


def test_a_missing_head_matters_only_to_the_ablation(tmp_path, measure):
    folder = tiny.save(tmp_path, tiny.gpt2(tie_word_embeddings=False).transformer)
    assert len(measure(model=folder).samples)
    with pytest.raises(EffdimError, match="lm_head"):
        measure(model=folder, ablation="project")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("tokenizer*", "tokenizer"),
        ("*.safetensors", "Could not load"),
        ("config.json", "no config"),
    ],
)
def test_an_incomplete_folder(folder, measure, pattern, message):
    for path in folder.glob(pattern):
        path.unlink()
    with pytest.raises(EffdimError, match=message):
        measure(model=folder)


def test_a_tokenizer_is_loaded_again_only_when_its_files_change(folder, measure, monkeypatch):
    loads, load_tokenizer = [], AutoTokenizer.from_pretrained

    def counted(*args, **options):
        loads.append(args)
        return load_tokenizer(*args, **options)

    def token_ids():
        return measure(model=folder).info["text"]["token_ids_sha256"]

    monkeypatch.setattr(AutoTokenizer, "from_pretrained", counted)
    before = token_ids()
    assert token_ids() == before and len(loads) == 1
    saved = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    saved["model"]["merges"] = []
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    assert token_ids() != before and len(loads) == 2


def test_a_tokenizer_of_another_model_is_refused(measure):
    with pytest.raises(EffdimError, match="only 300 embeddings"):
        measure(model=tiny.gpt2(vocab_size=300), tokenizer=tiny.tokenizer())


def test_remote_code_runs_only_when_asked_for(folder, measure, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    marker = tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from transformers import GPT2Config, GPT2Model\nopen({str(marker)!r}, 'w').close()\n"
        "class Config(GPT2Config):\n    model_type = 'own'\n"
        "class Model(GPT2Model):\n    config_class = Config\n"
    )
    edit_config(
        folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    )
    with pytest.raises(EffdimError, match=r"model\.trust_remote_code=true"):
        measure(model=folder)
    assert not marker.exists()
    assert_same_to_round_off(
        measure(model=folder, trust_remote_code=True).samples, measure().samples
    )


def test_float32_is_the_default_whatever_the_checkpoint_holds(tmp_path):
    folder = str(tiny.save(tmp_path, tiny.gpt2().bfloat16()))
    for options, dtype in [({}, torch.float32), ({"dtype": "float16"}, torch.float16)]:
        checkpoint = open_checkpoint(ModelSettings(folder, **options))
        assert network.trained_network(checkpoint, "cpu").model.dtype == dtype


def test_overflow_names_the_layer_and_the_dtype(tmp_path, measure):
    model = tiny.gpt2()
    model.transformer.h[1].mlp.c_proj.weight.data *= 50_000
    folder = tiny.save(tmp_path, model)
    with pytest.raises(EffdimError, match=r"Layer 2 .* in float16"):
        measure(model=folder, dtype="float16")
    with pytest.warns(UserWarning, match="less exact"):
        assert len(measure(model=folder, dtype="bfloat16").samples)


def test_running_out_of_memory_names_what_to_lower(measure):
    model = tiny.gpt2()
    model.transformer.h[1].register_forward_hook(lambda *_: torch.empty(2**55))
    with pytest.raises(EffdimError, match=r"Out of memory.\nLower sample\.length"):
        measure(model=model, tokenizer=tiny.tokenizer())


@pytest.mark.parametrize("control", ["shuffled", "untrained"])
def test_a_device_map_changes_no_count(measure, control):
    spread, plain = measure(device_map="auto", control=control), measure(control=control)
    assert spread.samples["effdim"].equals(plain.samples["effdim"])


def test_a_model_loads_once_and_only_one_is_held(model_folder, tmp_path):
    def loaded(folder):
        return network.trained_network(open_checkpoint(ModelSettings(str(folder))), "cpu").model

    first = weakref.ref(loaded(model_folder))
    assert loaded(model_folder) is first()
    loaded(tiny.save(tmp_path, tiny.gpt2(seed=1)))
    assert first() is None


@pytest.mark.slow
@pytest.mark.parametrize("offline", ["1", "0"])
def test_revisions_are_swept_and_recorded_without_a_hub(tmp_path, offline):
    repository = tmp_path / "hub/models--lab--tiny"
    (repository / "refs").mkdir(parents=True)
    commits = {"step0": "a" * 40, "step1000": "b" * 40}
    for seed, (revision, commit) in enumerate(commits.items()):
        tiny.save(repository / "snapshots" / commit, tiny.gpt2(seed))
        (repository / "refs" / revision).write_text(commit)
    hub = {
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": offline,
    }
    arguments = ["-m", "model.id=lab/tiny", "model.revision=step0,step1000,step5"]
    arguments += ["tracking.enabled=false", "hydra.sweep.dir=sweep"]
    asked = []
    with http_server(lambda handler: asked.append(handler.path)) as dead:  # it only hangs up
        code, output = finish(
            start(tmp_path, *arguments, env=os.environ | hub | {"HF_ENDPOINT": dead})
        )
    assert len([path for path in asked if "lab/tiny" in path]) == (0 if offline == "1" else 3)
    assert code == 1 and "Could not fetch lab/tiny at revision step5" in output, output
    first, second = load(tmp_path / "sweep/0"), load(tmp_path / "sweep/1")
    assert [run.info["model"]["commit"] for run in (first, second)] == list(commits.values())
    assert not first.samples.equals(second.samples)


@cuda
@pytest.mark.parametrize("settings", [{}, {"pool": 3}, {"site": "mlp"}, {"control": "untrained"}])
def test_cuda_and_the_cpu_give_the_same_counts(measure, settings):
    gpu, cpu = (measure(device=device, count=8, **settings) for device in ("cuda", "cpu"))
    assert gpu.info["device"].startswith("cuda")
    assert gpu.samples["effdim"].equals(cpu.samples["effdim"])


@cuda
def test_cuda_and_the_cpu_give_the_same_ablation(measure):
    gpu, cpu = (measure(device=device, ablation="project") for device in ("cuda", "cpu"))
    assert gpu.functional.equals(cpu.functional)
