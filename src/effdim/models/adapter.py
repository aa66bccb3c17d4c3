"""A saved peft adapter: what it asks of its base, and putting it on as peft would."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from safetensors import safe_open

from effdim.errors import EffdimError
from effdim.models.location import ADAPTER_CONFIG, Location

_TASK_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
# These change the base's weights in a way that loading cannot repeat. peft repeats the others
# that change them: exact PiSSA, OLoRA and LoftQ.
_UNREPEATABLE = {
    "pissa_niter": "a random decomposition",
    "corda": "statistics of data",
    "astra": "statistics of data",
    "lora_ga": "gradients on data",
}
_WRAPPERS = re.compile(r"\.(base_layer|token_adapter|modules_to_save|original_module)(?=\.)")
_CLASSIFIER = re.compile(
    r".*\.(score|classifier|classification_head|qa_outputs)(\.out_proj)?(\.lora_B)?\.weight"
)


@dataclass(frozen=True)
class Adapter:
    location: Location
    config: dict[str, Any]
    shapes: dict[str, list[int]]  # of its tensors, named without peft's wrappers
    embeddings: int | None  # how many tokens have one, if it says so itself

    @property
    def predicts_tokens(self) -> bool:
        return self.config.get("task_type") in (None, "CAUSAL_LM")

    @property
    def replicated_blocks(self) -> int | None:
        spans = self.config.get("layer_replication")
        return sum(stop - start for start, stop in spans) if spans else None

    @property
    def labels(self) -> int | None:
        """How many outputs its classifier has, which its config does not record."""
        sizes = [shape[0] for name, shape in self.shapes.items() if _CLASSIFIER.fullmatch(name)]
        return sizes[0] if sizes else None

    def class_names(self, saved: str) -> list[str]:
        """The classes that it may have been trained on, for one of which its weights are named."""
        task = self.config.get("task_type") or ""
        if task == "FEATURE_EXTRACTION":  # embedders are trained with the head on, too
            return ["AutoModel", saved]
        trained_on = (self.config.get("auto_mapping") or {}).get("base_model_class", saved)
        return [_TASK_CLASSES.get(task, trained_on)]


def open_adapter(location: Location, base_config: Any) -> Adapter:
    """Reads no weights, only their shapes."""
    config = location.json(ADAPTER_CONFIG)
    method = str(config.get("init_lora_weights"))
    for start, source in _UNREPEATABLE.items():
        if method.startswith(start):
            raise EffdimError(
                f"The adapter {location.name} was initialised with {method}, which changed its "
                f"base by {source} that it does not hold.\nPass the trained model itself, or save "
                "it after merge_and_unload(), or with path_initial_model_for_weight_conversion."
            )
    shapes = {_WRAPPERS.sub("", name): shape for name, shape in _saved_shapes(location).items()}
    embeddings = _embeddings(config, shapes, base_config, location.trust_remote_code)
    return Adapter(location, config, shapes, embeddings)


def resize_for(adapter: Adapter, model: Any) -> list[torch.Tensor]:
    """Gives the base the adapter's vocabulary. Returns the weights that this leaves made up."""
    if adapter.embeddings in (None, model.get_input_embeddings().weight.shape[0]):
        return []
    has_grown = adapter.embeddings > model.get_input_embeddings().weight.shape[0]
    model.resize_token_embeddings(adapter.embeddings, mean_resizing=False)
    head = model.get_output_embeddings()
    if not has_grown or head is None or head.weight is model.get_input_embeddings().weight:
        return []
    return [] if _saved_rows(adapter.shapes, model, head) else [head.weight]


def with_adapter(adapter: Adapter, model: Any, device: torch.device) -> Any:
    """Not merged, so that it computes what it did in training, to the last digit."""
    import peft

    location = adapter.location
    where = {"revision": location.commit, "local_files_only": location.offline}
    config = peft.PeftConfig.from_pretrained(location.name, **where)
    config.inference_mode = True
    renamed = None
    if not config.is_prompt_learning:
        renamed = getattr(model, "_checkpoint_conversion_mapping", None)
    # As PeftModel.from_pretrained does, but tensors that find no place are an error here.
    kind = peft.MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(config.task_type, peft.PeftModel)
    adapted = kind(model, config)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Found (missing|unexpected) adapter keys")
        report = adapted.load_adapter(
            location.name, "default", torch_device=str(device), key_mapping=renamed, **where
        )
    strays = [key for key in report.unexpected_keys if not _is_copy(key, adapted)]
    strays += report.missing_keys
    if strays:
        raise EffdimError(
            f"The adapter {location.name} does not fit its base, {model.name_or_path}: "
            f"{strays[0]} is in only one of them.\n"
            f"Check base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    return adapted.eval()


def replicate_blocks(adapter: Adapter, model: Any) -> None:
    """The adapter's architecture, without its weights."""
    from peft.tuners.tuners_utils import replicate_layers

    if adapter.replicated_blocks:
        replicate_layers(model, adapter.config["layer_replication"])


def _is_copy(key: str, model: Any) -> bool:
    """Along with the embeddings, peft saves their wrappers' weights again, under other names."""
    wrapper = re.match(r"(.*\.(modules_to_save|token_adapter))\.", key)
    return wrapper is not None and wrapper[1] in dict(model.named_modules(remove_duplicate=False))


def _saved_shapes(location: Location) -> dict[str, list[int]]:
    path = location.file("adapter_model.safetensors")
    if path:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_slice(name).get_shape() for name in names}
    path = location.file("adapter_model.bin")
    if path:
        tensors = torch.load(path, map_location="meta", weights_only=True)
        return {name: list(tensor.shape) for name, tensor in tensors.items()}
    raise EffdimError(
        f"{location.name} has an {ADAPTER_CONFIG}, but no adapter_model.safetensors.\n"
        "Save the adapter again, or remove that config if the folder holds a whole model."
    )


def _embeddings(
    config: dict[str, Any], shapes: dict[str, list[int]], base_config: Any, own_code: bool
) -> int | None:
    """By its tensors. Its tokenizer would miss padding, and count tokens that were never saved."""
    try:
        with torch.device("meta"):
            base = transformers.AutoModel.from_config(base_config, trust_remote_code=own_code)
        table = base.get_input_embeddings()
        size = table.weight.shape[0]
    except Exception:
        return None  # loading the weights will say what is wrong
    saved = _saved_rows(shapes, base, table)
    if saved:
        return saved
    trained = config.get("trainable_token_indices") or []
    if isinstance(trained, dict):
        trained = [index for indices in trained.values() for index in indices]
    added = {index for index in trained if index >= size}
    return size + len(added) if added and max(added) < size + len(added) else None


def _saved_rows(shapes: dict[str, list[int]], model: Any, layer: torch.nn.Module) -> int | None:
    modules = model.named_modules(remove_duplicate=False)
    endings = tuple(f".{path}.weight" for path, module in modules if module is layer)
    return next((shape[0] for name, shape in shapes.items() if name.endswith(endings)), None)
