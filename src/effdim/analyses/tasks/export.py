"""Writing a scored vector as a sentence-transformers folder, and checking that folder."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from effdim.analyses.measured_model import as_markdown, card_opening, measured_checkpoint, staged
from effdim.analyses.tasks import display
from effdim.analyses.tasks.tables import AXES, FACTS, SCORES, stored_map
from effdim.corpus.settings import dataset_name
from effdim.errors import EffdimError
from effdim.geometry.arrays import row_norms
from effdim.geometry.bases import WHOLE, at_unit_length
from effdim.geometry.views import VIEWS
from effdim.messages.checks import check_choice
from effdim.messages.wording import as_text, counted
from effdim.models.checkpoint import Checkpoint
from effdim.models.embedder import POOLINGS, TASKS, embedder_of
from effdim.models.embedder_export import add_map, add_normalize, cut_embedder, saved_and_encoded
from effdim.models.exporting import NotExportable
from effdim.runs.data import RunData

TOLERANCE = 1e-4  # in any coordinate, of a vector's length


def export_embedder(
    run: RunData,
    folder: Path,
    choice: str | None = None,
    model: Any = None,
    tokenizer: Any = None,
    **place: Any,
) -> str:
    """`place` is any of layer, basis, k and view. With neither that nor a choice, it is `best`."""
    row = _row_of(run, choice, {key: x for key, x in place.items() if x is not None})
    facts = run.arrays[FACTS.name]
    texts = json.loads(facts["texts"].tobytes())
    _check_exportable(run, row, has_texts=bool(texts))
    opening = f"{row['view']}/{row['layer']}/"
    arrays = run.arrays[AXES.name]
    stored = {x.removeprefix(opening): arrays[x] for x in arrays if x.startswith(opening)}
    fitted = stored_map(row["basis"], stored)
    mean = fitted.mean
    projection = fitted.matrix(row["k"])
    vector = display.vector_name(row)

    checkpoint = measured_checkpoint(run, bool(facts["from_files"]), model, tokenizer)
    with (
        staged(folder, checkpoint, f"{vector} of {run.settings.model.id}") as staging,
        TemporaryDirectory(dir=staging.parent) as scratch,
    ):
        embedder = _as_scored(checkpoint, run, row["layer"], list(texts), Path(scratch))
        scaling = VIEWS[row["view"]].scaling
        is_mapped = row["basis"] != WHOLE or scaling == "standardized"
        if scaling == "unit_rows":
            add_normalize(embedder)
        if is_mapped:
            add_map(embedder, mean, projection)
        # An embedder's whole vector stays as it was. The others were scored at unit length.
        is_unit = not facts.get("is_dot", False) and (
            is_mapped or not str(facts.get("pooling", ""))
        )
        if is_unit:
            add_normalize(embedder)
        encoded = saved_and_encoded(embedder, staging, texts, checkpoint)
        scored = {x: fitted(stored[x], row["k"]) for x in texts}
        scored = {x: at_unit_length(each) if is_unit else each for x, each in scored.items()}
        difference = _checked_difference(encoded, scored, checkpoint)
        mapping = {"mean": mean, "projection": projection}
        mapping = {name: np.ascontiguousarray(x, np.float32) for name, x in mapping.items()}
        save_file(mapping, staging / "projection.safetensors")
        (staging / "README.md").write_text(_model_card(run, row, is_unit), "utf-8")
    count = sum(map(len, texts.values()))
    return (
        f"Wrote {folder}: {vector}, with a test score of {row['score']:.3f}. Loaded back, it gives "
        f"the scored vectors of {counted(count, 'text')} to within {difference:.0e}."
    )


def _row_of(run: RunData, choice: str | None, place: dict[str, Any]) -> dict[Any, Any]:
    choices = display.choices_of(run)
    for key in place.keys() - {"view", "layer", "basis", "k"}:
        raise EffdimError(f"A task's export has no {key}. Give a choice, or a layer, basis and k.")
    if choice is not None and place:
        raise EffdimError("Give either a choice, or a layer, a basis and k.")
    if not place:
        choice = "best" if choice is None else choice
        check_choice("choice", choice, *choices)
        return choices[choice]
    usual = {key: choices["default"][key] for key in ("view", "layer")}
    if "k" not in place:
        usual["basis"] = "none"
    wanted = usual | place
    rows = run.tables[SCORES.name]
    for key in ("view", "layer", "basis", "k"):
        scored = rows[key].unique().tolist()
        if key not in wanted and scored[1:]:
            raise EffdimError(f"Name the {key} too: one of {as_text(scored)}.")
        rows = rows[rows[key] == wanted.get(key, scored[0])]
        if rows.empty:
            raise EffdimError(
                f"The run did not score {key}={wanted[key]} there. Use one of {as_text(scored)}, "
                "or run the task again with it."
            )
    return rows.to_dict("records")[0]


def _check_exportable(run: RunData, row: dict[Any, Any], has_texts: bool) -> None:
    settings = run.settings
    model = settings.model
    is_normed = not run.layers.has_final_norm or row["layer"] > run.layers.blocks
    is_output = settings.site == "normed" or (settings.site == "residual" and is_normed)
    obstacles = [
        (VIEWS[row["view"]].masks_sinks, "leave out sinks", "'views=[raw]'"),
        (not is_output, f"give this layer at site={settings.site}", "site=normed"),
        (settings.sample.positions, "leave out positions", "sample.positions=null"),
        (model.bos != "auto", "change its tokenizer's special tokens", "model.bos=auto"),
        (model.is_16_bit, f"repeat the rounding of {model.dtype}", "model.dtype=float32"),
        (not has_texts, "take token ids or conversations", "a column of text"),
    ]
    for applies, what, setting in obstacles:
        if applies:
            raise EffdimError(
                f"An exported embedder cannot {what}, so it would not give the scored vectors.\n"
                f"Run the task with {setting}."
            )


def _as_scored(
    checkpoint: Checkpoint, run: RunData, layer: int, methods: list[str], scratch: Path
) -> Any:
    """Return the SentenceTransformer that gives the layer's x."""
    settings = run.settings
    facts = run.arrays[FACTS.name]
    own = embedder_of(checkpoint)
    is_earlier = "pooling" not in facts
    if own and (is_earlier or str(facts["pooling"]) == POOLINGS[settings.sample.rows]):
        own = own.with_rows(settings.sample.rows)
    if own and is_earlier:  # its x ended with the modules that it lists, and had no chat template
        after = [each for each in own.after if type(each).__name__ != "Dropout"]
        own = replace(own, after=after[: 1 + len(facts["modules"])])
    model = cut_embedder(
        checkpoint, own, min(layer, checkpoint.blocks), settings.sample.rows, scratch
    )
    if is_earlier:
        model[0].modality_config.pop("message", None)
    model.max_seq_length = settings.sample.length
    for method in methods:
        prefix = settings.task.query_prefix if method == "encode_query" else settings.dataset.prefix
        name = TASKS[method] or "scored"
        if (prefix or None) != (own and own.prompt(method)):
            model.prompts[name] = prefix or ""
            model.default_prompt_name = model.default_prompt_name if TASKS[method] else name
    return model


def _checked_difference(
    encoded: dict[str, np.ndarray], scored: dict[str, np.ndarray], checkpoint: Checkpoint
) -> float:
    difference = float(
        max(np.abs(encoded[x] - y).max() / max(1, row_norms(y).max()) for x, y in scored.items())
    )
    if difference <= TOLERANCE:
        return difference
    remedy = "Export the model as it was measured: the same weights, without hooks or model.tf32."
    if getattr(checkpoint.config, "is_encoder_decoder", False):
        remedy = "Its encoder was scored, and sentence-transformers may run its decoder too."
    raise NotExportable(
        f"loaded back, its vectors are up to {difference:.2g} from the scored ones", remedy
    )


def _model_card(run: RunData, row: dict[Any, Any], is_unit: bool) -> str:
    """It may be published, so it names no folder and quotes none of the data."""
    blocks = run.record.model.blocks
    rows = [row | {"choice": "**this model**"}, *display.choices_of(run).values()]
    table = "\n".join(
        f"| {each['choice']} | {display.vector_name(each, len(run.settings.views) > 1)} "
        f"| {each['validation']:.4f} | {each['score']:.4f} "
        f"| {each['low']:.4f} to {each['high']:.4f} |"
        for each in rows
    )
    calls = 'vectors = model.encode(["A text."])'
    if run.settings.task.kind == "retrieval":
        calls = (
            'documents = model.encode_document(["A document."])\n'
            'queries = model.encode_query(["A query?"])'
        )
    data = as_markdown(dataset_name(run.settings.dataset.source))
    if run.settings.task.test is not None:
        data += f", tested on {as_markdown(dataset_name(run.settings.task.test))}"
    x = "the layer's vector as the original model's `encode` would give it"
    if "pooling" not in run.arrays[FACTS.name]:
        x = "the layer's pooled vector **before any `Normalize`**"
    if VIEWS[row["view"]].scaling == "unit_rows":
        x = "the layer's pooled vector **at unit length**"
    metadata = {"library_name": "sentence-transformers", "pipeline_tag": "sentence-similarity"}
    return f"""{card_opening(run, display.vector_name(row), **metadata)}
The model is cut after layer {min(row["layer"], blocks)} of {blocks}, and gives vectors of
{row["k"]} dimensions. Its weights are not retrained, and keep their licence.

```python
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("path/to/this/folder")
{calls}
```

Any prefix that the texts were scored with is added for you.

## Scores

{display.score_label(run)} with {data}:

| Choice | Vector | Validation | Test | 95% interval |
|---|---|---|---|---|
{table}

## Method

{as_markdown(" ".join(display.methods(run)))}

Measured and exported with effdim {run.record.versions["effdim"]}.

## Vectors that are already stored

`projection.safetensors` holds `mean` and `projection`. With `x` {x},
this model gives `(x - mean) @ projection`{" at unit length" * is_unit}.
"""
