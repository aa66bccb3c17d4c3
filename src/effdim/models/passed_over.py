"""What a checkpoint holds, and transformers would leave aside without a word."""

from collections.abc import Iterator
from typing import Any

import transformers

from effdim.models.location import CHOOSE_WHOLE_MODEL, WEIGHT_FILES, Location


def own_classes(config: Any) -> dict[str, str]:
    """The model classes that come with a checkpoint, by the Auto class that loads each."""
    classes = getattr(config, "auto_map", None) or {}
    return {auto: path for auto, path in classes.items() if auto.startswith("AutoModel")}


def passed_over(config: Any, location: Location, adapter: Location | None) -> Iterator[str]:
    if adapter and adapter.holds_whole_model():
        yield (
            f"{adapter.name} holds both a whole model and an adapter. The adapter is measured, on "
            f"its base {location.name}, as peft would load it. {CHOOSE_WHOLE_MODEL}"
        )
    saved = next(iter(config.architectures or []), None)
    if own_classes(config):
        if not location.trust_remote_code:
            yield (
                f"The checkpoint comes with its own code, but the stock {config.model_type} class "
                "is measured. If they differ, read the code and add model.trust_remote_code=true."
            )
    elif saved and saved not in transformers.__all__:
        yield (
            f"The checkpoint was saved as {saved}, whose code it lacks, so the stock "
            f"{config.model_type} class is measured. If they differ, pass the loaded model."
        )
    present = [] if location.commit else list(filter(None, map(location.file, WEIGHT_FILES)))
    for other in present[1:]:
        are_shards = other.name == f"{present[0].name}.index.json"
        if are_shards or other.stat().st_mtime > present[0].stat().st_mtime:
            yield (
                f"The folder holds two sets of weights. {present[0].name} is measured, but "
                f"{other.name} may be newer. Remove the one that is out of date."
            )
