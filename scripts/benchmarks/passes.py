"""A run beside the forward pass. It needs neither Hydra nor MLflow."""

import argparse
import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from benchmarks.timing import race
from tokenizers import Tokenizer, models, pre_tokenizers

from effdim.api.from_model import plan_for
from effdim.corpus.settings import BUNDLED
from effdim.measuring.plan import Plan
from effdim.models.device import precision_set, resolve_device
from effdim.models.intervention import Skipper
from effdim.models.network import running
from effdim.models.quiet import quiet
from effdim.settings import MetricSettings
from effdim.study import measure_plan, network_of, prepare

SHAPES = {
    "tiny": (2, 64, 2),
    "gpt2": (12, 768, 12),
    "gpt2-medium": (24, 1024, 16),
    "gpt2-large": (36, 1280, 20),
    "gpt2-xl": (48, 1600, 25),
}  # blocks, width, heads
VOCABULARY = 50_257


@torch.no_grad()
def windows(options: argparse.Namespace, scratch: Path) -> bool:
    """Seconds a window. The weights are loaded beforehand, and there is no cache."""
    name, text = _model_and_text(options, scratch)
    plan, run = _planned(options, name, [text], count=options.count, pool=options.pool)
    ids = _ids(plan)
    methods = {}
    if options.baselines:
        model = _stock(name, options)
        known = baseline_methods(model, ids.to(model.device))
        methods = {each: known[each] for each in options.baselines}
        if options.pool > 1 and find_spec("representation_geometry"):
            methods["peer"] = lambda: _peer(model, ids)
    with quiet(), precision_set(tf32=False):
        outputs, _ = race(methods | {"effdim": run}, options, len(ids))
    timings = outputs["effdim"].record.timings
    print("effdim by stage:", ", ".join(f"{x} {y / len(ids):.3f}" for x, y in timings.items()))
    return counts_agree(outputs, options)


@torch.no_grad()
def extras(options: argparse.Namespace, scratch: Path) -> bool:
    """Seconds a window with `loss` and `shares`, without them, and in the head's one product."""
    name, text = _model_and_text(options, scratch)
    sizes = {"count": options.count, "pool": options.pool}
    plan, run = _planned(options, name, [text], loss=True, shares=True, **sizes)
    network = network_of(plan)
    plain = replace(plan.settings, metrics=MetricSettings())
    ids = _ids(plan).to(network().device)
    model = network().model
    states = model.base_model(ids[:1]).last_hidden_state

    def head() -> None:
        for _ in ids:
            model.get_output_embeddings()(states)[0, 0].cpu()  # waits for a GPU

    methods = {
        "plain": lambda: measure_plan(prepare(plain, plan.checkpoint, [[text]]), network),
        "head": head,
        "effdim": run,
    }
    with precision_set(tf32=False):
        _, seconds = race(methods, options, len(ids))
    added = (seconds["effdim"] - seconds["plain"] - seconds["head"]) / seconds["plain"]
    print(f"loss and shares add {added:.0%} to a plain window, beyond the head")
    return True


@torch.no_grad()
def blocks(options: argparse.Namespace, scratch: Path) -> bool:
    """Seconds a window for the KL divergence of skipping each block alone."""
    name, text = _model_and_text(options, scratch)
    plan, _ = _planned(options, name, [text], count=options.count, loss=True)
    network = network_of(plan)()
    windows = _ids(plan).to(network.device).split(1)
    stock = _stock(name, options)
    every = list(range(1, plan.checkpoint.blocks + 1))
    with running(network.model):
        skipper = Skipper(network)

    def scan(ids: torch.Tensor) -> list[float]:
        with running(network.model, options.tf32):
            intact, _ = skipper.intact_with_cosines(ids, skipper.can_keep_log_probs(ids.numel()))
            return [damage.kl for damage in skipper.damages(intact, [], every)]

    methods = {
        "naive": lambda: [_naive_scan(stock, ids) for ids in windows],
        "effdim": lambda: [scan(ids) for ids in windows],
    }
    with quiet(), precision_set(tf32=False):
        outputs, _ = race(methods, options, len(windows))
    apart = np.abs(np.subtract(outputs["naive"], outputs["effdim"])).max()
    print(f"KL divergences against naive: at most {apart:.1g} apart")
    return bool(apart <= 1e-4)


def _naive_scan(model: Any, ids: torch.Tensor) -> list[float]:
    """The whole model, its head and the KL divergence, once for each block."""

    def log_probs() -> torch.Tensor:
        return model(ids, use_cache=False).logits[0, :-1].log_softmax(-1)

    intact = log_probs()
    probabilities = intact.exp()
    listed = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    divergences = []
    for at in range(len(listed)):
        block = listed.pop(at)
        divergences.append(float((probabilities * (intact - log_probs())).sum(-1).mean()))
        listed.insert(at, block)
    return divergences


def _model_and_text(options: argparse.Namespace, scratch: Path) -> tuple[Any, str]:
    needed = options.count * options.pool
    if not options.shape:
        return options.model, BUNDLED["bundled:prose"].read_text("utf-8") * (needed // 8 + 1)
    if not (scratch / "config.json").exists():
        save_random_checkpoint(options.shape, scratch)
    ids = np.random.default_rng(0).zipf(1.2, needed * options.length) % VOCABULARY
    return scratch, " ".join(f"w{id}" for id in ids)  # skewed like real text, so tokens repeat


def _ids(plan: Plan) -> torch.Tensor:
    return torch.tensor(np.stack([window.ids for window in plan.conditions[0].windows]))


def _planned(
    options: argparse.Namespace, name: Any, text: list[str], **more: Any
) -> tuple[Plan, Callable[[], Any]]:
    settings = {key: getattr(options, key) for key in ("views", "length", "device", "tf32")}
    plan = plan_for(name, text, None, settings | more | {"control": "none"})
    network = network_of(plan)
    network().forward(
        torch.from_numpy(plan.conditions[0].windows[0].ids)[None].to(network().device)
    )
    device = network().device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(
        f"{options.shape or name}, {hardware}, {torch.get_num_threads()} threads, torch "
        f"{torch.__version__}; views {','.join(options.views)}; median of {options.repeats}"
    )
    records = [[each] for each in text]
    return plan, lambda: measure_plan(prepare(plan.settings, plan.checkpoint, records), network)


def _stock(name: Any, options: argparse.Namespace) -> Any:
    with quiet():
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.to(resolve_device(options.device))
    model.base_model(
        torch.zeros((1, options.length), dtype=torch.long, device=model.device)
    )  # warms up
    return model


def _peer(model: Any, ids: torch.Tensor) -> Any:
    from representation_geometry import analyze_model

    batches = [{"input_ids": each} for each in ids.split(1)]
    return analyze_model(
        model=model.base_model, dataloader=batches, max_tokens=None, sample_limit=0
    )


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
            model.base_model(batch, use_cache=False).last_hidden_state[
                0, 0
            ].cpu()  # waits for a GPU

    return {
        "article": lambda: by_svd(article),
        "svdvals": lambda: by_svd(lambda state: torch.linalg.svdvals(state - state.mean(0)).cpu()),
        "floor": floor,
    }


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
