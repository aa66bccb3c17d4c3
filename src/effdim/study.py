"""The pipeline: text, windows, control, hidden states, views, quantities, analyses, a run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any
from unittest.mock import patch

import numpy as np

from effdim.analyses import analyses_of, check_factors
from effdim.analyses.analysis import Analysis, Context, Inputs, Preparation
from effdim.corpus import records
from effdim.corpus.sampling import Corpus
from effdim.corpus.window import Window
from effdim.measuring.assembly import RunBuilder, gathered
from effdim.measuring.extra import extra_metrics
from effdim.measuring.keys import windows_key
from effdim.measuring.log import RunLog
from effdim.measuring.loop import measure_samples
from effdim.measuring.model_source import ModelSource
from effdim.measuring.plan import (
    Plan,
    check_causal,
    conditions_of,
    fitted_to_corpus,
    fitted_to_model,
    model_warnings,
    read_corpus,
)
from effdim.measuring.provenance import inputs_of, model_record, text_record, to_repeat
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantity import Measured, Measurement
from effdim.messages import Progress, no_progress
from effdim.models.checkpoint import Checkpoint
from effdim.models.network import Network, trained_network
from effdim.runs.contents import Note, warning
from effdim.runs.data import RunData
from effdim.runs.layers import LayerChoice, choose_layers, model_layers
from effdim.settings import DeclaredSettings, Settings
from effdim.storage.cache import Cache, Entry, key_of


def resolve(settings: Settings, checkpoint: Checkpoint) -> tuple[Settings, LayerChoice]:
    """Against the model's config. Every mistake that needs neither text nor weights shows here."""
    analyses = analyses_of(settings)
    for analysis in analyses.values():
        if analysis.needs_head:
            check_causal(checkpoint, analysis.switch)
        analysis.check(settings, checkpoint)
    settings = fitted_to_model(settings, checkpoint)
    with_last = any(analysis.needs_last_layer for analysis in analyses.values())
    return settings, choose_layers(settings.layers, settings.site, checkpoint.blocks, with_last)


def prepare(
    settings: Settings,
    checkpoint: Checkpoint,
    texts: list[records.Item] | None = None,
    progress: Progress = no_progress,
) -> Plan:
    """`texts` stands in for `dataset.source`. Every mistake that needs no weights shows here."""
    given = settings
    settings, layers = resolve(settings, checkpoint)
    extra_metrics(settings)  # to find a wrong path now
    check_factors(settings)
    log = RunLog(progress, model_warnings(settings, checkpoint))

    def read_quietly(other: Settings) -> Corpus:
        # Reading the run's own samples gives the warnings that apply.
        return read_corpus(other, checkpoint, texts, lambda text: None, progress)

    with log.timed("read"):
        preparation = Preparation(settings, given, checkpoint, texts, log, read_quietly)
        inputs = {
            name: analysis.prepare(preparation)
            for name, analysis in analyses_of(settings).items()
            if analysis.prepare
        }
        settings = next((each.settings for each in inputs.values() if each.settings), settings)
        corpus = next((each.corpus for each in inputs.values() if each.corpus), None)
        corpus = corpus or read_corpus(settings, checkpoint, texts, log.warner("text"), progress)
        conditions = conditions_of(corpus, settings, checkpoint, log)
    for text in corpus.notes:
        log.add(Note("text", text))
    settings = fitted_to_corpus(settings, corpus)
    seconds = log.seconds["read"]
    again = to_repeat(given)
    return Plan(settings, checkpoint, corpus, conditions, layers, log.notes, seconds, inputs, again)


def network_of(plan: Plan) -> Callable[[], Network]:
    """Loads the trained model on first need, so that a warm run loads no weights."""
    settings = plan.settings
    users = [*quantities_of(settings).values(), *analyses_of(settings).values()]
    head = any(each.needs_head for each in users)  # type: ignore[attr-defined]
    load = partial(trained_network, plan.checkpoint, settings.device, head)
    # A model that was loaded by name is held elsewhere, and must be free to go.
    return load if plan.checkpoint.module is None else cache(load)


def measure_plan(
    plan: Plan, network: Callable[[], Network], progress: Progress = no_progress
) -> RunData:
    """A plan can be measured many times, as a training loop does."""
    settings = plan.settings
    log = RunLog(progress, list(plan.notes))
    log.seconds["read"] = plan.seconds
    plan.check_disk([])
    store = _cache_for(plan, log)
    model = _TrainedModel(network, store, plan.conditions[0].weights_key, log)
    analyses = analyses_of(settings)

    # Hidden states to views to quantities, through the cache.
    entries = {}
    for condition in plan.conditions:
        quantities = quantities_of(settings, condition.name)
        for own in plan.inputs.values() if condition.name == "real" else []:
            quantities |= dict(islice(own.quantities.items(), 1))
        load = partial(_loaded, condition.build, log) if condition.build else model.load
        source = ModelSource(plan, condition.weights_key, load)
        stage = f"{condition.name} windows"
        entries[condition.name] = measure_samples(
            condition.samples, quantities, source, settings, store, log, stage
        )

    # Quantities to tables.
    windows = plan.conditions[0].windows
    layers_of = partial(model_layers, plan.checkpoint.blocks)
    measured = gathered(entries, windows, settings, layers_of, plan.checkpoint.vocabulary.spell)
    run = RunBuilder(measured, text_record(plan), log)

    # The analyses.
    inputs = inputs_of(plan)
    for name, analysis in analyses.items():
        context, key = _context(name, analysis, plan, measured, model)
        run.add(name, analysis, analysis.work(context))
        inputs.append(key)

    dequantized = bool(model.recall().get("dequantized", False))
    record = model_record(plan, measured.width, dequantized)
    return run.finish(
        record, inputs, entries.values(), training_loss=plan.checkpoint.losses, rerun=plan.rerun
    )


@dataclass
class _TrainedModel:
    """What only the weights show must also be said by a later run that loads none."""

    network: Callable[[], Network]
    cache: Cache
    weights_key: list[Any]
    log: RunLog
    facts: Entry | None = None

    def load(self) -> Network:
        network = _loaded(self.network, self.log)
        if self.facts is None:
            self.facts = {
                "warnings": np.array(network.warnings, str),
                "dequantized": np.array(network.dequantized),
            }
            self.cache.put(key_of("facts", self.weights_key), self.facts)
        return network

    def recall(self) -> Entry:
        if self.facts is None:
            self.facts = self.cache.get(key_of("facts", self.weights_key))
        if self.facts is None:
            self.load()
        assert self.facts is not None
        for text in self.facts["warnings"].tolist():
            self.log.add(warning("model", text))
        return self.facts


def _context(
    name: str,
    analysis: Analysis,
    plan: Plan,
    measured: Measured,
    model: _TrainedModel,
) -> tuple[Context, str]:
    """Return an analysis's context, and the key of all that it is given."""
    settings = plan.settings
    log = model.log
    source = ModelSource(plan, model.weights_key, model.load)
    inputs = plan.inputs.get(name) or Inputs(measured.windows)
    read = DeclaredSettings(settings, analysis.reads)
    declared = DeclaredSettings(settings, (*analysis.reads, *analysis.applies))
    key = key_of(
        [name, analysis.version, read],
        [source.key(inputs.windows), inputs.key],
        windows_key(measured.windows) if inputs.corpus or inputs.quantities else None,
        None if analysis.has_own_layers else measured.layers.numbers,
    )

    def cached(parts: list[Any], compute: Callable[[], Entry]) -> Entry:
        with log.timed(analysis.switch.partition("=")[0]), patch.dict(declared, read, clear=True):
            return model.cache.through(key_of(key, parts), compute)

    def measure(quantity: str, windows: list[Window], stage: str) -> dict[str, Entry]:
        wanted = {quantity: inputs.quantities[quantity]}
        found = measure_samples([windows], wanted, source, settings, model.cache, log, stage)
        return _by_view(found.whole_run, quantity)

    context = Context(
        settings=declared,
        inputs=inputs,
        layers=measured.layers,
        width=measured.width,
        entries=_by_view(measured.whole_run, next(iter(inputs.quantities), "")),
        log=log,
        network=model.load,
        cached=cached,
        measure=measure,
    )
    return context, key


def _by_view(whole_run: dict[str, Measurement], quantity: str) -> dict[str, Entry]:
    return {view: found[quantity] for view, found in whole_run.items() if quantity in found}


def _loaded(load: Callable[[], Network], log: RunLog) -> Network:
    with log.timed("load"):
        network = load()
    log.device = str(network.device)
    return network


def _cache_for(plan: Plan, log: RunLog) -> Cache:
    folder = plan.settings.cache.folder
    warn = log.warner("cache")
    if folder and plan.checkpoint.fingerprint is None:
        folder = None
        if plan.checkpoint.module is not None:
            warn("A loaded model is not cached, since it may change. Pass its id or folder.")
    return Cache(folder, warn, plan.settings.model.id)
