"""A run stands for its whole source, and for nothing else."""

import gzip
import json

import numpy as np
import pytest
import tiny
from scipy import stats

import effdim
from effdim import EffdimError
from effdim.corpus import budget
from effdim.corpus.reading.sources import read_records
from effdim.corpus.settings import DatasetSettings


def test_the_record_says_what_auto_became(measure):
    def drawn(**settings):
        result = measure(draw="auto", control="none", **settings)
        assert result.settings.sample.draw == "auto"
        assert ("drawn at random" in result.methods()) == (result.record.text.draw == "random")
        return result.record.text.draw

    assert drawn() == "random"
    assert drawn(start_at="the") == drawn(text=tiny.PROSE[:300]) == "consecutive"
    assert (
        drawn(text=f"Header. One thing was certain {tiny.PROSE}", start_at="One thing was certain")
        == "random"
    )


@pytest.mark.parametrize("sizes", [(3000, 1000), (10,) * 400])
def test_what_auto_reads_is_shared_among_the_files(tmp_path, monkeypatch, sizes):
    monkeypatch.setattr(budget, "LOCAL_BYTES", 4000)
    for number, size in enumerate(sizes):
        (tmp_path / f"{number:03}.jsonl").write_text(f'{{"text": "{number:010}"}}\n' * size)
    spent = budget.Budget()
    numbers = [
        int(text) for (text,) in read_records(DatasetSettings(str(tmp_path)), None, print, spent)
    ]
    assert len(numbers) == pytest.approx(400, abs=1)
    assert not spent.was_all
    assert np.mean(numbers) == pytest.approx(np.average(range(len(sizes)), weights=sizes), rel=0.01)


def test_a_run_says_when_auto_did_not_read_all(measure, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "LOCAL_BYTES", 100_000)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(tiny.PROSE.encode() * 10))
    with pytest.warns(UserWarning, match=r"sample\.draw=random"):
        assert not measure(source=tmp_path / "a.txt.gz", draw="auto").record.text.is_from_all
    assert measure(source=tmp_path / "a.txt.gz", draw="random").record.text.is_from_all
    assert measure(draw="auto").record.text.is_from_all


@pytest.mark.parametrize("settings", [{"count": 10**9}, {"pool": 10**8}, {"pool": "all"}])
@pytest.mark.parametrize("pack", [True, False])
def test_more_than_fits_is_refused_before_any_is_tokenised(measure, monkeypatch, settings, pack):
    monkeypatch.setattr("effdim.measuring.plan.host_memory", lambda: 10**6)
    monkeypatch.setattr("effdim.corpus.sampling.Cutter", None)
    with pytest.raises(EffdimError, match=r"Lower sample\.count"):
        measure(tiny.PROSE.split(".") * 10, pack=pack, **settings)


def test_a_huge_count_takes_all_of_a_short_text(measure):
    with pytest.warns(UserWarning, match="not the 1000000000 asked for"):
        assert measure(tiny.PROSE[:600], count=10**9).record.text.samples > 1


def test_copies_are_one_unit_of_every_interval_and_test(measure, tmp_path):
    windows = [tiny.prose_ids()[32 * at :][:32] for at in range(6)]
    distinct = measure(windows, count=6, length=32)
    repeated = measure([windows[0], *windows, *windows[:3]], count=10, length=32)
    assert repeated.samples["sample"].nunique() == 10
    assert repeated.profile.equals(distinct.profile)

    other = tiny.save(tmp_path, tiny.gpt2(seed=1))
    options = {"model": other, "length": 32, "threshold": 0.5}
    expected = effdim.compare(distinct, measure(windows, count=6, **options | {"threshold": 0.95}))
    with pytest.warns(UserWarning, match="threshold"):
        found = effdim.compare(
            repeated, measure([windows[0], *windows, *windows[:3]], count=10, **options)
        )
    assert found.paired and found.difference.equals(expected.difference)


def test_copies_among_given_states_are_one_unit_too():
    states = np.random.default_rng(0).normal(size=(3, 20, 8))
    result = effdim.from_states({"h": states[[0, 1, 0, 2, 1, 0]]}, threshold=0.5)
    row = result.profile.query("metric == 'total_variance'").iloc[0]
    ends = stats.ttest_1samp(states.var(1, ddof=1).sum(-1), 0).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(tuple(ends))


def test_an_ablation_neither_fits_nor_evaluates_on_a_copy(measure):
    windows = [tiny.prose_ids()[32 * at :][:32] for at in range(8)]
    options = {"length": 32, "ablation": "skip", "control": "none"}
    twice = [window for window in windows for _ in range(2)]
    assert measure(twice, **options).blocks.equals(measure(windows, **options).blocks)


@pytest.mark.slow
def test_a_folder_or_a_glob_leaves_out_what_effdim_wrote(command, model_folder, tmp_path, store):
    (tmp_path / "a.txt").write_text(tiny.PROSE)
    words = ["-m", f"model.id={model_folder}", "sample.count=1", "control=none", "views=[raw]"]
    hashes = set()
    for number, source in enumerate(["a.txt", ".", '"**/*"']):
        code, output = command(*words, f"dataset.source={source}", f"hydra.sweep.dir={number}")
        assert code == 0, output
        hashes.add(json.loads((tmp_path / f"{number}/0/run.json").read_text())["text"]["sha256"])
    assert len(hashes) == 1
    assert "own outputs" in command(*words, 'dataset.source="**/*.html"')[1]
