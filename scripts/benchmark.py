"""Time the product beside three baselines, on random weights. Needs no Hydra, MLflow or download.

article   the LM's forward pass, then numpy.linalg.svd for each layer
svdvals   the same pass, then torch.linalg.svdvals on the device
floor     the bare forward pass, with no head
effdim    the whole of a run: reading, hidden states, spectra and tables
"""

import argparse
import platform
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))  # runs without an install

import numpy as np
import psutil
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from effdim.corpus.settings import ControlSettings, SampleSettings
from effdim.models.checkpoint import open_checkpoint
from effdim.models.device import precision_set, resolve_device
from effdim.models.network import trained_network
from effdim.models.quiet import quiet
from effdim.models.settings import ModelSettings
from effdim.settings import Settings
from effdim.study import run_study

SHAPES = {  # blocks, width, heads
    "tiny": (2, 64, 2),
    "gpt2": (12, 768, 12),
    "gpt2-medium": (24, 1024, 16),
    "gpt2-large": (36, 1280, 20),
    "gpt2-xl": (48, 1600, 25),
}
VOCABULARY = 50_257
BASELINES = ("article", "svdvals", "floor")
GB = 1e9


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--shape", choices=SHAPES, default="gpt2")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--views", nargs="+", default=["raw"])
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--count", type=int, default=4, help="samples in a run")
    parser.add_argument("--pool", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--tf32", action="store_true", help="for effdim only, to show its effect")
    parser.add_argument("--baselines", nargs="*", choices=BASELINES, help="none, to measure memory")
    parser.add_argument("--folder", type=Path, help="keep the random checkpoint here")
    options = parser.parse_args()
    if options.baselines is None:
        options.baselines = list(BASELINES) if options.pool == 1 else ["floor"]
    if {"article", "svdvals"} & set(options.baselines) and (
        options.pool > 1 or "raw" not in options.views
    ):
        parser.error("the article's method has neither pooling nor a view other than raw")
    return options


def save_random_checkpoint(shape: str, folder: Path) -> None:
    blocks, width, heads = SHAPES[shape]
    config = transformers.GPT2Config(n_layer=blocks, n_embd=width, n_head=heads)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    # A word for each id, so that the text decides the windows exactly.
    words = Tokenizer(models.WordLevel({f"w{id}": id for id in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def count_of(singular_values: Any) -> int:
    variance = np.asarray(singular_values, np.float64) ** 2
    return int(np.argmax(variance.cumsum() / variance.sum() >= 0.95)) + 1


def baseline_methods(model: Any, windows: torch.Tensor) -> dict[str, Callable[[], Any]]:
    def by_svd(solve: Callable[[torch.Tensor], Any]) -> list[list[int]]:
        passes = (model(ids[None], output_hidden_states=True).hidden_states for ids in windows)
        return [[count_of(solve(state[0])) for state in states] for states in passes]

    def article(state: torch.Tensor) -> np.ndarray:
        matrix = state.cpu().numpy()
        return np.linalg.svd(matrix - matrix.mean(0))[1]

    def floor() -> None:
        for batch in windows.split(8 if windows.is_cuda else 1):
            model.base_model(batch, use_cache=False)

    return {
        "article": lambda: by_svd(article),
        "svdvals": lambda: by_svd(lambda state: torch.linalg.svdvals(state - state.mean(0)).cpu()),
        "floor": floor,
    }


@contextmanager
def peak_memory(peaks: list[int]) -> Iterator[None]:
    """Appends the process's highest resident memory during the block."""
    process, done, highest = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.02):
            highest[0] = max(highest[0], process.memory_info().rss)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        peaks.append(highest[0])


def benchmark(options: argparse.Namespace, folder: Path) -> bool:
    if not (folder / "config.json").exists():
        save_random_checkpoint(options.shape, folder)
    settings = Settings(
        model=ModelSettings(id=str(folder), tf32=options.tf32),
        control=ControlSettings("none"),
        sample=SampleSettings(count=options.count, length=options.length, pool=options.pool),
        views=options.views,
        device=options.device,
    )
    settings.cache.enabled = False
    settings.check()
    checkpoint, device = open_checkpoint(settings.model), resolve_device(options.device)
    model = trained_network(checkpoint, options.device, head=True).model
    # Skewed like real text, so that tokens repeat.
    size = (options.count * options.pool, options.length)
    ids = np.random.default_rng(0).zipf(1.2, size) % VOCABULARY
    texts = [[checkpoint.vocabulary.decode(window.tolist())] for window in ids]
    known = baseline_methods(model, torch.from_numpy(ids).to(device))
    methods = {name: known[name] for name in options.baselines}
    methods["effdim"] = lambda: run_study(settings, checkpoint, texts)

    seconds, peaks, stages, outputs = defaultdict(list), defaultdict(list), defaultdict(list), {}
    model.base_model(torch.from_numpy(ids[:1]).to(device))  # warms up
    for _ in range(options.repeats):  # interleaved, so that drift touches all alike
        for name, method in methods.items():
            with peak_memory(peaks[name]):
                start = time.perf_counter()
                outputs[name] = method()
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                seconds[name].append((time.perf_counter() - start) / len(ids))
        timings = outputs["effdim"].info["timings"]
        for stage, spent in (
            timings | {"tables": seconds["effdim"][-1] * len(ids) - sum(timings.values())}
        ).items():
            stages[stage].append(spent / len(ids))

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    weights = sum(each.nbytes for each in model.parameters()) / GB
    print(
        f"{options.shape} ({weights:.2f} GB), {hardware}, {torch.get_num_threads()} threads, torch "
        f"{torch.__version__}; {options.count} × {options.pool} windows of {options.length}; "
        f"views {','.join(options.views)}; median of {options.repeats}"
    )
    print(
        f"{'':<8}{'s/window':>10}{'range':>16}{'effdim/this':>13}{'this/effdim':>13}{'peak GB':>9}"
    )
    for name, times in seconds.items():
        ratio = statistics.median(seconds["effdim"]) / statistics.median(times)
        print(
            f"{name:<8}{statistics.median(times):>10.3f}{f'{min(times):.3f}–{max(times):.3f}':>16}"
            f"{ratio:>13.2f}{1 / ratio:>13.2f}{max(peaks[name]) / GB:>9.2f}"
        )
    print(
        "effdim by stage:", ", ".join(f"{k} {statistics.median(v):.3f}" for k, v in stages.items())
    )
    if device.type == "cuda":
        print(f"peak GPU memory: {torch.cuda.max_memory_allocated(device) / GB:.2f} GB")
    return counts_agree(outputs, options)


def counts_agree(outputs: dict[str, Any], options: argparse.Namespace) -> bool:
    agree = True
    for name in {"article", "svdvals"} & set(outputs):
        ours = outputs["effdim"].samples.query("view == 'raw'")["effdim"].to_numpy()
        # transformers reports the final norm in place of the last block.
        ours = np.delete(ours.reshape(options.count, -1), -2, axis=1)
        apart = np.abs(ours - np.array(outputs[name]))
        print(
            f"counts against {name}: {(apart == 0).sum()} of {apart.size} equal, "
            f"at most {apart.max()} apart"
        )
        agree &= apart.max() <= 1  # the baselines solve in float32
    return agree


if __name__ == "__main__":
    arguments = parse()
    with TemporaryDirectory() as scratch, quiet(), torch.no_grad(), precision_set(tf32=False):
        sys.exit(
            0 if benchmark(arguments, arguments.folder or Path(scratch)) else "The counts differ."
        )
