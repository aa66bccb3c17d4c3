import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny
from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import effdim
from effdim.runs.labels import flat_settings
from effdim.settings import Settings
from effdim.sweep.configs import CONF, register_schema, settings_of

OPTIONS = sorted(
    f"{path.parent.relative_to(CONF)}={path.stem}" for path in CONF.glob("*/**/*.yaml")
)
UNTRACKED = ("tracking.enabled=false", "sample.count=2")


def composed(*overrides):
    register_schema()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", list(overrides), return_hydra_config=True)
    return config, settings_of(OmegaConf.masked_copy(config, [k for k in config if k != "hydra"]))


COLUMNS_NEEDED = {
    "task=classify": ["dataset.label=topic"],
    "task=similarity": ["dataset.label=score", "task.pair=[a,b]"],
}


@pytest.mark.parametrize("option", OPTIONS)
def test_every_config_composes_and_is_named_as_its_file(option):
    config, settings = composed(option, *COLUMNS_NEEDED.get(option, []))
    settings.check()
    group, name = option.split("=")
    if group in ("dataset", "control"):
        assert flat_settings(settings)[group] == name
    if group == "model":
        assert flat_settings(settings)["model"].lower().startswith(name)
    if swept := config.hydra.sweeper.params:
        assert next(iter(swept)) == "model"
        words = OverridesParser.create().parse_overrides([f"{k}={v}" for k, v in swept.items()])
        composed(option, *BasicSweeper.split_arguments(words, None)[0][-1])[1].check()


def test_the_config_and_the_python_api_have_the_same_defaults():
    assert composed()[1] == Settings()
    assert composed("ablation=project")[1].ablation.tolerance == Settings().ablation.tolerance


def test_the_command_line_overrides_a_preset():
    settings = composed("preset=article", "model=distilgpt2", "sample.count=3")[1]
    assert (settings.model.id, settings.sample.count) == ("distilbert/distilgpt2", 3)
    assert (settings.views, settings.dataset.newlines) == (["raw"], "keep")


def test_a_run_writes_its_files_and_says_where(command, model_folder, tmp_path, measure):
    code, output = command(f"model.id={model_folder}", "ablation=project", *UNTRACKED)
    (folder,) = tmp_path.glob("outputs/runs/*")
    assert code == 0 and f"Results: {folder.relative_to(tmp_path)}" in output
    assert (
        "tiny on the bundled sample text (model-written): 2 windows of 64" in output
        and "gpt2" not in output
    )
    assert "block 3" in output and "functional_dim" in output
    figures = {path.stem for path in folder.glob("figures/*.png")}
    assert figures == {"profile", "gap", "scree", "cumulative", "spectrum_map", "ablation"}
    assert effdim.load(folder).samples.equals(measure(draw="auto").samples)
    assert not (tmp_path / "outputs/mlflow.db").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("threshold=95", "Did you mean 0.95?"),
        ("-m threshold=0.9,95", "Did you mean 0.95?"),
        ("threshold=high", "threshold"),
        ("threshold=0.9,0.99", "add -m"),
        ("treshold=0.9", "no setting treshold. Did you mean threshold?"),
        ("count=2", "Did you mean sample.count?"),
        ("+sample.cuont=2", "no setting sample.cuont"),
        ("views=raw", "must be a list"),
        ("layers=3", "'layers=[0,50%,100%]'"),
        ("task=neighbours task.widths=3", "'task.widths=[32,64,128]'"),
        ("views=[rawr]", "no_sinks.standardized"),
        ("model=gpt3", "no model called 'gpt3'"),
        ("model=lab/gpt3", "model.id="),
        ("-m control=shuffled,scrambled", "no control called 'scrambled'"),
        ("-m control=shuffled,block4 control.block_size=4,16", "has no blocks"),
        ("-m preset=article,controls", "preset=controls is a sweep itself"),
        ("gpt2", "key=value"),
        ("control=null", "control needs"),
        ("ablation=project ablation.layers=3", "[3,6,9]"),
        ("dataset.source=a${reviews}.txt", "as a reference"),
        ("dataset.source=café.txt", """'dataset.source="café.txt"'"""),
        ("dataset.source=a,b.txt", """'dataset.source="a,b.txt"'"""),
        ("tracking.uri=file:///tmp/mlruns", "sqlite:///"),
        ("hydra.job.chdir=true", "relative path"),
    ],
)
def test_mistakes_in_settings_stop_everything_before_the_first_job(
    command, tmp_path, arguments, message
):
    code, output = command(*arguments.split())
    assert code == 1 and message in output and len(output.splitlines()) <= 2, output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("dataset.source=absent.txt", "absent.txt does not exist"),
        ("dataset.source=empty.txt", "empty.txt is empty"),
        ("dataset.source=*.md", "matches no file"),
        ("sample.offset=9999999", "past the end"),
        ("sample.length=65", "longer than the context"),
        ("model.id=./no/such/folder", "neither a folder nor a hub id"),
    ],
)
def test_mistakes_in_inputs_are_two_lines(
    command, model_folder, tmp_path, no_weights, argument, message
):
    no_weights()
    (tmp_path / "empty.txt").touch()
    code, output = command(f"model.id={model_folder}", argument, *UNTRACKED)
    assert code == 1 and message in output and len(output.splitlines()) <= 2, output


@pytest.mark.parametrize("name", ["é (1) [a]=b.txt", "~draft 'x' \"y\".txt", "with space.txt"])
def test_an_awkward_path_works_as_given_or_as_the_error_quotes_it(
    command, model_folder, no_figures, name
):
    Path(name).write_text(tiny.PROSE[:900])
    code, output = command(f"model.id={model_folder}", f"dataset.source={name}", *UNTRACKED)
    if code:
        code, output = command(
            f"model.id={model_folder}", *shlex.split(output.splitlines()[-1]), *UNTRACKED
        )
    assert code == 0 and f"tiny on {name}" in output


def test_a_users_config_is_used_and_never_shadowed_in_silence(
    command, model_folder, tmp_path, no_figures
):
    (tmp_path / "mine/model").mkdir(parents=True)
    for name in ("ours", "gpt2"):
        (tmp_path / f"mine/model/{name}.yaml").write_text(f"id: {model_folder}")
    assert command("--config-dir", "mine", "model=ours", *UNTRACKED)[0] == 0
    code, output = command("--config-dir", "mine", "model=gpt2", *UNTRACKED)
    assert code == 1 and "Rename your file" in output


@pytest.mark.slow
def test_a_preset_sweeps_without_m_and_computes_the_real_text_once(
    command, model_folder, tmp_path, no_figures
):
    folder = tiny.save(tmp_path / "long", tiny.gpt2(n_positions=256))
    assert command("preset=controls", f"model.id={folder}", "hydra.sweep.dir=s", *UNTRACKED)[0] == 0
    counts = [json.loads((tmp_path / f"s/{n}/run.json").read_text())["samples"] for n in range(7)]
    assert [each["measured"] for each in counts] == [4] + [2] * 6
    table = pd.read_csv(tmp_path / "s/results.csv")
    assert table["control"].nunique() == 7
    assert table["control.block_size"].dropna().unique().tolist() == [64, 16, 4]


def test_a_sweep_ends_with_what_was_compared_and_what_was_found(command, no_figures):
    tiny.save("wide", tiny.gpt2())
    narrow = tiny.gpt2()
    for name, weights in narrow.named_parameters():
        if name.endswith(("wte.weight", "wpe.weight")):
            weights.data[:, 3:] = 0
    tiny.save("narrow", narrow)
    sweep = ("-m", "model.id=wide,narrow", "threshold=0.8,0.9", "hydra.sweep.dir=s")
    code, output = command(*sweep, "tracking.enabled=false")
    ending = output.rpartition("Report:")[2]
    assert code == 0 and "wide and narrow on the bundled sample text" in ending
    assert "Model and threshold decide the mean count." in ending
    (row,) = [line.split() for line in ending.splitlines() if line.split()[:2] == ["wide", "0.8"]]
    rows = effdim.load("s/0").samples.query("condition == 'real' and view == 'no_sinks'")
    assert float(row[-4]) == pytest.approx(rows.query("layer < 4")["effdim"].mean(), abs=0.051)


@pytest.mark.slow
def test_a_repeated_sweep_copies_its_figures_and_another_draws_its_own(
    command, model_folder, monkeypatch
):
    monkeypatch.setattr("effdim.findings.displays.figures_of", lambda run: {})

    def figures(folder, threshold):
        common = (f"model.id={model_folder}", "views=[raw]", "control=none", *UNTRACKED)
        assert command("-m", *common, f"threshold={threshold}", f"hydra.sweep.dir={folder}")[0] == 0
        return {path.name: path.read_bytes() for path in Path(folder).glob("figures/*")}

    first = figures("a", 0.8)
    assert figures("b", 0.5)["profiles_raw.png"] != first["profiles_raw.png"]
    monkeypatch.setattr("effdim.figures.saving.save_figure", lambda *_: pytest.fail("it drew"))
    assert figures("c", 0.8) == first and "profiles_raw.pdf" in first


def test_a_folder_that_is_used_again_shows_only_the_new_run(command, model_folder, tmp_path):
    common = (f"model.id={model_folder}", "hydra.run.dir=run", *UNTRACKED)
    assert command(*common, "ablation=project", "ablation.layers=[1]")[0] == 0
    assert len([*tmp_path.glob("run/**/ablation.*"), *tmp_path.glob("run/**/gap.*")]) == 3
    assert command(*common, "control=none")[0] == 0
    assert not [*tmp_path.glob("run/**/ablation.*"), *tmp_path.glob("run/**/gap.*")]
    assert command(*common, "sample.length=999")[0] == 1


def test_a_fault_in_the_program_fails_only_its_job(command, model_folder, monkeypatch, no_figures):
    from effdim.geometry.metrics import METRICS

    monkeypatch.setitem(METRICS, "alpha", lambda spectra: 1 / (spectra.threshold - 0.5))
    code, output = command("-m", f"model.id={model_folder}", "threshold=0.5,0.9", *UNTRACKED)
    assert code == 1 and "1 of 2 runs finished" in output and "Unexpected ZeroDivision" in output


@pytest.mark.parametrize("argument", ["--help", "treshold=1", "threshold=95"])
def test_help_and_mistakes_import_neither_torch_nor_mlflow(argument, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "effdim.run", argument]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported and not imported & {"torch", "mlflow", "transformers", "pandas"}
    assert done.returncode == (argument != "--help")


def test_help_gives_every_key_with_its_value_and_meaning_and_every_command(command):
    from effdim.commands import COMMANDS

    uri = "tracking.uri=http://ada:hunter2@127.0.0.1"
    code, output = command("--help", "sample.count=3", "name=${seed}", uri)
    entries = dict(re.findall(r"^  ([\w.]+)=(\S+\s+\S.*)", output, re.MULTILINE))
    assert code == 0 and entries.keys() == {*Settings().flat(), "factors"}
    assert entries["sample.count"].split()[:3] == ["3", "At", "most"]
    assert entries["name"].startswith("${seed} ") and "hunter2" not in output
    assert all(f"\n  effdim {name} " in output for name in COMMANDS)
    assert "`" not in output and "](" not in output


@pytest.mark.parametrize(
    ("swept", "message"),
    [
        ("sample.length=32,65", "longer than the context"),
        ("sample.stride=64,16", "overlap"),
        ("control=block4,block64", "nothing to permute"),
    ],
)
def test_settings_that_do_not_suit_the_model_stop_the_sweep_too(
    command, model_folder, tmp_path, swept, message
):
    code, output = command("-m", f"model.id={model_folder}", swept)
    assert code == 1 and message in output and not list(tmp_path.iterdir())


def test_jobs_that_an_override_makes_equal_are_pointed_out(command, model_folder, no_figures):
    code, output = command("-m", "model=gpt2,distilgpt2", f"model.id={model_folder}", *UNTRACKED)
    assert code == 0 and "1 of the 2 jobs repeat another" in output
