"""What a run measured, as its record states it."""

import hashlib
import os
import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from effdim.corpus.window import Window
from effdim.geometry.statistics import copies_among
from effdim.measuring.keys import sample_key, windows_key
from effdim.measuring.plan import Plan
from effdim.runs.record import ModelRecord, TextRecord
from effdim.settings import Settings


def model_record(plan: Plan, width: int, dequantized: bool = False) -> ModelRecord:
    checkpoint = plan.checkpoint
    vocabulary = checkpoint.vocabulary
    if plan.corpus.is_chat:  # its template adds them instead
        vocabulary = replace(vocabulary, prefix=(), suffix=())
    quantization = checkpoint.quantization
    if quantization is not None:
        quantization = quantization | {"dequantized": dequantized}
    return ModelRecord(
        id=checkpoint.settings.id,
        commit=checkpoint.sources[-1].commit,
        fingerprint=checkpoint.fingerprint,
        type=checkpoint.config.model_type,
        blocks=checkpoint.blocks,
        width=width,
        context=checkpoint.context,
        prefix_tokens=[vocabulary.decode([token]) for token in vocabulary.prefix],
        suffix_tokens=[vocabulary.decode([token]) for token in vocabulary.suffix],
        quantization=quantization,
    )


def text_record(plan: Plan) -> TextRecord:
    corpus = plan.corpus
    windows = plan.conditions[0].windows
    return TextRecord(
        sha256=corpus.text_sha256,
        token_ids_sha256=_ids_hash(windows),
        samples=len(corpus.samples),
        tokens=sum(map(len, windows)),
        longest_window=max(map(len, windows)),
        skipped_records=corpus.skipped_records,
        records_sha256=corpus.records_sha256,
        source_sha256=_place_hash(plan.settings.dataset.source),
        chat_date=corpus.chat_date,
        cut_records=corpus.cut_records,
        draw=corpus.draw,
        is_from_all=corpus.is_from_all,
        copies=copies_among(map(sample_key, corpus.samples)),
    )


def to_repeat(given: Settings) -> dict[str, Any]:
    """Return what a rerun needs beyond the resolved settings: the pool as asked, and full paths."""
    values = given.flat()
    again = {key: values[key] for key in ("sample.pool", "sample.count", "sample.rows")}
    for key in ("model.id", "model.tokenizer", "dataset.source", "task.test"):
        path = os.path.expanduser(values[key] or "")
        if "://" not in path and (os.path.exists(path) or "*" in path):
            again[key] = os.path.abspath(path)
    return again


def inputs_of(plan: Plan) -> list[Any]:
    """The weights and the windows, for the run's identity."""
    conditions = [[each.weights_key, windows_key(each.windows)] for each in plan.conditions]
    # Weights without a fingerprint may have changed since any other run.
    weights = plan.checkpoint.fingerprint or uuid.uuid4().hex
    return [weights, conditions]


def _ids_hash(windows: Iterable[Window]) -> str:
    """SHA-256 of all the ids, joined by commas: easy to reproduce in any language."""
    text = ",".join(",".join(map(str, window.ids.tolist())) for window in windows)
    return hashlib.sha256(text.encode()).hexdigest()


def _place_hash(source: str) -> str | None:
    path = os.path.expanduser(source)
    if not (os.path.exists(path) or "*" in path):
        return None
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
