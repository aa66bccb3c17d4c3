"""Whether a model is quantised, and what its numbers then depend on."""

import json
from importlib.metadata import distributions
from typing import Any

import torch

# For a model that was quantised after loading, which its config does not show.
_METHODS_BY_PACKAGE = {
    "awq.": "awq",
    "bitsandbytes.": "bitsandbytes",
    "gptqmodel.": "gptq",
    "hqq.": "hqq",
    "optimum.quanto.": "quanto",
    "torch.ao.nn.quantized.": "torch.ao",
    "torchao.": "torchao",
}
_KERNEL_PACKAGES = (
    "autoawq",
    "bitsandbytes",
    "compressed-tensors",
    "gptqmodel",
    "hqq",
    "kernels",
    "optimum-quanto",
    "torch",
    "torchao",
    "triton",
)


def quantization_of(config: Any, module: torch.nn.Module | None = None) -> dict[str, Any] | None:
    """The `method` and its settings, fit for JSON."""
    given = getattr(config, "quantization_config", None)
    given = given or getattr(getattr(config, "text_config", None), "quantization_config", None)
    if not given:
        return None if module is None else _by_classes(module)
    settings = given if isinstance(given, dict) else given.to_dict()
    settings = json.loads(json.dumps(settings, default=_plain))
    method = settings.pop("quant_method", None)
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        method = "bitsandbytes"  # whose older configs name no method
    public = {key: value for key, value in sorted(settings.items()) if not key.startswith("_")}
    public.pop("method", None)
    return {"method": method or "unknown"} | public


def quantization_key(quantization: dict[str, Any] | None, device: torch.device) -> list[Any]:
    """For a cache key. The device and the libraries decide whether, and how, it is dequantised."""
    if quantization is None:
        return []
    capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else ()
    versions = [[each.version for each in distributions(name=x)] for x in _KERNEL_PACKAGES]
    return [quantization, device.type, list(capability), versions]


def _by_classes(module: torch.nn.Module) -> dict[str, Any] | None:
    kinds = {type(part) for part in (*module.modules(), *module.parameters())}
    for package, method in _METHODS_BY_PACKAGE.items():
        names = sorted(x.__name__ for x in kinds if f"{x.__module__}.".startswith(package))
        if names:
            return {"method": method, "classes": names}
    return None


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, set) else str(value).removeprefix("torch.")
