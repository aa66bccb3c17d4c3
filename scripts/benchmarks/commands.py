"""Whole commands, as a user waits for them."""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from benchmarks.timing import peak_memory, race

import effdim
from effdim.corpus.settings import BUNDLED

README_SWEEP = ("-m", "model=gpt2,distilgpt2", "threshold=0.95,0.99")
GRID = (
    "-m model=pythia-70m,distilgpt2 sample.length=64,128 threshold=0.9,0.99 "
    "control=shuffled,block4 seed=0,1 sample.count=6 sample.draw=random"
)
LONG_SWEEP = ("-m", "model=gpt2,distilgpt2", "dataset=prose,code", "seed=range(50)")
IMPORTS = "import sys, torch, transformers, mlflow; open(sys.argv[1], 'w')"


def sweep(options: argparse.Namespace, scratch: Path) -> bool:
    """The README's sweep, from nothing and repeated, against its 32 stock forward passes."""
    passes = sum(_passes(x, 16, 1024) for x in ("openai-community/gpt2", "distilbert/distilgpt2"))
    return _against(passes, scratch, *README_SWEEP)


def grid(options: argparse.Namespace, scratch: Path) -> bool:
    """A grid of 32 small runs. Each model and length has 2 seeds of 6 windows in 3 orders."""
    models = ("EleutherAI/pythia-70m", "distilbert/distilgpt2")
    passes = sum(_passes(name, 36, length) for name in models for length in (64, 128))
    text = (options.texts / "wikitext.txt").absolute()
    return _against(passes, scratch, *GRID.split(), f"dataset.source={text}")


def _passes(name: str, count: int, length: int) -> float:
    """Return the seconds that so many stock forward passes take."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    first, *windows = torch.randint(50_000, (count + 1, 1, length))
    with torch.no_grad():
        model(first, use_cache=False)
        start = time.perf_counter()
        for window in windows:
            model(window, use_cache=False)
    return time.perf_counter() - start


def _against(passes: float, scratch: Path, *arguments: str) -> bool:
    print(f"forward passes: {passes:.1f} s")
    for name in ("from nothing", "repeated"):
        seconds = timed(scratch, *arguments, show=name == "repeated")[0]
        print(f"{name}: {seconds:.1f} s, {seconds / passes:.2f} times the passes")
    return True


def first_job(options: argparse.Namespace, scratch: Path) -> bool:
    """A sweep of 200 jobs until its first job starts, against the libraries' imports."""
    for name in ("a new store", "a store that exists"):
        mark = scratch / uuid.uuid4().hex
        imports = _seconds_until(mark, scratch, str(mark), program=("-c", IMPORTS))
        sweep = scratch / uuid.uuid4().hex
        job = sweep / "0"  # Hydra makes this folder as the job starts
        seconds = _seconds_until(job, scratch, *LONG_SWEEP, f"hydra.sweep.dir={sweep}")
        print(
            f"200 jobs and {name}: the first starts after {seconds:.1f} s, "
            f"{seconds / imports:.2f} times the {imports:.1f} s of the imports"
        )
    return True


def report(options: argparse.Namespace, scratch: Path) -> bool:
    """A job's figures, and reports on more and more runs of GPT-2's size."""
    result = effdim.measure(options.model, source="bundled:prose")
    result.save(scratch / "first")
    race({"effdim": lambda: result.save(scratch / "first")}, options)
    for count in (100, 200):
        _copies(result, scratch / f"runs{count}", count)
        seconds, peak = timed(scratch, "report", f"runs{count}", "--output", f"report{count}")
        size = (scratch / f"report{count}/report.html").stat().st_size / 1e6
        print(f"a report on {count} runs: {seconds:.1f} s, {peak:.2f} GB, a page of {size:.1f} MB")
    print(f"its slowest control answers in {_slowest_control(scratch / 'report200'):.2f} s")
    return True


def _slowest_control(folder: Path) -> float:
    """Return the seconds from a change until the browser has drawn it."""
    from playwright.sync_api import sync_playwright

    drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((folder / "report.html").absolute().as_uri())
        page.locator(".plot").first.scroll_into_view_if_needed()
        page.locator(".js-plotly-plot").first.wait_for()
        seconds = []
        for control, value in [("#view", "raw"), ("#metric", "top1_share"), ("#metric", "effdim")]:
            start = time.perf_counter()
            page.select_option(control, value)
            page.evaluate(drawn)
            seconds.append(time.perf_counter() - start)
    return max(seconds)


def server(options: argparse.Namespace, scratch: Path) -> bool:
    """A report on 1,000 runs of a small model from an MLflow server. A fifth are repeats."""
    from effdim.runs.ledger import Outcome
    from effdim.settings import TrackingSettings
    from effdim.tracking.runs import log_result
    from effdim.tracking.store import open_store

    states = {f"h{n}": np.random.default_rng(n).standard_normal((6, 40, 16)) for n in range(4)}
    _copies(effdim.from_states(states, threshold=0.5), scratch / "runs", 800)
    uri = f"sqlite:///{scratch}/mlflow.db"
    store = open_store(TrackingSettings(uri))
    for number in range(1000):
        folder = scratch / f"runs/{number % 800}"
        log_result(store, effdim.load(folder), folder, Outcome("", number, ""), reuse=False)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        uri,
        "--workers",
        "1",
    ]
    quiet = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    running = psutil.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        cwd=scratch,
        env=quiet,
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    try:
        for _ in range(120):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(1)
        address = ("--uri", f"http://127.0.0.1:{port}")
        seconds, peak = timed(
            scratch, "report", "--experiment", "effdim", *address, "--output", "r", show=True
        )
    finally:
        for process in [*running.children(recursive=True), running]:
            process.kill()
    print(
        f"{seconds:.0f} s, {peak:.2f} GB, {len(list(scratch.glob('r/figures/*')))} files of figures"
    )
    return True


def compare(options: argparse.Namespace, scratch: Path) -> bool:
    """Two runs of GPT-2 XL's shape with 2,048 kept rows."""
    rng = np.random.default_rng(0)
    for name in "ab":
        states = {f"h{n}": rng.standard_normal((8, 256, 1600), np.float32) for n in range(50)}
        effdim.from_states(states, inputs="same", keep_states=2048).save(scratch / name)
    seconds, peak = timed(scratch, program=("-c", "import effdim; effdim.compare('a', 'b')"))
    print(f"effdim.compare: {seconds:.0f} s, {peak:.2f} GB")
    return True


def draw(options: argparse.Namespace, scratch: Path) -> bool:
    """64 random windows from a small text and from 1 GB, up to the forward pass."""
    prose = BUNDLED["bundled:prose"].read_bytes()
    script = (
        "import sys, time; from effdim.api.from_model import plan_for; "
        "settings = dict(source=sys.argv[1], draw='random', count=64); "
        f"plan = plan_for({options.model!r}, None, None, settings); "
        "print(f'drawn in {plan.seconds:.1f} s')"
    )
    for name, size in [("small.txt", 4e5), ("large.txt", 1e9)]:
        with (scratch / name).open("wb") as file:
            file.writelines([prose] * int(size / len(prose)))
        start = time.perf_counter()
        with (scratch / name).open(encoding="utf-8") as file:
            while file.read(1 << 16):
                pass
        print(f"{name}: read once in {time.perf_counter() - start:.1f} s")
        print(f"peak memory {timed(scratch, name, program=('-c', script), show=True)[1]:.2f} GB")
    return True


def _copies(result: effdim.Result, folder: Path, count: int) -> None:
    """Runs that differ in threshold and offset, each with numbers of its own."""
    from effdim.runs.data import RunData
    from effdim.runs.files import save_run

    rng = np.random.default_rng(0)
    for number in range(count):
        settings = result.info["settings"] | {"threshold": 0.8 + number % 10 / 100}
        settings["sample"] = settings["sample"] | {"offset": number // 10}
        info = result.info | {"identity": uuid.uuid4().hex, "settings": settings}
        samples = result.samples.assign(top1_share=rng.uniform(size=len(result.samples)))
        copy = RunData(info, result.tables | {"samples": samples}, result.arrays)
        save_run(copy, folder / str(number), figures={})


def _started(
    folder: Path, *arguments: str, program: tuple[str, ...] = ("-m", "effdim.run")
) -> psutil.Popen:
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return psutil.Popen([sys.executable, *program, *arguments], cwd=folder, **streams)


def _seconds_until(path: Path, folder: Path, *arguments: str, **how: tuple[str, ...]) -> float:
    """Until the command has made the path. It is then stopped."""
    began = time.perf_counter()
    with _started(folder, *arguments, **how) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.02)
        if not path.exists():
            sys.exit("The command failed.")
        if process.poll() is None:
            process.kill()
        return time.perf_counter() - began


def timed(
    folder: Path, *arguments: str, show: bool = False, **how: tuple[str, ...]
) -> tuple[float, float]:
    """Seconds, and the peak memory in GB."""
    began = time.perf_counter()
    peaks = []
    with _started(folder, *arguments, **how) as process:
        with peak_memory(peaks, process):
            output = process.stdout.read()
        if process.wait() or show:
            print(output, end="")
        if process.wait():
            sys.exit("The command failed.")
    return time.perf_counter() - began, peaks[0] / 1e9
