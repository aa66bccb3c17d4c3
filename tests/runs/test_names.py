import pytest

from effdim.corpus.settings import dataset_name
from effdim.messages.wording import layer_list
from effdim.models.settings import ModelSettings, model_name
from effdim.runs.labels import run_names
from effdim.settings import Settings


@pytest.mark.parametrize(
    ("model_id", "name"),
    [
        ("openai-community/gpt2", "gpt2"),
        ("someone/gpt2", "someone/gpt2"),
        ("/scratch/finetuned/gpt2/", "finetuned/gpt2"),
        ("./gpt2", "./gpt2"),
        ("runs/a/checkpoint-500", "checkpoint-500"),
    ],
)
def test_only_gpt2_is_called_gpt2(model_id, name):
    assert model_name(model_id) == name


def test_a_source_is_named_by_what_identifies_it():
    sources = ["a/b/book.txt", "corpora/en/**/*.txt", "http://127.0.0.1/x.csv?v=2", "bundled:code"]
    assert list(map(dataset_name, sources)) == ["book.txt", "en/**/*.txt", "x.csv", "code"]


def test_jobs_that_differ_have_names_that_differ():
    jobs = [
        Settings(ModelSettings(f"../{run}/ckpt/final"), views=views)
        for run, views in [("a", ["raw"]), ("b", ["raw"]), ("b", ["unit_rows"])]
    ]
    assert run_names(jobs) == [
        "a/ckpt/final views=[raw] 0.95",
        "b/ckpt/final views=[raw] 0.95",
        "b/ckpt/final views=[unit_rows] 0.95",
    ]


def test_layers_are_listed_in_spans():
    assert (layer_list([9, 3, 4, 5]), layer_list([0])) == ("layers 3–5, 9", "layer 0")
