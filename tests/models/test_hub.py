"""A hub that cannot be reached has not said that a file is absent."""

import hashlib

import pytest
import task_data
from servers import http_server, reply

import effdim
from effdim import EffdimError


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves an embedder with first-token pooling, and yields the files that it fails to."""
    folder = tmp_path / "embedder"
    task_data.embedder(task_data.save_bert(tmp_path / "bert"), "cls").save(str(folder))
    commit = hashlib.sha1(bytes(tmp_path)).hexdigest()
    failing = set()

    def answer(handler):
        name = handler.path.partition("/resolve/")[2].partition("/")[2]
        body = (folder / name).read_bytes() if (folder / name).is_file() else None
        headers = {"X_Repo_Commit": commit, "ETag": hashlib.sha1(body or b"").hexdigest()}
        if name in failing:
            reply(handler, b"", 503)
        elif body is None:
            reply(handler, b"", 404, X_Error_Code="EntryNotFound", **headers)
        else:
            sent = body if handler.command == "GET" else b""
            reply(handler, sent, Content_Length=len(body), **headers)

    with http_server(answer) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        # transformers keeps its client, which would send later tests to this closed server.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        yield failing


def pooling_of_a_task():
    texts = task_data.labelled(30)["text"]
    return effdim.measure("lab/embedder", texts, task="neighbours", widths=[8]).settings.sample.rows


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")
def test_a_file_that_the_hub_fails_to_deliver_is_not_absent(hub):
    names = (
        "modules.json",
        "adapter_config.json",
        "tokenizer_config.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
    )
    for name in names:
        hub.add(name)
        with pytest.raises(EffdimError, match=f"whether lab/embedder has {name}.* 503"):
            pooling_of_a_task()
        hub.clear()
    assert pooling_of_a_task() == "first"


@pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")
def test_offline_a_download_is_measured_but_not_taken_for_a_whole_embedder(
    hub, measure, monkeypatch
):
    online = measure(model="lab/embedder")
    monkeypatch.setattr("effdim.models.location._answers", lambda url: False)
    assert measure(model="lab/embedder").samples.equals(online.samples)
    with pytest.raises(EffdimError, match=r"whether lab/embedder has \w+\.json"):
        pooling_of_a_task()
