import csv
import gzip
import io
import json

import pandas as pd
import pytest

from effdim import EffdimError
from effdim.corpus.reading.sources import read_records
from effdim.corpus.settings import DatasetSettings
from effdim.corpus.text import texts_to_tokenise

RECORDS = [
    "Café, then tea; no more.",
    'She said "stop"\nand left.',
    "NA",
    "=1+1 第一回",
    "Last one",
]
PACKED = "\n\n".join(RECORDS)
ROWS = [{"id": number, "text": text, "kind": "text"} for number, text in enumerate(RECORDS)]


def read(source, warnings=None, **settings):
    dataset = DatasetSettings(str(source), **settings)
    records = read_records(dataset, None, ([] if warnings is None else warnings).append)
    return ["".join(text) for text in texts_to_tokenise(records, dataset)]


def table(rows=ROWS, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0], **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def parquet(rows):
    return pd.DataFrame(rows).to_parquet()


def written(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
TEXT_FORMS = {
    "plain.txt": PACKED,
    "plain.weird": PACKED,
    "comma.csv": table(),
    "semicolon.csv": table(delimiter=";"),
    "tab.csv": table(delimiter="\t"),
    "tab.tsv": table(delimiter="\t"),
    "quoted.CSV": table(quoting=csv.QUOTE_ALL),
    "title.csv": "Export of March\n\n" + table(),
    "title with comma.csv": "Export, March, draft\n" + table(),
    "padded title.csv": "Export;;\n;;\n" + table(delimiter=";") + ";;\n\n",
    "hint.csv": "sep=;\n" + table(delimiter=";"),
    "capitals.csv": table().replace("id,text", "ID, Text ", 1),
    "one column.csv": table([{"text": text} for text in RECORDS]),
    "one column, semicolon.csv": "Title\n" + table([{"text": t} for t in RECORDS], delimiter=";"),
    "only text.csv": table([{"n": 1.5, "day": "2020-01-02", "body": text} for text in RECORDS]),
    "index.csv": pd.DataFrame({"text": RECORDS}).to_csv(lineterminator="\n"),
    "lines.jsonl": LINES.replace("\n", "\n\n"),
    "gaps.jsonl": '{"text": null}\n{"text": " "}\n' + LINES,
    "lines.json": LINES,
    "list.json": json.dumps(ROWS, indent=1, ensure_ascii=False),
    "strings.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "tags": ["a"], "data": ROWS}),
    "columns.json": json.dumps({"id": [0, 1, 2, 3, 4], "text": RECORDS}),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "nested.jsonl": "\n".join(json.dumps({"doc": {"body": text}}) for text in RECORDS),
}
SAVED_AS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("name", TEXT_FORMS)
def test_every_form_gives_the_clean_text(tmp_path, name):
    for how, save in SAVED_AS.items():
        assert read(written(tmp_path, name, save(TEXT_FORMS[name]))) == [PACKED], how
    assert read(written(tmp_path, f"{name}.gz", gzip.compress(TEXT_FORMS[name].encode()))) == [
        PACKED
    ]


@pytest.mark.parametrize("name", ["a.parquet", "a.pq", "a.parquet.gz"])
def test_parquet(tmp_path, name):
    content = gzip.compress(parquet(ROWS)) if name.endswith("gz") else parquet(ROWS)
    assert read(written(tmp_path, name, content), pack=False) == RECORDS


def test_a_local_hugging_face_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    written(tmp_path, "set/train.jsonl", LINES)
    written(tmp_path, "set/test.jsonl", '{"id": 9, "text": "held out", "kind": "text"}')
    assert read(f"hf://{tmp_path}/set") == [PACKED]
    assert read(f"hf://{tmp_path}/set::test") == ["held out"]
    with pytest.raises(EffdimError, match="no split 'dev', only train, test"):
        read(f"hf://{tmp_path}/set::dev")


def test_a_tsv_that_never_quotes(tmp_path):
    path = written(tmp_path, "a.tsv", 'text\tn\n"Stop" she said\t1\nsix "inches\t2\n')
    assert read(path, pack=False) == ['"Stop" she said', 'six "inches']


def test_a_json_list_longer_than_one_read(tmp_path):
    texts = [f'record {number} "é" ' * (number % 50) + "end" for number in range(3000)]
    path = written(tmp_path, "a.json", json.dumps([{"text": text, "ok": True} for text in texts]))
    assert read(path, pack=False) == texts


def test_folders_and_globs_are_read_in_sorted_order(tmp_path, monkeypatch):
    folder = tmp_path / "my [é] = texts"
    folder.mkdir()
    for name in ("b.txt", "a.txt", "sub/c.md", ".hidden", "empty.txt"):
        written(folder, name, "" if "empty" in name else f"{name}\nmore")
    assert read(folder, pack=False) == ["a.txt\nmore", "b.txt\nmore", "sub/c.md\nmore"]
    assert read(folder / "a.txt", pack=False) == ["a.txt", "more"]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read("~/my*/*.txt") == ["a.txt\nmore\n\nb.txt\nmore"]


def test_line_ends_and_the_start_are_found_across_reads(tmp_path):
    path = written(tmp_path, "a.txt", "x" * 65_533 + " a\r\nb c\r\n")
    assert read(path, start_at=" a\nb") == [" a\nb c\n"]
    assert read(path, start_at=" a", newlines="keep") == [" a\r\nb c\r\n"]


def test_a_named_field_and_encoding(tmp_path):
    path = written(tmp_path, "a.csv", "Frage;Antwort\nWieso?;Größe\n".encode("cp1252"))
    assert read(path, field="Antwort", encoding="cp1252") == ["Größe"]
    splits = json.dumps({"train": ROWS, "test": ROWS[:1]})
    assert read(written(tmp_path, "a.json", splits), field="test.text") == RECORDS[:1]
    warnings = []
    read(written(tmp_path, "b.txt", "Größe"), warnings, encoding="latin-1")
    assert "looks like UTF-8" in warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.txt", "Größe".encode("cp1252"), {}, "dataset.encoding=cp1252"),
        ("a.csv", b"text\n" + b"fine\n" * 30_000 + b"\xf6\n", {}, "dataset.encoding"),
        ("a.txt", b"%PDF-1.7 hello", {}, "a.txt is a PDF"),
        ("a.docx", b"PK\x03\x04rest", {}, "docx"),
        ("a.bin", bytes(range(128)), {}, "binary"),
        ("a.txt.gz", gzip.compress(PACKED.encode())[:-12], {}, "damaged gzip"),
        ("a.parquet", parquet(ROWS)[:-20], {}, "not a readable Parquet"),
        ("a.jsonl", '{"q": "why", "a": "so"}', {}, "'q', 'a'"),
        (
            "a.csv",
            "sentence,kind\nHi there,speech\nOh,text\nWell,speech\n",
            {},
            "'sentence', 'kind'",
        ),
        ("a.jsonl", '{"id": "conv-ab", "turns": [{"say": "Hello"}]}', {}, "'id', 'turns'"),
        ("a.json", '{"tags": ["news", "sport"], "content": "Long"}', {}, "'tags', 'content'"),
        ("a.tsv", "n\ttext\n" + "1\tfine\n" * 600 + '2\t"Go\n3\ton"\n', {}, "stray quote"),
        ("a.jsonl", LINES, {"field": "body"}, "no column 'body'. Its columns: 'id', 'text'"),
        ("a.jsonl", LINES, {"field": "id"}, "int in 'id', not text"),
        ("a.jsonl", LINES + '{"txt": "x"}', {}, "Record 6 .* has no 'text'"),
        ("a.jsonl", LINES + "{oops", {}, "line 6"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', {}, "line 2"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), {}, "several lists"),
        ("a.csv", "text,n\nfine,1\nnot, quoted,2\n", {}, "line 3: 3 cells"),
        ("a.csv", 'text,n\n"never closed,1\nnext,2\n', {}, "end of data"),
        ("a.csv", "text,text\naa,bb\n", {}, "two columns"),
        ("a.txt", PACKED, {"field": "text"}, "plain text"),
        ("a.txt", PACKED, {"start_at": "absent"}, "does not hold dataset.start_at"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, name, content, settings, message):
    with pytest.raises(EffdimError, match=message):
        read(written(tmp_path, name, content), **settings)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv"])
def test_a_record_beyond_the_limit_is_refused(tmp_path, monkeypatch, name):
    for module in ("decoding", "json_records"):
        monkeypatch.setattr(f"effdim.corpus.reading.{module}.MAX_RECORD", 100_000)
    with pytest.raises(EffdimError, match="record of over 100,000"):
        read(written(tmp_path, name, json.dumps({"text": "x" * 500_000})))


def test_stray_quotes_in_a_tsv_join_no_rows(tmp_path):
    path = written(tmp_path, "a.tsv", 'n\ttext\n1\t"Go on\n2\tand on\n3\tto the end"\n')
    assert read(path, pack=False) == ['"Go on', "and on", 'to the end"']


def test_one_json_object_is_one_record(tmp_path):
    assert read(written(tmp_path, "a.json", '{"tags": ["news"], "Text": "Body"}')) == ["Body"]


def test_a_data_sets_readme_is_not_measured_in_place_of_its_data(tmp_path):
    written(tmp_path, "README.md", "About this data")
    written(tmp_path, "data/train.jsonl", LINES)
    with pytest.raises(EffdimError, match=r"mixes tables .*\n.*data/\*\.jsonl"):
        read(tmp_path)
