"""Labels, and the settings that choose records and rows."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import tiny

from effdim import EffdimError
from effdim.corpus.reading.sources import read_columns
from effdim.corpus.settings import DatasetSettings

TEXTS = [tiny.PROSE[at : at + 50].replace("\n", " ").strip() for at in range(0, 400, 50)]
LABELS = ["007", "7", None, "7.0", "007", "NA", "7", "007"]
LABELLED = [at for at, label in enumerate(LABELS) if label]
TABLE = pd.DataFrame({"kind": LABELS, "text": TEXTS})
RECORDS = {"pack": False, "pool": "all", "rows": "mean", "control": "none", "keep_states": 99}
CONTAINERS = ["csv", "tsv", "csv.gz", "json", "jsonl", "parquet", "feather", "saved", "streamed"]


def written(folder, container, table=TABLE):
    path = folder / f"rows.{container}"
    if container == "saved":
        from datasets import Dataset

        Dataset.from_pandas(table).save_to_disk(str(path))
    elif container == "streamed":
        path.mkdir()
        table.to_csv(path / "train.csv", index=False)
        return f"hf://{path}"
    elif container == "csv.gz":
        path.write_bytes(gzip.compress(table.to_csv(index=False).encode()))
    elif container in ("csv", "tsv"):
        table.to_csv(path, sep="," if container == "csv" else "\t", index=False)
    elif container in ("json", "jsonl"):
        table.to_json(path, orient="records", lines=container == "jsonl")
    else:
        getattr(table, f"to_{container}")(path)
    return str(path)


def states_of(text):
    return tiny.states(tiny.gpt2(), tiny.tokenizer()(text)["input_ids"][: tiny.CONTEXT])


@pytest.mark.parametrize("container", CONTAINERS)
def test_labels_keep_their_spelling_and_a_record_without_one_is_counted(
    measure, tmp_path, container
):
    source = written(tmp_path, container)
    with pytest.warns(UserWarning, match="Skipped 1 record with no label in 'kind'"):
        result = measure(source=source, label="kind", **RECORDS)
    assert result.rows().record.tolist() == LABELLED
    assert result.rows().label.tolist() == [LABELS[at] for at in LABELLED]
    assert result.info["text"]["skipped_records"] == 1
    assert measure(source=source, label="kind", only=7, **RECORDS).rows().record.tolist() == [1, 6]


@pytest.mark.parametrize("container", CONTAINERS)
def test_several_columns_are_read_side_by_side(tmp_path, container):
    table = TABLE.assign(other=TEXTS[::-1]).iloc[[0, 1, 3]].reset_index(drop=True)
    dataset = DatasetSettings(written(tmp_path, container, table))
    names = ["other", "text", "kind"]
    assert list(read_columns(dataset, names, None, print)) == table[names].to_numpy().tolist()
    with pytest.raises(EffdimError, match=r"no column 'score'.*'kind'"):
        list(read_columns(dataset, ["text", "score"], None, print))


@pytest.mark.parametrize("kind", [list, pd.Series, lambda values: np.array(values, object)])
def test_a_list_of_texts_takes_a_list_of_labels(measure, kind):
    result = measure(TEXTS, label=kind(LABELS), only=["007", "NA"], **RECORDS)
    assert result.rows().label.tolist() == ["007", "007", "NA", "007"]
    expected = [states_of(TEXTS[at])[2].mean(0) for at in (0, 4, 5, 7)]
    np.testing.assert_allclose(result.states(2), expected, atol=1e-5)


def test_packed_text_holds_only_the_wanted_records(measure, tmp_path):
    chosen = measure(source=written(tmp_path, "csv"), label="kind", only="007", length=16)
    alone = measure([TEXTS[0], TEXTS[4], TEXTS[7]], length=16)
    pd.testing.assert_frame_equal(chosen.samples, alone.samples)


def test_new_labels_on_the_same_texts_need_no_weights(measure, tmp_path, no_weights):
    first = measure(TEXTS, label=list("abababab"), cache_dir=tmp_path, **RECORDS)
    no_weights()
    second = measure(TEXTS, label=list("aaaabbbb"), cache_dir=tmp_path, **RECORDS)
    assert second.rows().label.tolist() == list("aaaabbbb")
    assert second.info["identity"] != first.info["identity"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "kind", "only": ["7", "07"]}, r"(?s)label '07'.*'007', '7', '7.0', 'NA'"),
        ({"label": "kinds"}, r"no column 'kinds'.*'kind', 'text'"),
        ({"only": "7"}, "dataset.only needs the column"),
        ({"label": "kind", "only": []}, "a label or a list"),
        ({"label": LABELS}, "take a column's name"),
        ({"label": "kind", "source": "bundled:prose"}, "plain text, with no columns"),
        ({"prefix": "a: "}, "dataset.pack=false"),
        ({"prefix": "word " * 99, "pack": False}, "leaves no room"),
        ({"positions": [5, 5]}, r"sample.positions must be"),
        ({"positions": [64, 70]}, "last position is 63"),
        ({"positions": [60, 64], "pack": False}, "No record .* has a token at"),
        ({"pool": "every"}, "or all or auto"),
        ({"pool": "auto"}, r"width of 32, sample.pool=auto needs 16 windows"),
        ({"pool": "auto", "pack": False, "rows": "mean"}, "fills 8 windows.* needs 96 records"),
        (RECORDS | {"label": "kind", "halves": True}, "the pool has 7"),
    ],
)
def test_a_mistake_is_named_before_weights_load(measure, tmp_path, no_weights, settings, message):
    no_weights()
    with pytest.raises(EffdimError, match=message):
        measure(**{"source": written(tmp_path, "csv")} | settings)


def test_a_label_is_one_value_for_each_text(measure, tmp_path):
    with pytest.raises(EffdimError, match="7 labels for 8 texts"):
        measure(TEXTS, label=LABELS[1:])
    (tmp_path / "rows.jsonl").write_text(json.dumps({"text": TEXTS[0], "tags": ["a", "b"]}))
    with pytest.raises(EffdimError, match=r"Record 1 .* not a list"):
        measure(tmp_path / "rows.jsonl", label="tags")


def test_a_prefix_is_tokenised_with_its_record_and_cut_texts_are_counted(measure):
    texts = [*TEXTS[:3], tiny.PROSE[:900]]
    result = measure(texts, prefix="passage: ", **RECORDS)
    expected = [states_of("passage: " + text)[3].mean(0) for text in texts]
    np.testing.assert_allclose(result.states(3), expected, atol=1e-5)
    assert result.info["text"]["cut_records"] == 1
    assert "1 of 4 records was cut at 64 tokens (sample.length)." in result.info["notes"]


@pytest.mark.parametrize(("view", "position"), [("raw", 0), ("no_sinks", 1)])
def test_the_first_row_is_the_first_that_its_view_keeps(measure, view, position):
    with pytest.warns(UserWarning, match="first row has seen nothing"):
        result = measure(TEXTS, **RECORDS | {"rows": "first"})
    expected = [states_of(text)[2, position] for text in TEXTS]
    np.testing.assert_allclose(result.states(2, view), expected, atol=1e-5)
    assert set(result.rows(view).position) == {position}


def test_positions_choose_rows_of_a_window_that_the_model_saw_whole(measure):
    result = measure(positions=[40, 60], count=1, pool=2, views=["raw"])
    rows = np.concatenate(tiny.windows(tiny.gpt2(), 2, 64)[:, 2, 40:60])
    variances = np.linalg.svd(rows - rows.mean(0), compute_uv=False) ** 2
    expected = variances.sum() ** 2 / (variances**2).sum()
    found = result.samples.query("condition == 'real' and layer == 2").participation_ratio
    assert found.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({}, 16),
        ({"length": 10}, 32),
        ({"length": 9}, 36),
        ({"positions": [0, 10]}, 32),
        ({"rows": "last", "length": 8}, 96),
        ({"site": "module:mlp.act"}, 20),
    ],
)
def test_auto_is_the_smallest_even_pool_with_enough_rows(measure, settings, pool):
    result = measure(pool="auto", halves=True, control="none", views=["raw"], **settings)
    assert "pool is too small" not in str(result.info["warnings"])
    assert result.info["settings"]["sample"]["pool"] == pool
    assert result.info["text"]["samples"] == 2


def test_auto_counts_the_tokens_that_short_records_have(measure):
    records = [[5 + at, *range(100, 109 + at % 2)] for at in range(70)]  # of 10 and 11 tokens
    result = measure(records, pack=False, pool="auto", control="none")
    assert result.info["settings"]["sample"]["pool"] == 32


@pytest.mark.parametrize("draw", ["consecutive", "random"])
def test_all_makes_one_sample_of_the_whole_source(measure, draw):
    text = tiny.PROSE[:3000]
    windows = len(tiny.tokenizer()(text)["input_ids"]) // 64
    whole = measure(text, pool="all", draw=draw, control="none")
    counted = measure(text, pool=windows, count=1, control="none")
    pd.testing.assert_frame_equal(whole.samples, counted.samples, rtol=1e-5)
