"""run.json: what was measured, with what, and how to tell two runs apart."""

import hashlib
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from effdim.corpus.sampling import Corpus
from effdim.corpus.window import Sample, Window
from effdim.measuring.keys import model_key, windows_key
from effdim.measuring.workspace import Workspace
from effdim.results.labels import flat_settings
from effdim.storage.cache import METHOD_VERSION, key_of
from effdim.storage.version import FORMAT_VERSION
from effdim.version import __version__

PREVIEW_TOKENS = 60
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "pandas")


def run_record(
    work: Workspace,
    corpus: Corpus,
    conditions: dict[str, list[Sample]],
    held_back: list[Window],
    width: int,
    notes: list[str],
) -> dict[str, Any]:
    checkpoint, vocabulary = work.checkpoint, work.checkpoint.vocabulary
    settings = work.settings.public()
    real = [window for sample in corpus.samples for window in sample]
    every = [window for samples in conditions.values() for each in samples for window in each]
    model = model_key(
        checkpoint.fingerprint, work.settings, work.settings.control.kind == "untrained"
    )
    return {
        "format_version": FORMAT_VERSION,
        "method_version": METHOD_VERSION,
        # Equal for two runs exactly when their inputs and settings are.
        "identity": key_of(
            __version__, model, flat_settings(settings), windows_key(every + held_back)
        ),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": settings,
        "model": {
            "id": checkpoint.settings.id,
            "commit": checkpoint.location.commit,
            "fingerprint": checkpoint.fingerprint,
            "type": checkpoint.config.model_type,
            "blocks": checkpoint.blocks,
            "width": width,
            "context": checkpoint.context,
            "prefix_tokens": [vocabulary.decode([token]) for token in vocabulary.prefix],
            "suffix_tokens": [vocabulary.decode([token]) for token in vocabulary.suffix],
        },
        "text": {
            "sha256": corpus.text_sha256,
            "token_ids_sha256": _ids_hash(real),
            "preview": vocabulary.decode(real[0].ids[:PREVIEW_TOKENS].tolist()),
            "samples": len(corpus.samples),
            "tokens": sum(map(len, real)),
            "longest_window": max(map(len, real)),
            "skipped_records": corpus.skipped_records,
        },
        "versions": {"effdim": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "device": work.device,
        "samples": work.counts,
        "timings": {stage: round(seconds, 3) for stage, seconds in work.seconds.items()},
        "warnings": work.warnings,
        "notes": notes,
    }


def _ids_hash(windows: Iterable[Window]) -> str:
    """SHA-256 of all the ids, joined by commas: easy to reproduce in any language."""
    digest = hashlib.sha256()
    for number, window in enumerate(windows):
        digest.update(f"{',' * bool(number)}{','.join(map(str, window.ids.tolist()))}".encode())
    return digest.hexdigest()
