import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from api.train import MEASURED, train
from pages import page_data
from servers import free_port

import effdim
from effdim import EffdimError

pytestmark = pytest.mark.usefixtures("no_figures")
FROM_THE_COMMAND = (
    "sample.count=2 sample.length=48 control=none threshold=0.9 tracking.enabled=false"
)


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
        ("tiny", {"activation_checkpointing": True, "bf16": True}),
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
        and page_data("s")["dims"][0]["title"] == "model.step"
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
    assert message in Path("r/report.html").read_text()
    assert page_data("r")["dims"][0]["ordered"] == list("01234")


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


def test_the_manuals_examples_run(command):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    tiny.save("base")
    ids = torch.tensor(tiny.prose_ids()[:512]).view(32, 16)
    names = {"rows": [{"input_ids": each, "labels": each} for each in ids], "__name__": "example"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert command(*shlex.split(code)[1:], "tracking.enabled=false")[0] == 0
    assert "Compared 6 runs" in command("report", "ft", "steps", "ours")[1]
