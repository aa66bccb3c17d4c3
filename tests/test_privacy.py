"""No passage of the user's text, and no credential, is written anywhere."""

import subprocess
import sys

import numpy as np
import pytest
import task_data
import tiny
from safetensors.numpy import load_file
from servers import http_server, reply

from effdim.messages.credentials import masked, redact

SECRET = "s3cr3t"


def contents_of(folder):
    """Each file's bytes, and each array's, with what whole numbers spell as token ids."""
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        yield path.read_bytes()
        arrays = {".npz": np.load, ".safetensors": load_file}.get(path.suffix, lambda _: {})(path)
        for array in arrays.values():
            yield array.tobytes()
            if array.dtype.kind == "i":
                yield tiny.tokenizer().decode(array.ravel().clip(0, 399).tolist()).encode()


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")
@pytest.mark.parametrize(
    "settings",
    [{}, {"ablation": "skip"}, {"ablation": "project"}, {"task": "classify", "label": "category"}],
)
def test_a_runs_folder_holds_no_passage(measure, tmp_path, no_figures, settings):
    table = task_data.labelled(60)
    table["text"] = "Patient Jane Roe has " + table["text"]
    result = measure(source=task_data.csv(table, tmp_path / "rows.csv"), draw="auto", **settings)
    result.save(tmp_path / "run")
    assert not any(b"Jane Roe" in each for each in contents_of(tmp_path / "run"))


def test_a_first_row_that_is_taken_for_a_header_is_not_quoted(measure, tmp_path):
    rows = [f"Patient Jane Roe has had {number} visits\n" for number in range(99)]
    (tmp_path / "rows.csv").write_text("".join(rows))
    with pytest.warns(UserWarning, match="Reading the column"):
        assert "Jane Roe" not in str(measure(source=tmp_path / "rows.csv").info)


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("https://host/a.txt?any=s&b=s", "https://host/a.txt?***"),
        ("https://me:s@host:80/a?s", "https://***@host:80/a?***"),
        ("https://s@host", "https://***@host"),
        ("https://host/a?%74oken%3Ds#s", "https://host/a?***"),
        ("https://host?mail=a@s&key=s", "https://***"),
        ("https://host:80/a?mail=a@s", "https://host:80/a?***"),
        ("postgresql://me:s/s#s@s@host/db", "postgresql://***@host/db"),
        ("postgresql://me:s?s@host/db", "postgresql://***"),
        ("hf://datasets/lab/set@main/part-?.json", "hf://datasets/lab/set@main/part-?.json"),
        ("http://host/#/runs?mode=CHART", "http://host/#/runs?mode=CHART"),
    ],
)
def test_the_user_part_and_the_whole_query_are_masked(uri, expected):
    assert masked(uri) == expected
    assert redact(f"Try '{uri}', or ({uri}).") == f"Try '{expected}', or ({expected})."


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        [rf"dataset.source=http://HOST/a.txt?code\={SECRET}"],
        [f'dataset.source="http://HOST/a.txt?a=b c&jwt={SECRET}",bundled:code'],
        [f'dataset={{source:"http://HOST/a.txt?seed=${{seed}}&k={SECRET}"}}'],
        ["dataset=ours"],
        ["preset=ours"],
        pytest.param(["dataset=ours", "hydra/launcher=submitit_local"], marks=pytest.mark.slow),
        pytest.param(["preset=ours", "hydra/launcher=submitit_local"], marks=pytest.mark.slow),
    ],
)
def test_a_secret_reaches_the_server_and_no_file(
    command, model_folder, tmp_path, store, no_figures, words
):
    def answer(handler):
        reply(handler, tiny.PROSE.encode(), 200 if handler.path.endswith(f"={SECRET}") else 403)

    with http_server(answer) as address:
        source = f"{address}/a.txt?code={SECRET}"
        files = {
            "dataset": f"source: {source}",
            "preset": "# @package _global_\n"
            f"hydra: {{sweeper: {{params: {{dataset.source: '\"{source}\"'}}}}}}",
        }
        for group, text in files.items():
            (tmp_path / "mine" / group).mkdir(parents=True)
            (tmp_path / "mine" / group / "ours.yaml").write_text(text)
        words = [word.replace("http://HOST", address) for word in words]
        words = ["--config-dir", "mine", "-m", f"model.id={model_folder}", "sample.count=1", *words]
        if "submitit" in words[-1]:
            done = subprocess.run(
                [sys.executable, "-m", "effdim.run", *words], capture_output=True, text=True
            )
            code, output = done.returncode, done.stdout + done.stderr
        else:
            code, output = command(*words)
    assert code == 0, output
    assert SECRET not in output
    files = filter(lambda path: path.is_file(), (tmp_path / "outputs").rglob("*"))
    assert not [path for path in files if SECRET.encode() in path.read_bytes() + bytes(path)]
