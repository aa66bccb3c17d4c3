import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers
from api.train import ARGUMENTS, MEASURED, steps_in, train
from oracle import assert_spectra_close, svd_spectrum
from pages import page_data
from servers import free_port

import effdim
from effdim import EffdimError

pytestmark = pytest.mark.usefixtures("no_figures")
FROM_THE_COMMAND = (
    "sample.draw=consecutive "
    "sample.count=2 sample.length=48 control=none threshold=0.9 tracking.enabled=false"
)

CHECKPOINTING = "activation_checkpointing"
if not hasattr(transformers.TrainingArguments, CHECKPOINTING):
    CHECKPOINTING = "gradient_checkpointing"


def assert_same_weights_and_counts(command):
    (plain,), (watched,) = (
        Path(each).glob("checkpoint-3/*.safetensors") for each in ("without", "with")
    )
    assert plain.read_bytes() == watched.read_bytes()
    steps = sorted(path.name for path in Path("with/effdim").iterdir())
    assert steps == ["step-0", "step-2", "step-3"]
    code, output = command(
        "-m", "model.id=with/checkpoint-*", "hydra.sweep.dir=s", *FROM_THE_COMMAND.split()
    )
    assert code == 0, output
    for job, step in enumerate([2, 3]):
        live, saved = effdim.load(f"with/effdim/step-{step}"), effdim.load(f"s/{job}")
        assert (
            live.samples["effdim"].equals(saved.samples["effdim"])
            and saved.settings.model.step == step
        )
        assert live.samples["top1_share"].tolist() == pytest.approx(
            saved.samples["top1_share"].tolist(), rel=1e-4
        )
    assert (
        abs(
            live.samples["top1_share"] - effdim.load("with/effdim/step-0").samples["top1_share"]
        ).max()
        > 1e-3
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tiny", {CHECKPOINTING: True, "bf16": True}),
        ("tiny", {"lora": True, "bf16": True}),
        pytest.param("distilbert/distilgpt2", {}, marks=pytest.mark.slow),
        pytest.param("distilbert/distilgpt2", {"lora": True}, marks=pytest.mark.slow),
    ],
)
def test_training_is_unchanged_and_the_counts_are_the_checkpoints(
    command, model_folder, name, options
):
    name = model_folder if name == "tiny" else name
    plain = train(name, "without", **options).state.log_history
    watched = train(
        name, "with", [effdim.Callback(every=2, **MEASURED)], **options
    ).state.log_history
    assert_same_weights_and_counts(command)
    assert [x for x in watched if "loss" in x] == [x for x in plain if "loss" in x]
    losses = [[x["step"], x["loss"]] for x in plain if "loss" in x]
    assert (
        page_data("s")["runs"][1]["loss"] == losses
        and page_data("s")["studies"][0]["dims"][0]["title"] == "model.step"
    )


@pytest.mark.slow
def test_two_processes_under_torchrun(command, model_folder):
    where = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = Path(__file__).with_name("train.py")
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *where, script, model_folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert steps_in("alone/effdim") == [0, 2, 3]
    assert done.stdout.count("effdim at step 2") == 2  # once in each watched training
    assert_same_weights_and_counts(command)


def test_scalars_reach_the_trainers_own_loggers(command, model_folder, store, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}")
    train(model_folder, "out", [effdim.Callback(every=2, **MEASURED)], report_to="mlflow")
    mlflow.end_run()
    mlflow.set_tracking_uri(None)
    client = mlflow.MlflowClient(f"sqlite:///{store}")
    history = client.get_metric_history(
        client.search_runs(["0"])[0].info.run_id, "effdim/no_sinks/layer_1"
    )
    table = effdim.collect("out").query("metric == 'effdim' and view == 'no_sinks' and layer == 1")
    assert [[x.step, x.value] for x in history] == table[["model.step", "mean"]].values.tolist()


class Recorder(transformers.TrainerCallback):
    def __init__(self):
        self.logs = []

    def on_log(self, args, state, control, logs, **_):
        self.logs.append(logs | {"step": state.global_step})


def theirs(history):
    """The trainer's own entries, without their timings."""
    return [
        {key: x for key, x in each.items() if not key.endswith(("_runtime", "_per_second"))}
        for each in history
        if "effdim/raw/mean" not in each
    ]


def test_trls_trainer_logs_the_same_and_the_counts_reach_its_loggers(model_folder, tmp_path):
    import datasets
    import trl

    rows = datasets.Dataset.from_dict({"text": [tiny.PROSE[at:][:90] for at in range(0, 900, 60)]})
    options = ARGUMENTS | {"max_steps": 5, "logging_steps": 3, "eval_strategy": "steps"}

    def logs_with(*callbacks):
        transformers.set_seed(0)
        logger = Recorder()
        trainer = trl.SFTTrainer(
            str(model_folder),
            trl.SFTConfig(str(tmp_path), max_length=32, **options),
            train_dataset=rows,
            eval_dataset=rows.select([0, 1]),
            callbacks=[logger, *callbacks],
        )
        trainer.train()
        return trainer.state.log_history, logger.logs

    plain = logs_with()
    watched = logs_with(effdim.Callback(every=2, loss=True, **MEASURED))
    names = [*(f"layer_{layer}" for layer in range(5)), "mean"]
    keys = {f"effdim/{view}/{name}" for view in ("raw", "no_sinks") for name in names}
    for without, beside in zip(plain, watched, strict=True):
        assert theirs(beside) == theirs(without) and "mean_token_accuracy" in without[0]
        ours = [each for each in beside if "effdim/raw/mean" in each]
        assert [each["step"] for each in ours] == [0, 2, 4, 5]
        assert all(set(each) == keys | {"effdim/loss", "epoch", "step"} for each in ours)
    # TRL trains in bfloat16, through a forward of its own.
    saved = effdim.measure(tmp_path / "checkpoint-5", **MEASURED)
    assert_same_spectra(effdim.load(tmp_path / "effdim/step-5"), saved)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-5")
    assert ours[-1]["effdim/loss"] == pytest.approx(own_loss(model), rel=1e-5)


@torch.no_grad()
def own_loss(model):
    windows = torch.tensor(tiny.prose_ids()[:96]).view(2, 48)
    return model.eval()(windows, labels=windows).loss.item()


def test_the_loss_of_an_adapter_is_logged_in_full_precision(model_folder, tmp_path):
    callback = effdim.Callback(every=9, loss=True, at_layers=[1, 3], **MEASURED)
    trainer = train(model_folder, tmp_path, [callback], lora=True, bf16=True, learning_rate=0.1)
    first, last = (each for each in trainer.state.log_history if "effdim/loss" in each)
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    assert last["effdim/loss"] == pytest.approx(own_loss(model), rel=1e-5)
    assert first["effdim/loss"] == pytest.approx(own_loss(tiny.gpt2()), rel=1e-5)
    assert abs(last["effdim/loss"] - first["effdim/loss"]) > 0.01
    assert {key for key in last if "/raw/layer" in key} == {f"effdim/raw/layer_{n}" for n in (1, 3)}


def assert_same_spectra(found, expected):
    assert found.settings.model.dtype == expected.settings.model.dtype
    key = "real/raw/0"
    assert found.spectra[key][:, :20] == pytest.approx(expected.spectra[key][:, :20], rel=1e-4)


@pytest.mark.parametrize("has_bar", [False, True])
def test_a_measurement_prints_one_short_line_and_the_end_its_finding(
    model_folder, tmp_path, capsys, has_bar
):
    callback = effdim.Callback(every=2, **MEASURED)
    history = train(model_folder, tmp_path, [callback], disable_tqdm=not has_bar).state.log_history
    output = capsys.readouterr().out
    last, first = (tmp_path / f"effdim/step-{step}" for step in (3, 0))
    with warnings.catch_warnings(action="ignore"):
        finding = effdim.compare(last, first).summary()
    assert output.count(finding) == 1 and output.index(finding) > output.index("at step 3")
    lines = [each for each in output.replace(finding, "").splitlines() if "effdim" in each]
    assert lines == [
        f"effdim at step {each['step']}, mean of the layers: raw {each['effdim/raw/mean']:.1f}, "
        f"no_sinks {each['effdim/no_sinks/mean']:.1f}"
        for each in history
        if "effdim/raw/mean" in each
    ]
    assert len(lines) == 3


def test_a_schedule_free_optimizers_evaluation_weights_are_measured(model_folder, tmp_path):
    options = {"optim": "schedule_free_adamw", "lr_scheduler_type": "constant", "max_steps": 6}
    # Step 4 is measured before an evaluation, and the last after one, in the other mode.
    options |= {"eval_strategy": "steps", "eval_steps": 5}

    class Stop(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, **_):
            control.should_training_stop = True

    plain = train(model_folder, tmp_path, [Stop()], **options)
    watched = train(
        model_folder, tmp_path, [effdim.Callback(every=2, **MEASURED), Stop()], **options
    )
    assert all(map(torch.equal, plain.model.parameters(), watched.model.parameters()))
    assert not watched.optimizer.param_groups[0]["train_mode"]
    shorter = train(model_folder, tmp_path / "short", **options | {"max_steps": 4})
    shorter.optimizer.eval()
    for step, trainer in [(4, shorter), (5, plain)]:
        expected = effdim.measure(trainer.model, tokenizer=tiny.tokenizer(), **MEASURED)
        assert_same_spectra(effdim.load(tmp_path / f"effdim/step-{step}"), expected)


@pytest.fixture
def published(monkeypatch):
    """The files that a Trainer would upload, by the hub client's own filter."""
    import huggingface_hub
    from huggingface_hub.utils import filter_repo_objects

    files = []

    def upload(*api, folder_path, ignore_patterns=None, **_):
        names = [x.relative_to(folder_path).as_posix() for x in Path(folder_path).rglob("*.json")]
        files.extend(filter_repo_objects(names, ignore_patterns=ignore_patterns))

    monkeypatch.setattr(huggingface_hub.HfApi, "upload_folder", upload)
    # An older Trainer has imported the function.
    monkeypatch.setattr("transformers.trainer.upload_folder", upload, raising=False)
    monkeypatch.setattr(transformers.Trainer, "init_hf_repo", lambda self, **_: None)
    monkeypatch.setattr(transformers.Trainer, "create_model_card", lambda self, **_: None)
    return files


class Collapser(transformers.TrainerCallback):
    def on_optimizer_step(self, args, state, control, model, **_):
        if state.global_step == 2:
            weight = model.transformer.h[1].mlp.c_proj.weight
            weight.data = 9 * torch.outer(weight[:, 0], torch.ones(32)) + weight.data


def test_a_collapse_is_warned_of_once_and_shows_in_the_report(command, model_folder):
    with pytest.warns(UserWarning, match="collapsed") as said:
        train(model_folder, "out", [effdim.Callback(every=1, **MEASURED), Collapser()], max_steps=4)
    (message,) = [str(each.message) for each in said if "collapsed" in str(each.message)]
    assert message.startswith("At step 3, effdim has collapsed in layers 2–3 (no_sinks)")
    assert command("report", "out", "--output", "r")[0] == 0
    assert message in str(page_data("r"))
    assert page_data("r")["studies"][0]["dims"][0]["ordered"] == list("01234")


def test_a_failed_measurement_only_warns(tmp_path, model_folder):
    with pytest.warns(UserWarning, match="could not measure step .*longer than the context"):
        trainer = train(model_folder, tmp_path, [effdim.Callback(tiny.PROSE, length=999)])
    assert trainer.state.global_step == 3


def test_the_text_is_read_and_the_model_traced_once(tmp_path, model_folder, monkeypatch):
    from effdim.api import from_model as api
    from effdim.models import network

    calls = []
    for module, name in [(api, "prepare"), (network, "find_anatomy")]:
        own = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, own=own: calls.append(own) or own(*given))
    train(model_folder, tmp_path, [effdim.Callback(every=1, **MEASURED)])
    assert len(calls) == 2 and len(list(tmp_path.glob("effdim/*"))) == 4


def test_mistakes_and_sharded_weights_are_refused_at_the_start(tmp_path, model_folder, monkeypatch):
    with pytest.raises(EffdimError, match=r"Did you mean 0\.95"):
        effdim.Callback(tiny.PROSE, threshold=95)
    monkeypatch.setattr(torch.nn.Parameter, "ds_id", 0, raising=False)  # DeepSpeed's mark
    with pytest.raises(EffdimError, match="sharded"):
        train(model_folder, tmp_path, [effdim.Callback(tiny.PROSE)])


@pytest.mark.slow
def test_a_forked_worker_can_measure_after_its_parent(tmp_path):
    folder = tiny.save(tmp_path, tiny.gpt2(n_embd=256))
    script = f"""
import multiprocessing, effdim
def counts(step):
    result = effdim.measure({str(folder)!r}, source="bundled:prose", step=step)
    return result.samples["effdim"].tolist()
here = counts(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(counts, [1]).get(100) == [here]
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True
    )


def manuals_examples():
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    return re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)


@pytest.mark.skipif(
    getattr(transformers.AutoImageProcessor, "is_dummy", False),
    reason="this transformers needs torchvision for its image processors",
)
def test_the_manuals_recipe_for_a_vision_model_gives_its_states_spectra():
    from PIL import Image
    from sklearn.datasets import load_sample_images

    (code,) = (code for _, code in manuals_examples() if "dinov2" in code)
    images = list(map(Image.fromarray, load_sample_images().images))
    names = {"images": images, "effdim": effdim, "transformers": transformers}
    exec(code, names)
    for condition, pixels in [("real", names["pixels"]), ("control", names["shuffled"])]:
        with torch.no_grad():
            states = names["vision"](pixels[1:], output_hidden_states=True).hidden_states
        expected = np.array([svd_spectrum(each[0, 1:]) for each in states[1:]])
        assert_spectra_close(names["result"].spectra[f"{condition}/raw/1"], expected, 1e-4)
    assert names["result"].layers.names[-1] == "block 12"


@pytest.mark.slow
def test_the_manuals_examples_run(command):
    tiny.save("base")
    ids = torch.tensor(tiny.prose_ids()[:512]).view(32, 16)
    names = {"rows": [{"input_ids": each, "labels": each} for each in ids], "__name__": "example"}
    for language, code in manuals_examples():
        if "dinov2" in code:
            continue
        if language == "python":
            exec(code, names)
        else:
            assert command(*shlex.split(code)[1:], "tracking.enabled=false")[0] == 0
    assert "Compared 6 runs" in command("report", "ft", "steps", "ours")[1]


def test_a_report_gives_the_steps_at_which_the_training_loss_was_logged(
    command, model_folder, no_figures
):
    callback = effdim.Callback(every=4, **MEASURED)
    trainer = train(model_folder, "out", [callback], max_steps=4, logging_steps=2)
    first, last = (x["loss"] for x in trainer.state.log_history if "loss" in x)
    said = command("report", "out", "--output", "r")[1]
    assert f"training loss goes from {first:.3g} (step 2) to {last:.3g} (step 4)" in said
