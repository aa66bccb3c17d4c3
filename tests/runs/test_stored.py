"""Stored runs after people and their programs have been at them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import effdim
from effdim import EffdimError

TABLES = ("samples", "profile", "sinks", "ablation", "functional")


@pytest.fixture(params=["today", "format 1"])
def folder(request, measure, tmp_path, no_figures):
    if request.param == "today":
        measure(ablation="project", layers=[1, 2], pool=2).save(tmp_path / "run")
    else:
        shutil.copytree(Path(__file__).parents[1] / "stored" / "format_1", tmp_path / "run")
    return tmp_path / "run"


def test_tables_that_a_spreadsheet_sorted_and_saved_are_read_by_key(folder):
    before = effdim.load(folder)
    for name in TABLES:
        cells = pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)
        cells.sample(frac=1, random_state=0).to_csv(
            folder / f"{name}.csv", index=False, encoding="utf-8-sig"
        )
    for name in TABLES:
        assert getattr(effdim.load(folder), name).equals(getattr(before, name)), name


@pytest.mark.parametrize("name", TABLES)
def test_a_table_that_lost_something_is_refused(folder, name):
    path = folder / f"{name}.csv"
    whole = path.read_bytes()
    lines = whole.splitlines(keepends=True)
    damaged = [whole[:-4], b"".join(lines[:-1])]
    if name in ("samples", "profile"):
        damaged.append(b"".join([*lines[:-1], lines[1]]))
        damaged.append(pd.read_csv(path).iloc[:, :-1].to_csv(index=False).encode())
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(EffdimError, match="damaged"):
            effdim.load(folder)


def test_saving_harms_no_file_of_the_users(measure, tmp_path):
    mine = [
        tmp_path / "ablation.csv",
        tmp_path / "figures/gap.png",
        tmp_path / "figures/profile.png",
    ]
    (tmp_path / "figures").mkdir()
    for path in mine:
        path.write_text("mine")
    with pytest.warns(UserWarning, match="profile.png was not written by effdim"):
        measure(control="none", views=["raw"]).save(tmp_path)
    with pytest.raises(EffdimError, match=r"ablation\.csv was not written by effdim"):
        measure(ablation="project", layers=[1]).save(tmp_path)
    assert [path.read_text() for path in mine] == ["mine"] * 3 and effdim.load(
        tmp_path
    ).ablation is None


def test_a_list_of_files_cannot_reach_outside_its_folder(measure, tmp_path, no_figures):
    measure().save(tmp_path / "run")
    (tmp_path / "thesis.tex").touch()
    listed = json.loads((tmp_path / "run/.effdim-run.json").read_text())["files"]
    (tmp_path / "run/.effdim-run.json").write_text(
        json.dumps({"files": [*listed, "../thesis.tex"]})
    )
    measure().save(tmp_path / "run")
    assert (tmp_path / "thesis.tex").exists()


def test_saving_over_format_1_removes_what_that_run_wrote(measure, tmp_path, no_figures):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / "format_1", tmp_path / "run")
    measure().save(folder)
    assert not (folder / "ablation.csv").exists()
