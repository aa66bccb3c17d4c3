import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tiny
from servers import http_server, reply

import effdim
from effdim.storage import inventory
from effdim.storage.cache import Cache, key_of
from effdim.storage.inventory import DAY, cached_files

CACHE = Path("outputs/cache")
HEX = "ab" * 32


def aged(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2, follow_symlinks=False)
    return path


def entry(model, days, megabytes=1):
    key = key_of(model, days)
    Cache(CACHE, print, model).put(key, {"values": np.zeros(125_000 * megabytes)})
    return aged(CACHE / f"measurements/{key[:2]}/{key}.npz", days)


def written(path, content=b"mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return aged(path, 400)


def files_in(folder):
    return {path for path in Path(folder).rglob("*") if path.is_symlink() or path.is_file()}


@pytest.fixture
def entries(command):
    return {
        "a new": entry("lab/a", 0),
        "b recent": entry("lab/b", 3, megabytes=2),
        "a old": entry("lab/a", 20),
        "b oldest": entry("lab/b", 50, megabytes=3),
    }


def test_it_shows_the_place_and_the_size_by_model_and_age(command, entries, tmp_path):
    np.savez(written(CACHE / f"measurements/ab/{HEX}.npz"), checksum="of an older release")
    code, output = command("cache")
    rows = [" ".join(line.split()) for line in output.splitlines()]
    assert code == 0 and rows[0] == f"{tmp_path / CACHE}: 7 MB in 5 files"
    assert rows[2:4] == ["lab/b - 2 MB - 3 MB 5 MB", "lab/a 1 MB - 1 MB - 2 MB"]
    assert rows[4].startswith("(model not recorded)")


@pytest.mark.parametrize(
    ("options", "gone"),
    [
        ("--older-than 7d", {"a old", "b oldest"}),
        ("--older-than 9w", set()),
        ("--model lab/a", {"a new", "a old"}),
        ("--model b --older-than 30d", {"b oldest"}),
        ("--down-to 3.5MB", {"a old", "b oldest"}),
        ("--down-to 6.5MB --model a", {"a old"}),
        ("--down-to 1GB", set()),
        ("--all", {"a new", "a old", "b recent", "b oldest"}),
    ],
)
def test_it_removes_by_age_model_and_size(command, entries, options, gone):
    assert command("cache", *options.split())[0] == 0 and len(files_in(CACHE)) == 4
    code, output = command("cache", "remove", *options.split())
    assert code == 0 and f"in {len(gone)} file" in output.partition(". ")[0]
    assert {name for name, path in entries.items() if not path.exists()} == gone


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Say what to remove"),
        ("--older-than 30", "such as 30d"),
        ("--down-to 5", "such as 20GB"),
        ("--model c", "Name one of: lab/a, lab/b, other/a."),
        ("--model a", "Name one of: lab/a, other/a."),
        ("--model=", "no models called ''"),
        ("--all --model b", "--all takes everything"),
    ],
)
def test_a_mistake_removes_nothing(command, entries, options, message):
    entry("other/a", 1)
    code, output = command("cache", "remove", *options.split())
    assert code == 1 and message in output and len(files_in(CACHE)) == 5


def test_a_real_cache_is_emptied_and_its_downloads_go_last(command, model_folder):
    with http_server(lambda handler: reply(handler, tiny.PROSE.encode())) as address:
        run = (f"model.id={model_folder}", f"dataset.source={address}/a.txt", "sample.count=2")
        run += ("tracking.enabled=false", "control=none", "views=[raw]")
        assert command("-m", *run)[0] == 0
    output = command("cache")[1]
    assert str(model_folder) in output and "(figures)" in output and "(downloaded" in output
    (text,) = CACHE.glob("texts/*")
    aged(text, 100)
    assert command("cache", "remove", "--down-to", f"{text.stat().st_size}B")[0] == 0
    assert files_in(CACHE) == {text} and not list(CACHE.glob("figures/*"))
    assert command("cache", "remove", "--all")[0] == 0
    assert not files_in(CACHE)


@pytest.mark.parametrize(
    "keywords",
    [
        {"task": "neighbours", "widths": [4], "at_layers": [3]},
        {"ablation": "skip", "loss": True, "shares": True},
        {"ablation": "project", "layers": [1], "keep_states": 8, "keep_components": True},
    ],
)
@pytest.mark.filterwarnings("ignore:The test set is too small")
def test_it_knows_whose_every_entry_of_an_analysis_is(command, model_folder, keywords):
    texts = [tiny.PROSE[start : start + 80] for start in range(0, 6400, 80)]
    effdim.measure(model_folder, texts, cache_dir=CACHE, **keywords)
    assert files_in(CACHE)
    assert command("cache", "remove", "--model", model_folder)[0] == 0
    assert not files_in(CACHE)


def test_nothing_else_is_touched(command, entries, tmp_path):
    outside = Path(shutil.copytree(CACHE, "elsewhere"))
    original = next(outside.rglob("*.npz"))
    for name in (
        "notes.txt",
        "texts/corpus.txt",
        "measurements/ab/results.npz",
        f"measurements/ab/{HEX}.npz.bak",
        f"measurements/ab/{HEX[:-1]}0.npz",
        f"figures/{HEX}/photo.png",
        f"figures/{HEX}/paper.pdf",
        "figures/paper/profile.png",
    ):
        written(CACHE / name)
    np.savez(CACHE / f"measurements/ab/{HEX}.npz", values=[1])
    (CACHE / f"measurements/ab/{HEX[:-1]}1.npz").symlink_to(original.absolute())
    (CACHE / f"texts/{HEX[:16]}-a.txt").symlink_to(original.absolute())
    linked = written(outside / f"measurements/00/{'0' * 64}.npz", original.read_bytes()).parent
    (CACHE / "measurements/00").symlink_to(linked.absolute())
    Path("other").mkdir()
    Path("other/measurements").symlink_to((outside / "measurements").absolute())

    theirs = files_in(".") - set(entries.values())
    for folder in (CACHE, ".", "other", "absent", CACHE / "notes.txt", CACHE / "measurements"):
        assert command("cache", "remove", "--all", "--dir", folder)[0] == 0
    assert files_in(".") == theirs


def test_what_a_running_job_needs_stays(command, entries):
    busy = entries["b oldest"]
    being_written = aged(written(busy.with_name(f".{'1' * 32}.tmp")), 0.5)
    cache = Cache(CACHE, print)
    expected = cache.get(busy.stem)
    being_read = cache.get(busy.stem, lazily=True)
    with cache.claim(busy.stem, wait=False):
        code, output = command("cache", "remove", "--all")
        assert code == 0 and "Kept 1 file that jobs are writing" in output
        assert files_in(CACHE) == {busy.with_suffix(".lock"), being_written}
    np.testing.assert_equal(dict(being_read), expected)


def test_an_entry_with_a_damaged_directory_does_not_stop_the_command(command, entries):
    entry = entries["b oldest"]
    content = bytearray(entry.read_bytes())
    content[content.index(b"PK\x01\x02") + 6] = 255  # the version of zip that it needs
    entry.write_bytes(content)
    assert command("cache")[0] == 0


def test_an_entry_of_release_0_3_is_not_read_but_can_be_removed(command, entries):
    old = entries["b oldest"]
    np.savez(old, **{"entry/x": np.ones(3), "checksum": "0", "model": "b"})
    assert Cache(CACHE, print).get(old.stem) is None
    assert command("cache", "remove", "--all")[0] == 0
    assert not old.exists()


def test_a_run_beside_constant_removal_gives_the_same_numbers(measure, tmp_path):
    settings = {"count": 6, "keep_states": 16, "keep_components": True}
    expected = measure(**settings)
    done = threading.Event()
    removed = []

    def empty():
        while not done.wait(0.001):
            for file in cached_files(tmp_path):
                inventory.remove(file)
                removed.append(file)

    thread = threading.Thread(target=empty)
    thread.start()
    try:
        results = [measure(cache_dir=tmp_path, **settings) for _ in range(3)]
    finally:
        done.set()
        thread.join()
    assert removed
    for result in results:
        assert result.samples.equals(expected.samples)
        assert np.array_equal(result.states(1), expected.states(1))


def test_it_needs_no_torch(entries):
    command = [sys.executable, "-X", "importtime", "-m", "effdim.run", "cache"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "lab/a" in done.stdout and not imported & {"torch", "mlflow", "transformers", "pandas"}
