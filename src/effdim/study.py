"""The pipeline after `prepare`: hidden states, views, quantities, tables."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from effdim.analyses.projection.work import run_ablation
from effdim.api.result import Result
from effdim.measuring.assembly import Subject, assemble, kept_arrays
from effdim.measuring.log import Journal
from effdim.measuring.loop import measure_condition
from effdim.measuring.plan import Plan
from effdim.measuring.provenance import inputs_of, model_record, text_record
from effdim.messages import Progress, Warn, no_progress
from effdim.models.network import Network, trained_network
from effdim.runs.layers import model_layers
from effdim.storage.cache import Cache, key_of


def network_of(plan: Plan) -> Callable[[], Network]:
    """Loads the trained model on first need, so that a warm run loads no weights."""
    head = plan.settings.ablation.kind != "none"
    return cache(partial(trained_network, plan.checkpoint, plan.settings.device, head))


def measure_plan(
    plan: Plan, network: Callable[[], Network], progress: Progress = no_progress
) -> Result:
    """A plan can be measured many times, as a training loop does."""
    settings, journal = plan.settings, Journal(progress, list(plan.warnings), plan.corpus.notes)
    journal.seconds["read"] = plan.seconds
    plan.check_disk([])
    store = _cache_for(plan, journal.warn)

    # Hidden states to views to quantities, through the cache.
    measured, remarks = {}, key_of("remarks", plan.conditions[0].weights.key)
    network = cache(partial(_with_remarks_kept, network, store, remarks, journal.warn))
    for condition in plan.conditions:
        load = partial(_loaded, condition.weights.build or network, journal)
        measured[condition.name] = measure_condition(plan, condition, load, store, journal)
    analyses = {}
    if plan.ablation_windows:
        analyses = run_ablation(plan, partial(_loaded, network, journal), store, journal)
    for message in (store.get(remarks) or {}).get("warnings", ()):
        journal.warn(str(message))

    # Quantities to tables.
    spectrum = measured["real"].samples[0][settings.views[0]]["spectrum"]
    subject = Subject(
        model=model_record(plan, int(spectrum["width"])),
        text=text_record(plan),
        layers=model_layers(plan.checkpoint.blocks, settings.site, len(spectrum["values"])),
        inputs=inputs_of(plan),
        losses=plan.checkpoint.losses,
        spell=cache(plan.checkpoint.vocabulary.spell),
    )
    measurements = {name: each.samples for name, each in measured.items()}
    kept = kept_arrays(measured["real"].whole_run, plan.conditions[0].windows, subject)
    return Result(**assemble(settings, subject, measurements, analyses, journal), kept=kept)


def _loaded(load: Callable[[], Network], journal: Journal) -> Network:
    with journal.timed("load"):
        network = load()
    journal.device = str(network.device)
    return network


def _with_remarks_kept(load: Callable[[], Network], store: Cache, key: str, warn: Warn) -> Network:
    """What only the weights show must also be said by a later run that loads none."""
    network = load()
    for message in network.warnings:
        warn(message)
    if network.warnings:
        store.put(key, {"warnings": np.array(network.warnings)})
    return network


def _cache_for(plan: Plan, warn: Warn) -> Cache:
    folder = plan.settings.cache.folder
    if folder and plan.checkpoint.fingerprint is None:
        warn(
            "The cache is not used: the model has hooks, adapters, code of its own or offloaded "
            "weights."
        )
        folder = None
    return Cache(folder, warn)
