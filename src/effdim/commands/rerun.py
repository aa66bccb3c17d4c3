"""Repeat a run, with the model and the text that it had, from any folder."""

import argparse
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from effdim.console.terminal import say
from effdim.errors import EffdimError, first_line
from effdim.messages.credentials import MASK
from effdim.runs.earlier_formats import record_in
from effdim.runs.files import read_info
from effdim.runs.record import Record
from effdim.settings import Settings, TrackingSettings, declarations
from effdim.sweep.checkpoints import opened
from effdim.sweep.mistakes import as_value
from effdim.tracking.fetch import fetch_record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder, or an MLflow run's id")
    parser.add_argument("changes", nargs="*", metavar="key=value", help="settings to change")
    parser.add_argument("--uri", help="the store of that id; default: as for tracking.uri")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep the changes")


def run(options: argparse.Namespace) -> int:
    changes = dict(word.lstrip("+~").partition("=")[::2] for word in options.changes)
    record, values = _stored(options.run, options.uri or changes.get("tracking.uri"))
    if record.model.type == "states":
        raise EffdimError("This run measured given arrays. Pass them to effdim.from_states again.")
    if not changes.keys() & {"model", "model.id"}:
        _check_found(record, values)
    if not changes.keys() & {"dataset", "dataset.source"}:
        _check_text_found(values)
    _check_unchanged(record, values, changes)
    values |= _names_that_hold(record, values)
    if changes.keys() & {"model.id", "model.revision"}:
        values |= {"model.revision": None, "model.step": None}
    # A group's option would lose to a value of its keys.
    replaced = tuple(f"{key}." for key in changes)
    kept = [
        f"{'+' if key.startswith('factors.') else ''}{key}={as_value(value)}"
        for key, value in values.items()
        if not f"{key}.".startswith(replaced)
        and (key not in declarations() or value != declarations()[key].default)
    ]
    sys.argv[1:] = ["-m"] * options.multirun + kept + options.changes
    return int(resolve_name("effdim.run:sweep")())


def _stored(run: str, uri: str | None) -> tuple[Record, dict[str, Any]]:
    """Return the record, and the settings that repeat it."""
    tracking = {}
    if os.path.exists(run) or not re.fullmatch("[0-9a-f]{32}", run):
        record = record_in(read_info(Path(run).expanduser()))
    else:
        with TemporaryDirectory() as scratch:
            experiment = fetch_record(TrackingSettings(uri), run, Path(scratch))
            record = record_in(read_info(Path(scratch)))
        tracking = {"tracking.experiment": experiment}
    values = {
        key: value
        for key, value in record.settings.flat().items()
        if key not in declarations() or declarations()[key].affects_result or key == "name"
    }
    values["model.revision"] = record.model.commit
    return record, values | record.rerun | tracking | {"tracking.uri": uri}


def _names_that_hold(record: Record, values: dict[str, Any]) -> dict[str, Any]:
    """Return the run's own paths and revision, where they still lead to what it measured."""
    own = record.settings.flat()
    names = {x: own[x] for x in record.rerun if os.path.abspath(str(own[x])) == values[x]}
    with suppress(EffdimError):
        if (
            record.model.commit
            and opened(record.settings.model).fingerprint == record.model.fingerprint
        ):
            names["model.revision"] = own["model.revision"]
    return names


def _check_found(record: Record, values: dict[str, Any]) -> None:
    """Check that the weights of a loaded model were saved, by the training that measured them."""
    if record.model.fingerprint:
        return
    with suppress(OSError, ValueError, KeyError):
        state = json.loads(Path(values["model.id"], "trainer_state.json").read_bytes())
        if state["stateful_callbacks"]["effdim"]["training"] == record.training:
            values["model.revision"] = None
            return
    where = f", and its weights are not in {values['model.id']}" if record.training else ""
    raise EffdimError(f"The run measured a loaded model{where}. Name a copy with model.id=.")


def _check_text_found(values: dict[str, Any]) -> None:
    if values["dataset.source"] == "text":
        raise EffdimError("The run's text was given in Python. Name a copy with dataset.source=.")
    if MASK in values["dataset.source"]:
        raise EffdimError("The text's URL was stored without its secrets. Add dataset.source=.")


def _check_unchanged(record: Record, values: dict[str, Any], changes: dict[str, str]) -> None:
    """Check the model's files, and that the stored settings still give the stored tokens."""
    from effdim.measuring.provenance import text_record
    from effdim.study import prepare

    places = {key: changes[key] for key in ("model.id", "dataset.source") if key in changes}
    if changes.keys() & {"model", "dataset"} or ("model.id" in places and record.model.fingerprint):
        places = {}  # another is meant, and the run's own shows whether the text has changed
    settings = Settings()
    for key, value in (values | places).items():
        settings.assign(key, value)
    is_meant = changes.keys() & {"dataset", "dataset.source"}
    try:
        checkpoint = opened(settings.model)
        text = text_record(prepare(settings, checkpoint))
    except EffdimError as error:
        if is_meant or changes.keys() & {"model", "model.id"}:
            return  # the run itself will say what is wrong with the new one
        raise EffdimError(
            f"{first_line(error)}\nIf it has moved, name it with model.id= or dataset.source=."
        ) from None
    is_own_model = not changes.keys() & {"model", "model.id"}
    if is_own_model and record.model.fingerprint not in (None, checkpoint.fingerprint):
        raise EffdimError(
            f"The files of {settings.model.id} have changed since the run. Name a copy of the "
            "measured model with model.id=."
        )
    if text.token_ids_sha256 == record.text.token_ids_sha256:
        say(f"The run's own {'text and model are' if is_own_model else 'text is'} unchanged.")
    elif is_meant:
        say("This text gives other windows than the run had.", "warning")
    else:
        raise EffdimError(
            f"The text {settings.dataset.source} has changed since the run. Name a copy of the "
            "measured text, or this one, with dataset.source=."
        )
