"""A task's whole grid beside one `encode`, and the memory that a large collection takes."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from benchmarks.timing import peak_memory, race
from tokenizers import Tokenizer, models, pre_tokenizers

import effdim
from effdim.analyses.tasks.beir import read_collection

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = 5000
QUERIES = 600


def scifact(options: argparse.Namespace, scratch: Path) -> bool:
    source = options.texts / "scifact"
    collection = read_collection(str(source), None, print)
    texts = [*collection.documents.values(), *collection.queries.values()]
    return _beside_encode(options, texts, task="retrieval", source=source)


def banking77(options: argparse.Namespace, scratch: Path) -> bool:
    train, test = (options.texts / f"banking77_{part}.csv" for part in ("train", "test"))
    texts = [text for path in (train, test) for text in pd.read_csv(path)["text"]]
    task = {"task": "classify", "source": train, "test": test, "label": "category"}
    return _beside_encode(options, texts, **task)


def documents(options: argparse.Namespace, scratch: Path) -> bool:
    """A whole run, through the cache. Thin random blocks make the vectors in little time."""
    _save_thin_model(scratch / "model")
    _save_collection(scratch / "collection", options.documents)
    peaks: list[int] = []
    start = time.perf_counter()
    with peak_memory(peaks):
        result = effdim.measure(
            scratch / "model",
            task="retrieval",
            source=scratch / "collection",
            device=options.device,
            cache_dir=scratch / "cache",
        )
    print(
        f"{options.documents:,} documents, {len(result.layers)} layers of width "
        f"{result.record.model.width}, {len(result.scores)} scores: peak {peaks[0] / 1e9:.2f} GB, "
        f"{time.perf_counter() - start:.0f} s"
    )
    _print_stages(result)
    return True


def _beside_encode(options: argparse.Namespace, texts: list[str], **task: Any) -> bool:
    """The weights are loaded beforehand, and there is no cache. Reading the files counts."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        EMBEDDER, device=None if options.device == "auto" else options.device
    )
    model.encode(texts[:32])
    print(f"{EMBEDDER}, {len(texts):,} texts, {torch.get_num_threads()} threads")
    methods = {
        "encode": lambda: model.encode(texts, show_progress_bar=False),
        "effdim": lambda: effdim.measure(model, **task),
    }
    outputs, _ = race(methods, options)
    result = outputs["effdim"]
    _print_stages(result)
    print(f"{len(result.scores)} scores\n{result.summary()}")
    return True


def _print_stages(result: Any) -> None:
    print("effdim by stage:", ", ".join(f"{x} {y:.1f}" for x, y in result.record.timings.items()))


def _save_thin_model(folder: Path) -> None:
    thin = {"intermediate_size": 8, "num_attention_heads": 1, "head_dim": 8}
    config = transformers.LlamaConfig(
        vocab_size=WORDS, hidden_size=768, num_hidden_layers=12, **thin
    )
    torch.manual_seed(0)
    transformers.LlamaModel(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"w{id}": id for id in range(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def _save_collection(folder: Path, count: int) -> None:
    """Each query is the first half of its one relevant document."""
    ids = np.random.default_rng(0).integers(1, WORDS, (count, 8))
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    for name, mark, rows in [("corpus", "d", ids), ("queries", "q", ids[:QUERIES, :4])]:
        with (folder / f"{name}.jsonl").open("w") as file:
            for at, row in enumerate(rows):
                text = " ".join(f"w{id}" for id in row)
                print(json.dumps({"_id": f"{mark}{at}", "text": text}), file=file)
    judgements = [f"q{at}\td{at}\t1\n" for at in range(min(count, QUERIES))]
    (folder / "qrels/test.tsv").write_text("".join(judgements))
