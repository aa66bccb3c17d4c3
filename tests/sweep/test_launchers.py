import gc

import pandas as pd
import psutil
import pytest
import tiny
from servers import finish, start

import effdim

pytestmark = pytest.mark.slow


def test_eight_processes_share_a_fresh_store_and_compute_each_sample_once(
    tmp_path, model_folder, logged
):
    common = (f"model.id={model_folder}", "sample.count=40")
    processes = [start(tmp_path, *common, f"threshold=0.{n}") for n in range(1, 9)]
    for code, output in map(finish, processes):
        assert code == 0 and "effdim.upload" not in output, output
    client, runs = logged(tmp_path)
    assert [run.info.status for run in runs] == ["FINISHED"] * 8
    assert {each.name for each in client.search_experiments()} == {"Default", "effdim"}
    results = [effdim.load(folder) for folder in tmp_path.glob("outputs/runs/*")]
    assert sum(result.info["samples"]["measured"] for result in results) == 80


def test_48_jobs_give_the_same_numbers_under_every_launcher(tmp_path, logged):
    models = ",".join(str(tiny.save(tmp_path / f"m{seed}", tiny.gpt2(seed))) for seed in range(2))
    sweep = ("-m", f"model.id={models}", "dataset=prose,html,code", "threshold=0.8,0.9")
    sweep += ("control=shuffled,block4,random_tokens,untrained", "views=[no_sinks]")
    tables = []
    for launcher in ("basic", "parallel", "submitit_local"):
        (folder := tmp_path / launcher).mkdir()
        code, output = finish(
            start(folder, *sweep, f"hydra/launcher={launcher}", "hydra.sweep.dir=s")
        )
        assert code == 0 and "48 of 48 jobs finished" in output, output
        assert [run.info.status for run in logged(folder)[1]] == ["FINISHED"] * 48
        tables.append(pd.read_csv(folder / "s/results.csv"))
    for table in tables[1:]:
        assert table.query("metric == 'effdim'").equals(tables[0].query("metric == 'effdim'"))
        pd.testing.assert_frame_equal(table, tables[0], rtol=1e-4, atol=1e-6)


def test_memory_is_flat_from_job_to_job_also_when_jobs_fail(command, tmp_path, monkeypatch):
    from effdim.sweep.ledger import Sweep

    # 50 MB each, and every other one overflows after it has loaded.
    folders = []
    for number in range(12):
        model = tiny.gpt2(number, vocab_size=400_000)
        model.transformer.h[0].mlp.c_proj.bias.data += number % 2 * 1e38
        folders.append(str(tiny.save(tmp_path / f"m{number}", model)))
    del model
    sizes, record = [], Sweep.record

    def watched(*args):
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
        record(*args)

    monkeypatch.setattr(Sweep, "record", watched)
    code, output = command("-m", f"model.id={','.join(folders)}", "seed=0,1", "sample.count=2")
    assert code == 1 and "12 of 24 jobs finished" in output
    third = len(sizes) // 3
    assert max(sizes[-third:]) - max(sizes[:third]) < 50e6
