import errno
import shutil

import pytest

from effdim import EffdimError
from effdim.storage.folders import replacing_folder

RECORD = ".effdim-export.json"


def write(folder, files):
    with replacing_folder(folder, "export") as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def contents(folder):
    """Every path below it, with a file's text."""
    return {
        path.relative_to(folder).as_posix(): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


def test_a_second_export_replaces_the_first_and_keeps_what_the_user_added(tmp_path):
    folder = tmp_path / "deep" / "out"
    write(folder, {"a": "1", "b": "1", "gone/c": "1", "kept/d": "1"})
    (folder / "kept/notes").write_text("mine")
    write(folder, {"a": "2", "new/e": "2"})
    found = contents(folder)
    del found[RECORD]
    assert found == {"a": "2", "kept": None, "kept/notes": "mine", "new": None, "new/e": "2"}
    assert list(folder.parent.iterdir()) == [folder]


def test_an_empty_folder_is_filled_through_a_link_with_files_that_others_can_read(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "plain").touch()
    with replacing_folder(tmp_path / "link", "export") as staging:
        (staging / "weights").touch(0o600)
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real/weights").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_mount_that_refuses_chmod_still_gets_the_files(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr("os.chmod", refuse)
    write(tmp_path / "out", {"a": "1"})
    assert contents(tmp_path / "out")["a"] == "1"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("theirs", "not an earlier export"),
        ("theirs/file", "is a file"),
        ("theirs/file/below", "Cannot write"),
        ("tuned", "has changed since"),
    ],
)
def test_what_is_the_users_is_refused_before_any_work(tmp_path, target, message):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/file").write_text("mine")
    write(tmp_path / "tuned", {"weights": "1"})
    (tmp_path / "tuned/weights").write_text("2")
    before = contents(tmp_path)
    with pytest.raises(EffdimError, match=message), replacing_folder(tmp_path / target, "export"):
        pytest.fail("the work began")
    assert contents(tmp_path) == before


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    write(tmp_path / "out", {"a": "1"})
    (tmp_path / "out/z").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(EffdimError, match="z was not written by effdim"):
        write(tmp_path / "out", {"a": "2", "sub/b": "2", "z": "2"})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("target", ["out", "not/yet"])
def test_failed_work_leaves_everything_as_it_was(tmp_path, target):
    write(tmp_path / "out", {"a": "1"})
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), replacing_folder(tmp_path / target, "export") as staging:
        (staging / "a").write_text("2")
        raise KeyboardInterrupt
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failing", range(6))
def test_a_failed_move_is_undone(tmp_path, monkeypatch, failing):
    write(tmp_path / "out", {"a": "1", "b": "1"})
    before = contents(tmp_path)
    real = shutil.move
    calls = iter(range(100))

    def move(source, target):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    monkeypatch.setattr(shutil, "move", move)
    with pytest.raises(EffdimError, match="No space left"):
        write(tmp_path / "out", {"a": "2", "sub/c": "2"})
    assert contents(tmp_path) == before
