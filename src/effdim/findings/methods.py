"""How a stored run was made, as a paragraph for a paper."""

from collections.abc import Iterator, Sequence

from effdim.findings.displays import displays_of
from effdim.geometry.statistics import MIN_SAMPLES_FOR_INTERVAL, MIN_SAMPLES_FOR_P
from effdim.geometry.views import SINK_RATIO
from effdim.messages.wording import as_text, counted
from effdim.models.settings import quantization_name
from effdim.runs.data import RunData
from effdim.runs.layers import layer_words

_VIEWS = {
    "raw": "all rows, unscaled",
    "no_sinks": "without sink tokens, which are a window's first token, special tokens, and any "
    f"whose norm is over {SINK_RATIO:g} times the window's median in some layer",
    "standardized": "with each column scaled to unit variance",
    "unit_rows": "with each row scaled to unit length",
}
_CONTROLS = {
    "shuffled": "the same tokens in a random order",
    "block": "the same tokens with blocks of {} in a random order",
    "reversed": "the same tokens, last to first",
    "random_tokens": "tokens drawn uniformly from the vocabulary",
    "untrained": "the same text through the same architecture with random weights",
    "given": "a second set of states",
    "none": "none",
}
_SITES = {
    "residual": "the residual stream",
    "normed": "the residual stream, passed through any final norm,",
    "attention": "the attention's output",
    "mlp": "the MLP's output",
}
_ROWS = {
    "all": "Each token gave one row",
    "mean": "Each window gave one row, the mean of its tokens' states",
    "last": "Each window gave one row, its last token's state",
    "first": "Each window gave one row, its first token's state",
}


def methods(run: RunData) -> str:
    is_model = run.record.model.type != "states"
    source = [*_model(run), *_text(run), *_rows(run)] if is_model else [_states(run)]
    own = [
        sentence
        for display in displays_of(run)
        for sentence in (display.method, *display.methods(run))
        if sentence
    ]
    return " ".join([*source, *_counting(run), *_inference(run), *own, _software(run)])


def view_words(view: str) -> str:
    return ", and ".join(_VIEWS.get(part, part) for part in view.split("."))


def control_words(kind: str, block_size: int | None = None) -> str:
    return _CONTROLS.get(kind, kind).format(block_size)


def _states(run: RunData) -> str:
    record = run.record
    return (
        f"We measured the states of {record.settings.model.id} in "
        f"{layer_words(run.layers, run.layers.numbers)}: {counted(record.text.samples, 'sample')} "
        f"of {counted(record.text.longest_window, 'row')} of width {record.model.width}."
    )


def _model(run: RunData) -> Iterator[str]:
    model = run.settings.model
    found = run.record.model
    aspects = [
        (True, f"{counted(found.blocks, 'block')}; {model.dtype}"),
        (model.revision, f"revision {model.revision}"),
        (found.commit, f"commit {str(found.commit)[:10]}"),
        (model.step is not None, f"training step {model.step}"),
        (model.tokenizer, f"the tokenizer of {model.tokenizer}"),
        (model.trust_remote_code, "its own code"),
        (model.trust_remote_code is False, "transformers' stock class"),
        (model.tf32, "TF32 allowed"),
        (found.quantization, f"quantised: {quantization_name(found.quantization)}"),
    ]
    site = run.settings.site
    place = _SITES.get(site, f"the output of each block's {site.removeprefix('module:')}")
    yield (
        f"We measured {model.id}{_aside(aspects)}, reading {place} in "
        f"{layer_words(run.layers, run.layers.numbers)}, of width {found.width}."
    )


def _text(run: RunData) -> Iterator[str]:
    settings = run.settings
    dataset = settings.dataset
    date = run.record.text.chat_date
    aspects = [
        (dataset.source.startswith("bundled:"), "model-written"),
        (dataset.field, f"the field {dataset.field}"),
        (dataset.label, f"labelled by {dataset.label}"),
        (dataset.only is not None, f"only the records labelled {as_text(dataset.only)}"),
        (dataset.encoding, f"read as {dataset.encoding}"),
        (dataset.newlines == "keep", "with its own line ends"),
        (dataset.start_at, f"from the words {dataset.start_at!r}"),
        (settings.sample.offset, f"after skipping {counted(settings.sample.offset, 'token')}"),
        (dataset.prefix, f"each record after the prefix {dataset.prefix!r}"),
        (date, f"with the date {date} in the chat template"),
    ]
    yield f"The text was {dataset.source}{_aside(aspects)}."
    yield _windows(run)


def _aside(aspects: Sequence[tuple[object, str]]) -> str:
    """Return the words of those that apply, in brackets."""
    details = [words for applies, words in aspects if applies]
    return f" ({'; '.join(details)})" if details else ""


def _windows(run: RunData) -> str:
    settings = run.settings
    sample = settings.sample
    text = run.record.text
    pool = counted(sample.pool, "window")
    size = f"{text.longest_window} tokens"
    skipped = ""
    if not settings.dataset.pack:
        least = settings.dataset.min_tokens
        skipped = f" Records under {least} tokens were left out." if least > 1 else ""
        size = f"one record each, cut at {sample.length} tokens"
    order = "taken in order"
    if "random" in (text.draw, sample.draw):
        order = "drawn at random" if text.is_from_all else "drawn at random from its first part"
    elif sample.stride:
        order = f"starting {counted(sample.stride, 'token')} apart"
    return (
        f"It gave {counted(text.samples, 'sample')}, {order}, of {pool} of {size} "
        f"({counted(text.tokens, 'token')} in all).{skipped}"
    )


def _rows(run: RunData) -> Iterator[str]:
    sample = run.settings.sample
    model = run.record.model
    if model.prefix_tokens:
        yield f"Each window began with {' '.join(model.prefix_tokens)}."
    elif run.settings.model.bos == "never":
        yield "No special token was put before a window."
    if model.suffix_tokens:
        yield f"Each window ended with {' '.join(model.suffix_tokens)}."
    limits = []
    if sample.tokens != "all":
        limits.append(f"the {sample.tokens}'s tokens")
    if sample.positions:
        limits.append(f"positions {sample.positions[0]} to {sample.positions[1] - 1}")
    only = f", counting only {' at '.join(limits)}" if limits else ""
    yield f"{_ROWS[sample.rows]}{only}."


def _counting(run: RunData) -> Iterator[str]:
    settings = run.settings
    yield (
        "A layer's effective dimensionality is the fewest principal components of a sample's "
        f"centred rows that hold {100 * settings.threshold:g}% of their variance, computed in "
        "float64."
    )
    views = "; ".join(f"{view} ({view_words(view)})" for view in settings.views)
    yield f"It was taken in the view{'s' if len(settings.views) > 1 else ''} {views}."
    if run.record.extra_code:
        names = ", ".join(map(str, settings.metrics.extra))
        yield f"Our own functions of the spectrum were {names}."


def _inference(run: RunData) -> Iterator[str]:
    control = run.settings.control
    samples = len(run.record.text.units)
    if run.record.text.copies:
        yield f"Only {samples} of the samples differed, and their copies were counted once."
    if control.kind != "none":
        yield f"Each sample's control was {control_words(control.kind, control.block_size)}."
    if samples >= MIN_SAMPLES_FOR_INTERVAL:
        yield "Counts are means over samples, with pointwise 95% t intervals."
    if control.kind != "none" and samples >= MIN_SAMPLES_FOR_P:
        yield (
            "The paired gap to the control was tested two-sided at the 5% level, by flipping the "
            "signs of whole samples, with the max-T correction across layers."
        )


def _software(run: RunData) -> str:
    versions = run.record.versions
    names = ["numpy"] if run.record.model.type == "states" else ["torch", "transformers"]
    libraries = " and ".join(f"{name} {versions[name]}" for name in names if name in versions)
    return f"We used effdim {versions['effdim']} with {libraries}, and seed {run.settings.seed}."
