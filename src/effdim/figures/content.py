"""What the figures take from a result."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from effdim.geometry.metrics import shares
from effdim.results.labels import flat_settings
from effdim.wording import counted

if TYPE_CHECKING:
    from effdim.result import Result


def heading(result: "Result") -> str:
    values, text = flat_settings(result.info["settings"]), result.info["text"]
    model = " ".join(filter(None, [values["model"], values["model.revision"]]))
    site = "" if values["site"] == "residual" else f" ({values['site']})"
    size = counted(values["sample.pool"], "window") + " of " if values["sample.pool"] > 1 else ""
    size += f"{'' if values['dataset.pack'] else 'up to '}{text['longest_window']} tokens"
    size += "" if values["sample.rows"] == "all" else f", {values['sample.rows']} row of each"
    return f"{model}{site} on {values['dataset']}: {counted(text['samples'], 'sample')} of {size}"


def threshold_of(result: "Result") -> float:
    return float(result.info["settings"]["threshold"])


def views_of(result: "Result") -> list[str]:
    return list(result.info["settings"]["views"])


def condition_names(result: "Result") -> dict[str, str]:
    control = flat_settings(result.info["settings"])["control"]
    return {"real": "real"} | ({} if control == "none" else {"control": control})


def layers_of(result: "Result") -> list[int]:
    return result.samples["layer"].unique().tolist()


def has_final_norm(result: "Result") -> bool:
    return layers_of(result)[-1] > result.info["model"]["blocks"]


def layer_label(result: "Result") -> str:
    return "Layer (detached: final norm)" if has_final_norm(result) else "Layer"


def series(result: "Result", condition: str, view: str, metric: str = "effdim") -> pd.DataFrame:
    table = result.profile
    chosen = (table["condition"] == condition) & (table["view"] == view)
    return table[chosen & (table["metric"] == metric)]


def mean_shares(result: "Result", condition: str, view: str) -> np.ndarray:
    """Each component's percent of the variance, averaged over samples: (layers, components)."""
    count = result.info["text"]["samples"]
    spectra = [result.spectra[f"{condition}/{view}/{number}"] for number in range(count)]
    total = np.zeros((len(spectra[0]), max(each.shape[1] for each in spectra)))
    for spectrum in spectra:
        total[:, : spectrum.shape[1]] += shares(spectrum)
    return 100 * total / count
