import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


def output_of(script, folder, *arguments):
    # As on a bare GPU host.
    code = (
        "import runpy, sys; sys.modules.update(hydra=None, mlflow=None); "
        f"runpy.run_path({str(SCRIPTS / script)!r}, run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_toy_demo(tmp_path):
    lines = output_of("toy_demo.py", tmp_path).splitlines()[1:-1]
    counts = {line[:20].strip(): list(map(int, line[20:].split())) for line in lines}
    assert counts["points on a line"] == [1, 1] and counts["a line with noise"] == [1, 2]
    assert counts["rank 2"][1] == 2 and counts["rank 8"][0] < counts["rank 8"][1] <= 8
    assert counts["fast decay"][0] == 3 < counts["slow decay"][0]
    assert (tmp_path / "outputs/toy_demo.png").exists()


@pytest.mark.slow
def test_the_benchmark_agrees_with_the_articles_method(tmp_path):
    output = output_of(
        "benchmark.py", tmp_path, "--shape", "tiny", "--length", "64", "--repeats", "1"
    )
    assert "counts against article: 12 of 12 equal" in output and "floor" in output


@pytest.mark.slow
@pytest.mark.parametrize(("work", "said"), [("extras", "beyond the head"), ("blocks", "apart")])
def test_the_benchmarks_of_the_head_run_and_agree(work, said, monkeypatch, capsys):
    options = ["--shape", "tiny", "--length", "32", "--count", "1", "--repeats", "1"]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", work, *options])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(SCRIPTS / "benchmark.py"), run_name="__main__")
    assert said in capsys.readouterr().out
