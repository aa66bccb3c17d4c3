import time

import pytest
from servers import free_port, http_server, reply

from effdim import EffdimError
from effdim.corpus.reading.download import download


def test_a_text_is_fetched_once(tmp_path, measure):
    requests = []

    def answer(handler):
        requests.append(handler.path)
        reply(handler, b"text\n" + b"".join(b"Row %d is here.\n" % n for n in range(99)))

    with http_server(answer) as address:
        source = f"{address}/rows.csv?version=2&token=hunter2"
        first = measure(source=source, cache_dir=tmp_path)
    again = measure(source=source, cache_dir=tmp_path)
    assert len(requests) == 1
    assert again.info["text"]["preview"].startswith("Row 0 is here.\n\nRow 1")
    assert first.samples.equals(again.samples)
    assert "hunter2" not in str(first.info)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda h: reply(h, b"gone", 404), "404"),
        (lambda h: reply(h, b""), "sent nothing"),
        (lambda h: reply(h, b"<p>Log in", Content_Type="text/html"), "web page"),
        (lambda h: reply(h, b"half", Content_Length=99), "connection failed"),
        (lambda h: reply(h, b"x", Content_Length=10**12), "over the limit"),
        (lambda h: reply(h, b"x" * 5000, Content_Length=None), "over the limit"),
        (lambda h: time.sleep(1.5), "no answer"),
    ],
)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(
    tmp_path, monkeypatch, answer, message
):
    monkeypatch.setattr("effdim.corpus.reading.download.MAX_BYTES", 1000)
    monkeypatch.setattr("effdim.corpus.reading.download.SILENCE_SECONDS", 1)
    with http_server(answer) as address, pytest.raises(EffdimError, match=message) as error:
        download(f"{address}/book.txt", tmp_path, tmp_path)
    assert "dataset.source=" in str(error.value)
    assert not list(tmp_path.iterdir())


def test_no_server(tmp_path):
    with pytest.raises(EffdimError, match=r"Could not download http://\*\*\*@127"):
        download(f"http://me:hunter2@127.0.0.1:{free_port()}/book.txt", tmp_path, tmp_path)
