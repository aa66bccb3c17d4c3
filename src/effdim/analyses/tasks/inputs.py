"""All that a task knows before its forward pass."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from effdim.analyses.analysis import Inputs, Preparation
from effdim.analyses.tasks import splitting, vectors
from effdim.analyses.tasks.reading import Reader, Records, text_of
from effdim.analyses.tasks.retrieval import retrieval
from effdim.analyses.tasks.splitting import Split
from effdim.corpus.reference import reference_texts
from effdim.corpus.sampling import Corpus
from effdim.corpus.window import Window
from effdim.errors import EffdimError
from effdim.models.embedder import POOLINGS, Embedder, embedder_of
from effdim.settings import Settings

CHECKED_TEXTS = 8  # of all lengths, so that the export's check pads them
LONGEST_CHECKED = 512  # words
_SPLITTERS = {
    each.__name__: each
    for each in (splitting.classify, splitting.similarity, splitting.neighbours, retrieval)
}


@dataclass(frozen=True)
class Problem:
    split: Split
    is_sample: bool  # whether the fit records are the run's one sample
    embedder: Embedder | None  # whose modules make x
    is_dot: bool  # whether vectors are compared by their dot product, and not by their cosine
    is_from_files: bool
    texts: list[str]  # bundled ones, by which x and an export are checked
    checked: dict[str, list[Window]]  # those texts, by sentence-transformers' method
    expected: Callable[[str], np.ndarray] | None  # what that method makes of them, if x is that


def task_inputs(preparation: Preparation) -> Inputs:
    checkpoint = preparation.checkpoint
    own = embedder_of(checkpoint, preparation.settings.device)
    settings = _with_the_models_own(preparation, own)
    kind = settings.task.kind
    is_dot = bool(own and own.model.similarity_fn_name == "dot")
    if own and own.model.similarity_fn_name not in ("cosine", "dot") and kind != "classify":
        raise EffdimError(
            f"{settings.model.id} compares vectors by their {own.model.similarity_fn_name} "
            "distance, and a task only by cosine or dot. Save it with another similarity_fn_name."
        )
    if own and preparation.given.sample.rows != "auto":
        own = own.with_rows(settings.sample.rows)
    embedder = None
    if own and not settings.site.startswith("module:"):  # whose width its modules do not fit
        embedder = replace(own, length=settings.sample.length)
    has_own_ids = settings.model.bos == "auto" and settings.model.tokenizer is None
    reader = Reader(preparation, settings, embedder if has_own_ids else None, is_dot)
    split = _SPLITTERS[kind](reader)
    is_sample = settings.sample.pool == "all" and settings.sample.draw != "random"
    corpus = _as_one_sample(split.fit) if is_sample else reader.samples_of(split.fit)

    prompts = {reader.method: settings.dataset.prefix}
    if kind == "retrieval":
        prompts["encode_query"] = settings.task.query_prefix
    texts = reference_texts(CHECKED_TEXTS, min(settings.sample.length or 0, LONGEST_CHECKED))
    is_text = text_of(split.fit.entries[split.fit.numbers[0]]) is not None
    checked = {x: reader.quietly(texts, prompt, x) for x, prompt in prompts.items() if is_text}
    expected: Callable[[str], np.ndarray] | None = None
    if reader.embedder and settings.site in ("normed", "residual"):
        expected = partial(reader.embedder.encode, texts, prompts)
    if embedder and checkpoint.module is None:  # its own copy of the weights can then go
        expected = expected and {method: expected(method) for method in checked}.__getitem__
        embedder.model[0].to("meta")

    problem = Problem(
        split, is_sample, embedder, is_dot, checkpoint.module is None, texts, checked, expected
    )
    further = [*split.asked, *(x for each in checked.values() for x in each)]
    further += [] if is_sample else split.fit.windows
    folds = [np.flatnonzero(fold).tolist() for fold in split.folds]
    units = [split.validation_units.tolist(), split.tested.units.tolist(), split.tested.digest]
    key = [split.answers, folds, units, is_sample, is_dot, embedder and embedder.digest]
    quantities = {method: vectors.quantity(embedder, method) for method in prompts}
    return Inputs(further, problem, key, corpus, settings, quantities)


def _with_the_models_own(preparation: Preparation, own: Embedder | None) -> Settings:
    """Return the settings with an embedder's pooling, length and prompts for those not given."""
    settings = preparation.settings
    sample = settings.sample
    dataset = settings.dataset
    task = settings.task
    if sample.rows == "auto":  # which the run's counts go by. Its scores go by the model's own.
        mode = getattr(own and own.pooling, "pooling_mode", None)
        sample = replace(sample, rows=next((x for x in POOLINGS if POOLINGS[x] == mode), "mean"))
    if own is None:
        return replace(settings, sample=sample)
    sample = replace(sample, length=preparation.given.sample.length or own.length or sample.length)
    is_retrieval = task.kind == "retrieval"
    if dataset.prefix is None:
        dataset = replace(
            dataset, prefix=own.prompt("encode_document" if is_retrieval else "encode")
        )
    if is_retrieval and task.query_prefix is None:
        task = replace(task, query_prefix=own.prompt("encode_query"))
        names = [name for name, prompt in own.model.prompts.items() if prompt]
        if names and not (task.query_prefix or own.model.default_prompt_name):
            raise EffdimError(
                f"{settings.model.id} has the prompts {', '.join(names)}, but none for queries.\n"
                "Give the right one's text as task.query_prefix=, or 'task.query_prefix=\"\"' "
                "for none."
            )
    return replace(settings, sample=sample, dataset=dataset, task=task)


def _as_one_sample(fit: Records) -> Corpus:
    corpus = fit.corpus
    if len(fit) == len(corpus.samples[0]):
        return corpus
    marks = f"{corpus.records_sha256} {fit.numbers.tolist()}"
    digest = hashlib.sha256(marks.encode()).hexdigest()
    return replace(corpus, samples=[fit.windows], records_sha256=digest)
