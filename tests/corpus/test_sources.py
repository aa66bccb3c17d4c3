import bz2
import csv
import gzip
import io
import json
import lzma
import math
import struct
import tracemalloc

import pandas as pd
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from effdim import EffdimError
from effdim.corpus.reading.delimited import delimited_rows
from effdim.corpus.reading.sources import read_records
from effdim.corpus.selection import filled, running_text
from effdim.corpus.settings import DatasetSettings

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
    numbered = filled(records, dataset.newlines)
    if dataset.pack:
        return ["".join(running_text((each.record for each in numbered), dataset))]
    return ["".join(each.record) for each in numbered]


def table(rows=ROWS, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0], **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def parquet(rows):
    return pd.DataFrame(rows).to_parquet()


def written(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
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
    "nan.jsonl": '{"text": NaN}\n' + LINES,
    "nan.json": json.dumps(
        [{"text": math.nan}, *(row | {"x": -math.inf, "y": "NaN"} for row in ROWS)]
    ),
    "a.jsonlines": LINES,
    "title and other names.csv": "Export\n" + table([{"n": 1, "body": x} for x in RECORDS]),
    "decimal commas.csv": table([{"Satz": x, "Wert": "0,5"} for x in RECORDS], delimiter=";"),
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
        ("a.parquet", parquet(ROWS)[:-20], {}, "damaged parquet"),
        ("a.jsonl", '{"q": "why", "a": "so"}', {}, "'q', 'a'"),
        (
            "a.csv",
            "sentence,kind\nHi there,speech\nOh,text\nWell,speech\n",
            {},
            "'sentence', 'kind'",
        ),
        ("a.jsonl", '{"id": "conv-ab", "turns": [{"say": "Hello"}]}', {}, "'id', 'turns'"),
        ("a.json", '{"tags": ["news", "sport"], "content": "Long"}', {}, "'tags', 'content'"),
        ("a.jsonl", LINES, {"field": "body"}, "no column 'body'. Its columns: 'id', 'text'"),
        ("a.jsonl", LINES, {"field": "id"}, "int in 'id', not text"),
        ("a.jsonl", LINES + '{"txt": "x"}', {}, "Record 6 .* has no 'text'"),
        ("a.jsonl", LINES + "{oops", {}, "line 6"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', {}, "line 2"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), {}, "several lists"),
        ("a.csv", "text,n\nfine,1\nnot, quoted,2\n", {}, "line 3: 3 cells"),
        ("a.csv", 'text,n\n"never closed,1\nnext,2\n', {}, "end of data"),
        ("a.csv", "text,text\naa,bb\n", {}, "two columns"),
        ("a.csv", "Satz;Wert, netto\nEin Satz;0,5\nNoch einer;1,5\n", {}, "split by ',' or by ';'"),
        ("a.csv", "Survey\n\nsentence\nOne here\nTwo here\n", {}, "'Survey', or 'sentence' under"),
        ("a.csv", "A survey\nsentence\nOne here\nTwo here\n", {}, "under a title"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
        ("a.txt.xz", lzma.compress(PACKED.encode())[:-30], {}, "damaged xz"),
        ("a.jsonl.gz", gzip.compress(b'"a"\n{oops'), {}, "invalid JSON at line 2"),
        ("a.json.xz", lzma.compress(b'["a", oops]'), {}, "invalid JSON at line 1"),
        ("a.jsonl", "[" * 50_000, {}, "nested too deeply"),
        ("a.json", '{"a":' * 50_000 + "1" + "}" * 50_000, {}, "nested too deeply"),
        ("a.txt.gz", gzip.compress(b" " * 3_000_000), {}, "blanks"),
        ("a.txt", "一二三\n".encode("utf-16-le"), {}, "utf-16-le"),
        ("a.jsonl", '{"text": "a"}\n{"text": [1, 2]}', {}, "Record 2 is of another kind"),
        ("a.txt", PACKED, {"field": "text"}, "plain text"),
        ("a.txt", PACKED, {"start_at": "absent"}, "does not hold dataset.start_at"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, name, content, settings, message):
    with pytest.raises(EffdimError, match=message):
        read(written(tmp_path, name, content), **settings)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_record_beyond_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("effdim.corpus.reading.decoding.MAX_RECORD", 100_000)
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


def zstd(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("ending", "compress"),
    [("zst", zstd), ("bz2", bz2.compress), ("xz", lzma.compress), ("gz", bytes)],
)
def test_compressed_files(tmp_path, ending, compress):
    assert read(written(tmp_path, f"a.jsonl.{ending}", compress(LINES.encode()))) == [PACKED]


def test_the_advice_on_an_ambiguous_table_works(tmp_path):
    two_ways = written(tmp_path, "a.csv", "Satz;Wert, netto\nEin Satz;0,5\nNoch einer;1,5\n")
    assert read(two_ways, field="Satz", pack=False) == ["Ein Satz", "Noch einer"]
    titled = written(tmp_path, "b.csv", "Survey\n\nsentence\nOne here\nTwo here\n")
    assert read(titled, field="sentence", pack=False) == ["One here", "Two here"]
    assert read(titled, field="Survey", pack=False) == ["sentence", "One here", "Two here"]


@pytest.mark.parametrize("cut", ["2,b\n,Two", "2,b,Two and\nmore", "2,b"])
def test_a_row_that_lacks_cells_is_refused_by_its_line(tmp_path, cut):
    path = written(tmp_path, "a.csv", f"id,label,text\n1,a,One\n{cut}\n3,b,Three\n")
    with pytest.raises(EffdimError, match=f"at line {4 if 'more' in cut else 3}"):
        read(path, pack=False)


def test_arrow_files_and_saved_data_sets(tmp_path):
    import datasets

    pyarrow.feather.write_feather(pd.DataFrame(ROWS), tmp_path / "a.feather")
    rows, other = datasets.Dataset.from_list(ROWS), datasets.Dataset.from_list(ROWS[:1])
    rows.save_to_disk(f"{tmp_path}/one", num_shards=2)
    other.save_to_disk(f"{tmp_path}/again")
    rows.save_to_disk(f"{tmp_path}/again", num_shards=2)
    datasets.DatasetDict(train=rows, test=other).save_to_disk(f"{tmp_path}/two")
    for source in ("a.feather", "one", "one/*.arrow", "again", "two/train"):
        assert read(tmp_path / source) == [PACKED], source
    assert read(f"hf://{tmp_path}/one") == read(f"hf://{tmp_path}/two") == [PACKED]
    assert read(f"hf://{tmp_path}/two::test") == RECORDS[:1]
    with pytest.raises(EffdimError, match=r"splits train, test.\n.*two/train"):
        read(tmp_path / "two")


@pytest.mark.parametrize("name", ["text", "body"])
def test_other_columns_are_not_decoded(tmp_path, name):
    beyond_pythons_dates = pyarrow.array([2**62] * 5, pyarrow.timestamp("ms"))
    pyarrow.parquet.write_table(
        pyarrow.table({"when": beyond_pythons_dates, name: RECORDS}), tmp_path / "a.parquet"
    )
    assert read(tmp_path / "a.parquet") == [PACKED]


def test_a_file_of_a_hub_data_set_at_a_revision(tmp_path, monkeypatch):
    repository = tmp_path / "datasets--lab--set"
    written(repository.parent, f"{repository.name}/x", "")
    written(repository, "refs/v2", "a" * 40)
    (repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    written(repository / "snapshots" / ("a" * 40), "data/val.jsonl.zst", zstd(LINES.encode()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert read("hf://datasets/lab/set@v2/data/val.jsonl.zst") == [PACKED]
    with pytest.raises(EffdimError, match="Could not read lab/set"):
        read("hf://datasets/lab/set@v1/data/val.jsonl.zst")


def test_huge_rows_are_not_held_by_the_hundred(tmp_path):
    with gzip.open(tmp_path / "a.csv.gz", "wt", compresslevel=1) as file:
        file.writelines(["id,text\n", *[f"1,{'word ' * 1_000_000}\n"] * 40])
    tracemalloc.start()
    next(read_records(DatasetSettings(str(tmp_path / "a.csv.gz")), None, print))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120e6  # the rows are 200 MB


def test_a_peek_that_ends_within_a_quoted_cell(tmp_path, monkeypatch):
    for module in ("decoding", "delimited"):
        monkeypatch.setattr(f"effdim.corpus.reading.{module}.PEEK_CHARACTERS", 20)
    assert (
        read(written(tmp_path, "a.tsv", table(ROWS[1:], delimiter="\t")), pack=False) == RECORDS[1:]
    )


def test_zstandard_that_opens_with_a_skippable_frame_as_pzstd_writes(tmp_path):
    frames = [zstd(line.encode()) for line in LINES.splitlines(keepends=True)]
    content = b"".join(struct.pack("<III", 0x184D2A50, 4, len(x)) + x for x in frames)
    assert read(written(tmp_path, "a.jsonl.zst", content)) == [PACKED]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that also stands in for the hub's data set lab/set."""
    names = ["a.txt", "b1.txt", ".c.txt", "d/e.txt", "d/.f.txt", "d/g/h.txt", "d-2/i.txt"]
    names += ["k[1].txt", "mixed/README.md", "mixed/rows.jsonl"]
    for name in names:
        written(tmp_path, name, f"{name}\nmore")
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: names)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, **__: tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    "pattern",
    [
        "*.txt",
        "**/*.txt",
        "d/*",
        "d/**",
        "*/*.txt",
        "b?.txt",
        "[ab]*",
        "d",
        "a.txt",
        "k[1].txt",
        ".*",
    ],
)
def test_a_glob_means_the_same_on_the_hub_as_in_a_folder(hub, pattern):
    assert read(f"hf://datasets/lab/set/{pattern}", pack=False) == read(hub / pattern, pack=False)


@pytest.mark.parametrize(("pattern", "message"), [("mixed", "mixes tables"), ("*.csv", "no file")])
def test_the_hub_refuses_what_a_folder_does(hub, pattern, message):
    with pytest.raises(EffdimError, match=message):
        read(f"hf://datasets/lab/set/{pattern}")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,n\n,\nOne,1\n\n  \n"Two\n\nlines",2\n,3\n , \nThree,4\n,\n'),
        ("a.csv", 'text\n""\nOne\n\n" "\nTwo\n \nThree\n'),
        ("a.tsv", "n\ttext\n1\tOne\n\t\n\n2\tTwo\n"),
    ],
)
def test_records_are_numbered_as_pandas_numbers_the_rows(tmp_path, name, content):
    path = written(tmp_path, name, content)
    texts = pd.read_csv(path, sep="\t" if "tsv" in name else ",").text.fillna("")
    warnings = []
    records = filled(read_records(DatasetSettings(str(path)), None, warnings.append), "lf")
    found = {each.number: "".join(each.record) for each in records}
    assert found == texts[texts.str.strip() != ""].to_dict() and not warnings


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_half_of_a_surrogate_pair_is_refused(tmp_path, measure, name):
    with pytest.raises(EffdimError, match="half of a surrogate pair"):
        measure(written(tmp_path, name, json.dumps({"text": "Half \ud83d of it"})))


@pytest.mark.parametrize("before", [1, 600])
def test_a_tsv_is_read_alike_wherever_its_stray_quote_lies(before, tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("n\ttext\n" + "1\tfine\n" * before + '2\t"Go\n3\ton"\n')
    with path.open() as file:
        texts = [row["text"] for row in delimited_rows(file, path, None, pytest.fail)]
    assert texts == ["fine"] * before + ['"Go', 'on"']
