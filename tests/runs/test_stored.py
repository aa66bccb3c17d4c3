"""Stored runs after people and their programs have been at them."""

import errno
import json
import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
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


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_save_that_fails_at_any_rename_leaves_the_old_run(folder, measure, monkeypatch):
    new = measure(control="none", keep_states=4)
    before = files_in(folder)
    renames = []

    def failing_once(rename):
        def call(source, target):
            renames.append(target)
            if len(renames) == failing:
                raise OSError(errno.EDQUOT, "Disk quota exceeded")
            rename(source, target)

        return call

    monkeypatch.setattr(os, "replace", failing_once(os.replace))
    monkeypatch.setattr(shutil, "move", failing_once(shutil.move))
    for failing in range(1, 100):  # noqa: B007
        renames.clear()
        with suppress(OSError):
            new.save(folder)
            break
        assert files_in(folder) == before
    assert failing > 15 and effdim.load(folder).samples.equals(new.samples)


def test_two_saves_at_once_leave_one_whole_run(measure, tmp_path, no_figures):
    results = [measure(control="none"), measure(keep_states=4)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda result: result.save(tmp_path), results * 4))
    left = effdim.load(tmp_path)
    assert any(left.info == each.info and left.samples.equals(each.samples) for each in results)
    assert (tmp_path / "kept.safetensors").exists() == bool(left.settings.keep.states)


def test_kept_rows_that_outgrow_the_disk_leave_the_old_run(measure, tmp_path, no_figures):
    measure().save(tmp_path)
    before = files_in(tmp_path)
    larger = effdim.from_states(
        {"h": np.random.default_rng(0).normal(size=(4000, 64))}, keep_states=4000
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as raised:
            larger.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.filename == str(tmp_path / "kept.safetensors")
    assert files_in(tmp_path) == before
