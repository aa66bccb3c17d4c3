"""The pipeline: text, windows, control, hidden states, view, spectrum, metrics, profile."""

from effdim.ablation.search import run_ablation
from effdim.measuring.plan import ablation_windows, control_samples, fitted_to_model, real_samples
from effdim.measuring.provenance import run_record
from effdim.measuring.schedule import measure_condition
from effdim.measuring.workspace import Progress, Workspace
from effdim.models.checkpoint import Checkpoint
from effdim.result import Result
from effdim.results.labels import layer_names
from effdim.results.notes import ceiling_warnings, notes_on
from effdim.results.tables import profile_table, samples_table, sinks_table
from effdim.settings import Settings


def run_study(
    settings: Settings,
    checkpoint: Checkpoint,
    texts: list[str] | None = None,
    progress: Progress | None = None,
) -> Result:
    """One run. `texts` stands in for `dataset.source`, a string a record."""
    settings = fitted_to_model(settings, checkpoint)
    work = Workspace(settings, checkpoint, progress)

    # Text to windows to control. Every mistake that can show without the weights shows here.
    with work.timed("read"):
        held_back = ablation_windows(work, texts) if settings.ablation.kind != "none" else []
        corpus = real_samples(work, texts)
        conditions = {"real": corpus.samples}
        if settings.control.kind != "none":
            conditions["control"] = control_samples(work, corpus.samples)

    # Hidden states to views to spectra, through the cache.
    measurements = {name: measure_condition(work, name, each) for name, each in conditions.items()}
    ablation, functional = run_ablation(work, held_back) if held_back else (None, None)

    # Metrics to profile.
    first = measurements["real"][0][settings.views[0]]
    blocks = checkpoint.blocks
    layers = layer_names(blocks, settings.site, final_norm=len(first.spectrum) == blocks + 2)
    table = samples_table(measurements, conditions, settings.views, layers, settings.threshold)
    profile = profile_table(table)
    sinks = sinks_table(measurements, checkpoint.vocabulary.decode)
    work.warnings += ceiling_warnings(table)
    notes = notes_on(measurements, table, profile, sinks, settings.sample.rows)

    spectra = {
        f"{condition}/{view}/{number}": sample[view].spectrum
        for condition, measured in measurements.items()
        for view in settings.views
        for number, sample in enumerate(measured)
    }
    info = run_record(work, corpus, conditions, held_back, int(first.width), notes)
    return Result(table, profile, sinks, spectra, info, ablation, functional)
