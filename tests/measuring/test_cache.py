import json
import os
import shutil
import threading
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import tiny

from effdim.messages.wording import flatten
from effdim.models.checkpoint import open_checkpoint
from effdim.models.settings import ModelSettings
from effdim.settings import Settings, task_defaults
from effdim.storage.cache import Cache
from effdim.study import measure_plan, network_of, prepare

ONLY = {"dataset.only": 1}
TASK = task_defaults() | {"task.kind": "classify", "task.widths": [4], "layers": [3]}
TASK |= {"dataset.source": "task.csv", "dataset.field": "text", "dataset.label": "parity"}
PAIRS = {"task.kind": "similarity", "task.pair": ["text", "other"], "dataset.field": None}
RETRIEVAL = {"task.kind": "retrieval", "dataset.source": "beir"}
RETRIEVAL |= {"dataset.field": None, "dataset.label": None}
# Each changes what is measured, so it must miss the cache: the change, and what it needs to act.
CHANGES = {
    "model.id": ("other", {}),
    "model.dtype": ("bfloat16", {}),
    "model.bos": ("always", {}),
    "dataset.source": ("bundled:code", {}),
    "dataset.start_at": ("the", {}),
    "dataset.newlines": ("keep", {"dataset.source": "text.txt"}),
    "dataset.encoding": ("cp1252", {"dataset.source": "text.txt"}),
    "dataset.field": ("other", {"dataset.source": "rows.csv"}),
    "dataset.pack": (False, {"dataset.source": "rows.csv"}),
    "dataset.label": ("parity", {"dataset.source": "rows.csv", "dataset.label": "third"} | ONLY),
    "dataset.only": (0, {"dataset.source": "rows.csv", "dataset.label": "third"} | ONLY),
    "dataset.prefix": ("a: ", {"dataset.source": "rows.csv", "dataset.pack": False}),
    "sample.positions": ([0, 20], {"sample.positions": [20, 40]}),
    "control.kind": ("untrained", {}),
    "control.block_size": (8, {"control.kind": "block", "control.block_size": 4}),
    "views": (["unit_rows"], {}),
    "site": ("mlp", {}),
    "layers": ([1], {"layers": [2]}),
    "seed": (1, {"control.kind": "untrained"}),
    "sample.count": (3, {}),
    "sample.length": (32, {}),
    "sample.offset": (1, {}),
    "sample.pool": (2, {}),
    "sample.stride": (100, {}),
    "sample.rows": ("last", {"sample.pool": 3}),
    "model.tokenizer": ("other", {}),
    "dataset.min_tokens": (35, {"dataset.source": "rows.csv", "dataset.pack": False}),
    "sample.draw": ("consecutive", {}),
    "sample.tokens": ("assistant", {"dataset.source": "chat.jsonl", "model.tokenizer": "other"}),
    "metrics.twonn": (True, {}),
    "metrics.entropy": (True, {}),
    "metrics.halves": (True, {"sample.pool": 2}),
    "keep.states": (9, {"keep.states": 8}),
    "keep.components": (True, {}),
    "ablation.kind": ("project", {}),
    "ablation.layers": ([2], {"ablation.kind": "project", "ablation.layers": [1]}),
    "ablation.fit_windows": (3, {"ablation.kind": "project", "ablation.layers": [1]}),
    "ablation.eval_windows": (3, {"ablation.kind": "project", "ablation.layers": [1]}),
    "task.kind": ("neighbours", TASK),
    "task.widths": ([5], TASK),
    "task.bases": (["leading"], TASK),
    "dataset.group": ("other", TASK),
    "task.test": ("more.csv", TASK),
    "task.pair": (["text", "third"], TASK | PAIRS),
    "task.query_prefix": ("q: ", TASK | RETRIEVAL),
}
# Beside the code that reads them.
TESTED_ELSEWHERE = ("ablation.drop", "metrics.loss", "metrics.shares")
HARMLESS = {
    "task.margin": "applied to stored scores",
    "threshold": "applied to stored spectra",
    "ablation.tolerance": "applied to stored divergences",
    "metrics.extra": "applied to stored spectra",
    "model.step": "a label",
    "name": "a label",
    "figures.layer": "drawing only",
    "model.revision": "the commit that it resolves to is the model's fingerprint",
    "model.trust_remote_code": "a permission; the code itself is in the fingerprint",
    "model.device_map": "placement",
    "device": "placement",
    "model.tf32": "in the key on a GPU alone, which has a test of its own",
    **dict.fromkeys(["cache.dir", "cache.enabled"], "storage"),
    **{f"tracking.{key}": "storage" for key in ("uri", "experiment", "enabled", "reuse")},
}


def test_every_setting_changes_the_key_or_is_listed_as_harmless():
    keys = [key for key in flatten(asdict(Settings())) if not key.startswith(TESTED_ELSEWHERE)]
    assert sorted([*CHANGES, *HARMLESS]) == sorted(keys)


def run(values):
    settings = Settings()
    for key, value in values.items():
        group, _, name = key.rpartition(".")
        setattr(getattr(settings, group) if group else settings, name, value)
    settings.check()
    plan = prepare(settings, open_checkpoint(settings.model))
    return measure_plan(plan, network_of(plan))


def entries(folder):
    return set(folder.rglob("*.npz"))


def assert_same_tables(first, second):
    assert list(first.tables) == list(second.tables)
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name], check_exact=True)
    assert list(first.arrays) == list(second.arrays)
    for name, arrays in first.arrays.items():
        np.testing.assert_equal(dict(arrays), dict(second.arrays[name]))


@pytest.mark.parametrize("key", CHANGES)
def test_a_changed_setting_is_never_served_the_old_numbers(
    key, model_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tiny.save("other", tiny.gpt2(seed=1))
    (tmp_path / "other/chat_template.jinja").write_text(
        "{% for x in messages %}{{ x.content }}{% endfor %}"
    )
    (tmp_path / "other/sentence_bert_config.json").write_text('{"do_lower_case": true}')
    turns = [{"role": role, "content": tiny.PROSE[:40]} for role in ("user", "assistant")]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": turns}))
    (tmp_path / "text.txt").write_bytes(("é\r\n" + tiny.PROSE[:900]).encode())
    rows = [tiny.PROSE[at : at + 60] for at in range(0, 900, 60)]
    labels = {"parity": np.arange(15) % 2, "third": np.arange(15) % 3}
    pd.DataFrame({"text": rows, "other": rows[::-1]} | labels).to_csv("rows.csv")
    texts = [tiny.PROSE[at : at + 30] for at in range(0, 2400, 30)]
    task = pd.DataFrame({"text": texts, "other": texts[::-1], "third": np.roll(texts, 3)})
    task["parity"] = np.arange(80) % 2
    task[:60].to_csv("task.csv")
    task[60:].to_csv("more.csv")
    (tmp_path / "beir/qrels").mkdir(parents=True)
    for name, column in (("corpus", "text"), ("queries", "other")):
        records = pd.DataFrame({"_id": map(str, range(80)), "text": task[column]})
        records.to_json(f"beir/{name}.jsonl", orient="records", lines=True)
    judged = pd.DataFrame({"query-id": range(80), "corpus-id": range(80), "score": 1})
    judged.to_csv("beir/qrels/test.tsv", sep="\t", index=False)
    value, context = CHANGES[key]
    base = {"model.id": str(model_folder), "sample.count": 2} | context
    run(base)
    before = entries(tmp_path)
    warm = run(base | {key: value})
    assert entries(tmp_path) > before
    assert_same_tables(warm, run(base | {key: value, "cache.enabled": False}))


def test_a_warm_run_equals_a_cold_one_and_needs_no_weights(measure, tmp_path, no_weights):
    cold = measure(threshold=0.8, count=6)
    cold_ablation = measure(ablation="project", layers=[1], cache_dir=tmp_path)
    measure(count=6, views=["no_sinks"], cache_dir=tmp_path)
    measure(count=6, cache_dir=tmp_path)
    no_weights()
    assert_same_tables(measure(threshold=0.8, count=6, cache_dir=tmp_path), cold)
    assert_same_tables(measure(ablation="project", layers=[1], cache_dir=tmp_path), cold_ablation)


@pytest.mark.parametrize("control", ["block4", "reversed", "random_tokens", "untrained"])
def test_another_control_never_recomputes_the_real_text(measure, tmp_path, control):
    measure(cache_dir=tmp_path)
    result = measure(cache_dir=tmp_path, control=control)
    assert result.info["samples"] == {"measured": 2, "cached": 2}
    assert (result.spectra["real/raw/0"] != result.spectra["control/raw/0"]).any()


def test_a_folder_whose_weights_changed_is_a_new_model(measure, model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    measure(model=folder, cache_dir=tmp_path)
    assert measure(cache_dir=tmp_path).info["samples"]["measured"] == 0  # the same content
    before = (folder / "model.safetensors").stat()
    tiny.save(folder, tiny.gpt2(seed=1))
    os.utime(folder / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    expected = measure(model=tiny.save(tmp_path / "other", tiny.gpt2(seed=1)))
    assert_same_tables(measure(model=folder, cache_dir=tmp_path), expected)


def test_a_loaded_model_is_never_cached(measure, tmp_path):
    with pytest.warns(UserWarning, match="loaded model is not cached"):
        measure(model=tiny.gpt2(), tokenizer=tiny.tokenizer(), cache_dir=tmp_path)
    assert not entries(tmp_path)


def test_damaged_entries_are_recomputed(measure, tmp_path):
    cold = measure(cache_dir=tmp_path, views=["raw"])
    spectra = [path for path in entries(tmp_path) if b"values.npy" in path.read_bytes()]
    first, second, third, fourth = sorted(spectra)
    first.write_bytes(first.read_bytes()[:300])
    flipped = bytearray(second.read_bytes())
    flipped[1000] ^= 1
    second.write_bytes(flipped)
    third.write_bytes(fourth.read_bytes())
    again = measure(cache_dir=tmp_path, views=["raw"])
    assert again.info["samples"] == {"measured": 3, "cached": 1}
    assert_same_tables(again, cold)


def test_a_cache_that_cannot_be_written_costs_no_result(measure, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="Cannot write to the cache"):
        assert_same_tables(measure(cache_dir=tmp_path / "file"), measure())


def test_a_claim_excludes_others_until_it_ends(tmp_path):
    cache, events = Cache(tmp_path, print), []

    def wait():
        with cache.claim("key", wait=True) as claimed:
            events.append(claimed)

    with cache.claim("key", wait=False), cache.claim("key", wait=False) as second:
        assert not second
        waiter = threading.Thread(target=wait)
        waiter.start()
        waiter.join(0.3)
        events.append("released")
    waiter.join()
    assert events == ["released", True]


@pytest.mark.parametrize(("device", "matters"), [("cpu", False), ("cuda", True)])
def test_tf32_is_in_the_key_where_it_acts(model_folder, monkeypatch, device, matters):
    from effdim.measuring.keys import model_key

    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    checkpoint = open_checkpoint(ModelSettings(str(model_folder)))
    off, on = (
        model_key(checkpoint, Settings(ModelSettings(tf32=tf32), device=device))
        for tf32 in (False, True)
    )
    assert (off != on) == matters


def test_switching_a_quantity_off_recomputes_nothing(measure, tmp_path, no_weights):
    plain = measure()
    measure(twonn=True, cache_dir=tmp_path)
    no_weights()
    assert_same_tables(measure(cache_dir=tmp_path), plain)
