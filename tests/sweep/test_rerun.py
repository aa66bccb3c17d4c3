"""effdim rerun, from another working folder."""

import os
from pathlib import Path

import pytest
import tiny
from api.train import train

import effdim

pytestmark = pytest.mark.usefixtures("no_figures")
AGAIN = ("hydra.run.dir=again", "tracking.enabled=false")


@pytest.fixture
def first(command, tmp_path):
    tiny.save("model")
    Path("a ${b}.txt").write_text(tiny.PROSE)
    words = ['dataset.source="a \\${b}.txt"', "model.id=model", "sample.count=2", "name=3.10"]
    words += ["control=block4", "+factors.lr=0.1", "layers=[0,50%]", "hydra.run.dir=first"]
    assert command(*words, "tracking.enabled=false")[0] == 0
    (tmp_path / "elsewhere").mkdir()
    os.chdir("elsewhere")
    return tmp_path / "first"


def test_it_gives_the_same_numbers_and_takes_changes(command, first):
    assert command("rerun", first, *AGAIN)[0] == 0
    before, after = effdim.load(first), effdim.load("again")
    assert after.samples.equals(before.samples)
    assert (after.settings.name, after.settings.factors) == ("3.10", {"lr": 0.1})
    assert command("rerun", first, "control=none", "threshold=0.5", *AGAIN)[0] == 0
    changed = effdim.load("again")
    assert set(changed.samples["condition"]) == {"real"} and changed.settings.threshold == 0.5


@pytest.mark.parametrize("changed", ["text", "model"])
def test_what_has_changed_since_is_refused(command, first, changed):
    if changed == "text":
        (first.parent / "a ${b}.txt").write_text(tiny.PROSE[::-1])
    else:
        tiny.save(first.parent / "model", tiny.gpt2(seed=5))
    code, output = command("rerun", first, "threshold=0.5", *AGAIN)
    assert code == 1 and "changed since" in output and not Path("again").exists()


def test_a_text_from_python_is_asked_for(command, measure):
    result = measure(tiny.PROSE)
    result.save("run")
    code, output = command("rerun", "run", *AGAIN)
    assert code == 1 and "dataset.source=" in output
    Path("copy.txt").write_text(tiny.PROSE)
    code, output = command("rerun", "run", "dataset.source=copy.txt", *AGAIN)
    assert code == 0 and "other windows" not in output
    assert effdim.load("again").samples.equals(result.samples)


def test_a_callbacks_run_is_repeated_from_its_checkpoint(command, model_folder):
    callback = effdim.Callback(source="bundled:prose", every=1, count=1, control="none")
    train(model_folder, "ft", [callback], max_steps=2, save_strategy="steps", save_steps=2)
    assert "model.id=" in command("rerun", "ft/effdim/step-1", *AGAIN)[1]
    code, output = command("rerun", "ft/effdim/step-2", f"model.tokenizer={model_folder}", *AGAIN)
    assert code == 0, output
    before, after = effdim.load("ft/effdim/step-2"), effdim.load("again")
    assert after.samples["total_variance"].tolist() == pytest.approx(
        before.samples["total_variance"].tolist(), rel=1e-5
    )


def test_an_mlflow_run_shows_the_command_that_repeats_it(command, model_folder, store, logged):
    import shlex

    command(f"model.id={model_folder}", "sample.count=2", "hydra.run.dir=first")
    _, (run,) = logged(store.parents[1])
    note = run.data.tags["mlflow.note.content"]
    assert command(*shlex.split(note.splitlines()[-1])[1:], *AGAIN)[0] == 0
    assert effdim.load("again").samples.equals(effdim.load("first").samples)


def test_two_texts_of_one_name_are_told_apart(measure):
    with pytest.warns(UserWarning) as said:
        effdim.compare(measure(tiny.PROSE), measure(tiny.PROSE[::-1]))
    assert any("not the same text" in str(each.message) for each in said)


@pytest.mark.slow
def test_where_its_names_still_hold_it_is_the_same_run(command):
    Path("a.txt").write_text(tiny.PROSE)
    words = ["model.id=EleutherAI/pythia-14m", "dataset.source=a.txt", "sample.length=16"]
    command(*words, "sample.count=1", "tracking.enabled=false", "hydra.run.dir=first")
    code, output = command("rerun", "first", *AGAIN)
    assert code == 0 and "text and model are unchanged" in output
    assert effdim.load("again").identity == effdim.load("first").identity


def test_a_reports_id_is_called_that(command, model_folder, store, logged):
    command("-m", f"model.id={model_folder}", "sample.count=1", "control=none")
    _, (report,) = logged(store.parents[1], "report")
    code, output = command("rerun", report.info.run_id)
    assert code == 1 and "is a report" in output
