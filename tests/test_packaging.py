"""The package as users install it. Its dependencies are borrowed from this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_runs_from_an_empty_folder(tmp_path, model_folder, route):
    source = tmp_path / "source"
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run(sys.executable, "-m", "build", cwd=source)  # by way of the sdist
        (package,) = source.glob("dist/*.whl")
    else:
        run("git", "init", cwd=source)
        run("git", "add", ".", cwd=source)
        run(
            "git",
            "-c",
            "user.name=t",
            "-c",
            "user.email=t@example.org",
            "commit",
            "-m",
            "t",
            cwd=source,
        )
        package = f"git+{source.as_uri()}"

    environment = tmp_path / "environment"
    venv.create(environment)
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin/python")
    run(*pip, "install", "--no-deps", package, cwd=tmp_path)
    shutil.rmtree(source)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    (empty := tmp_path / "empty").mkdir()
    where = run(
        environment / "bin/python",
        "-c",
        "import effdim.sweep.schema as s; print(s.CONF)",
        cwd=empty,
    )
    assert where.startswith(str(packages))
    output = run(
        environment / "bin/effdim", "-m", f"model.id={model_folder}", "dataset=html,code", cwd=empty
    )
    assert "2 of 2 jobs finished" in output and (empty / "outputs/mlflow.db").exists()
