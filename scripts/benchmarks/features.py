"""Each feature from the command and from Python, on a small and a large input."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from benchmarks.commands import timed

import effdim
from effdim.messages.wording import as_text
from effdim.settings import declarations

DECODER = "EleutherAI/pythia-70m"
EMBEDDER = "sentence-transformers/all-MiniLM-L12-v2"


def features(options: argparse.Namespace, scratch: Path) -> bool:
    """Nothing is cached. The command includes its imports, figures and an MLflow store."""
    warnings.simplefilter("ignore")  # of the texts, whose results are not read here
    for model in (DECODER, EMBEDDER):
        effdim.measure(model, source="bundled:prose", count=1, length=16)
    timed(scratch, f"model.id={DECODER}", "sample.count=1", "sample.length=16")  # makes the store
    print(f"{'':<22}{'forward':>9}{'Python':>9}{'command':>9}")
    for name, (model, settings) in _runs(options.texts.absolute(), scratch).items():
        folder = scratch / name.replace(" ", "_")
        words = [f"model.id={model}", f"hydra.run.dir={folder}", *_overrides(settings)]
        command = timed(scratch, *words, "cache.enabled=false")[0]
        python, result = _clocked(partial(effdim.measure, model, **settings))
        _show(name, result.record.timings["forward"], python, command)
        if name.startswith("retrieval"):
            command = timed(scratch, "export", str(folder), f"{folder}_a")[0]
            _show("  its export", 0, _clocked(partial(result.export, f"{folder}_b"))[0], command)
        if name.startswith("draw"):
            command = timed(scratch, "rerun", str(folder), "cache.enabled=false")[0]
            _show("  its rerun", 0, 0, command)
    return True


def _runs(texts: Path, scratch: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    problems = texts / "gsm8k_test.jsonl"
    intents = texts / "banking77_train.csv"
    pd.read_json(problems, lines=True)[:150].to_csv(scratch / "problems.csv", index=False)
    pd.read_csv(intents).sample(600, random_state=0).to_csv(scratch / "intents.csv", index=False)
    entropy = {"source": problems, "field": "question", "pack": False, "entropy": True}
    pairs = {"task": "retrieval", "pair": ["question", "answer"]}
    return {
        "draw of 2": (DECODER, {"source": texts / "looking_glass.txt", "count": 2}),
        "draw of 32": (DECODER, {"source": texts / "hongloumeng.txt", "count": 32}),
        "entropy of 20": (DECODER, entropy | {"count": 20}),
        "entropy of 500": (DECODER, entropy | {"count": 500}),
        "retrieval of 150": (EMBEDDER, pairs | {"source": scratch / "problems.csv"}),
        "retrieval of 1319": (EMBEDDER, pairs | {"source": problems}),
        "neighbours of 600": (EMBEDDER, {"task": "neighbours", "source": scratch / "intents.csv"}),
        "neighbours of 10003": (EMBEDDER, {"task": "neighbours", "source": intents}),
    }


def _overrides(settings: dict[str, Any]) -> list[str]:
    keys = {each.keyword: key for key, each in declarations().items()} | {"task": "task"}
    return [f"{keys[keyword]}={as_text(value)}" for keyword, value in settings.items()]


def _clocked(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _show(name: str, *seconds: float) -> None:
    print(f"{name:<22}" + "".join(f"{x:>9.1f}" if x else " " * 9 for x in seconds), flush=True)
