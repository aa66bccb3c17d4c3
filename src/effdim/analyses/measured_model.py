"""What every export does: find the model that a run measured, stage a folder, and write a card."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from effdim.errors import EffdimError, first_line
from effdim.messages.wording import counted
from effdim.models.checkpoint import Checkpoint, open_checkpoint, wrap_module
from effdim.models.exporting import NotExportable
from effdim.models.network import release_network
from effdim.models.settings import ModelSettings, model_name
from effdim.models.wrappers import unwrapped
from effdim.runs.data import RunData
from effdim.storage.folders import replacing_folder


@contextmanager
def staged(folder: Path, checkpoint: Checkpoint, what: str) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` if all goes well."""
    sources = [*(each.name for each in checkpoint.sources), checkpoint.settings.tokenizer]
    if any(each and Path(each).expanduser().resolve() == folder.resolve() for each in sources):
        raise EffdimError(f"{folder} holds the model that the run measured. Choose another folder.")
    if checkpoint.quantization:
        raise EffdimError(
            f"Cannot export {what}: its weights are quantised.\n"
            "Measure and export the unquantised model, then quantise that."
        )
    with replacing_folder(folder, "export") as staging:
        try:
            yield staging
        except NotExportable as reason:
            cause = str(reason).replace(str(staging), str(folder))
            raise EffdimError(f"Cannot export {what}: {cause}.\n{reason.remedy}") from None
        finally:
            release_network()


def card_opening(run: RunData, title: str, **metadata: str) -> str:
    """Return a model card's header and heading. It may be published, so it names no folder."""
    model = run.record.model
    metadata |= {"base_model": model.id} if model.commit else {}
    header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in metadata.items())
    name = model.id if model.commit else model_name(model.id)
    return f"---\n{header}---\n\n# {as_markdown(name)}: {title}\n"


def as_markdown(text: str) -> str:
    return re.sub(
        r"[\\`*_\[\]<>&|~#$!]|://|@",
        lambda found: "".join(f"\\{x}" for x in found[0]),
        " ".join(text.splitlines()),
    )


def measured_checkpoint(run: RunData, from_files: bool, model: Any, tokenizer: Any) -> Checkpoint:
    """`model` and `tokenizer` are as in `measure`, for a model that its id no longer finds."""
    measured = run.record.model
    settings = replace(run.settings.model, revision=measured.commit)
    if isinstance(tokenizer, str | os.PathLike):
        settings = replace(settings, tokenizer=os.fspath(tokenizer))
        tokenizer = None
    if isinstance(model, str | os.PathLike):
        moved = replace(settings, id=os.fspath(model), revision=None)
        checkpoint = open_checkpoint(moved, tokenizer)
    elif model is not None:
        checkpoint = wrap_module(unwrapped(model), tokenizer, settings)
    else:
        checkpoint = _by_its_id(run, from_files, settings, tokenizer)
    if (checkpoint.config.model_type, checkpoint.blocks) != (measured.type, measured.blocks):
        raise EffdimError(
            f"The run measured a {measured.type} of {counted(measured.blocks, 'block')}, which "
            f"{checkpoint.settings.id} is not. Name the measured model with model=."
        )
    return checkpoint


def _by_its_id(
    run: RunData, from_files: bool, settings: ModelSettings, tokenizer: Any
) -> Checkpoint:
    remedy = (
        "If it has moved, name its folder with model= or --model."
        if from_files
        else "The run measured a loaded model: pass that as model=, with tokenizer=."
    )
    was_a_folder = from_files and run.record.model.commit is None
    if was_a_folder and not os.path.isdir(os.path.expanduser(settings.id)):  # and is no hub id
        raise EffdimError(
            f"The export needs the model, and there is no folder {settings.id} from here.\n"
            "If it has moved, or the run began in another folder, name it with model= or --model."
        )
    try:
        checkpoint = open_checkpoint(settings, tokenizer)
    except EffdimError as error:
        raise EffdimError(f"The export needs the model. {first_line(error)}\n{remedy}") from None
    if from_files and checkpoint.fingerprint != run.record.model.fingerprint:
        raise EffdimError(
            f"The files of {settings.id} have changed since the run. Run it again, or name a copy "
            "of the measured model with model= or --model."
        )
    return checkpoint
