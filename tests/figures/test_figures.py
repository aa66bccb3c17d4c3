import numpy as np
import pytest
import tiny

from effdim.figures import FIGURES
from effdim.geometry.views import VIEWS


def test_the_profile_draws_the_table_with_the_final_norm_detached(measure):
    result = measure(count=3)
    axes = result.plot().axes[0]
    means = result.profile.query("condition == 'real' and view == 'raw' and metric == 'effdim'")[
        "mean"
    ]
    blocks, final_norm = axes.lines[:2]
    assert blocks.get_xydata().tolist() == [[layer, mean] for layer, mean in enumerate(means[:4])]
    assert final_norm.get_xydata().tolist() == [[4, means.iloc[4]]]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["real", "shuffled"]


def test_the_gap_marks_exactly_the_reliable_layers(measure):
    result = measure(count=6)
    result.profile["p_adjusted"] = result.profile["layer"].map({1: 0.049, 2: 0.05, 4: 0.01})
    (stars,) = [line for line in FIGURES["gap"](result).axes[0].lines if line.get_marker() == "*"]
    assert np.asarray(stars.get_xdata()).tolist() == [1, 4]


@pytest.mark.parametrize(("layer", "name"), [(5, "block 3"), (0, "embedding"), (4, "final norm")])
def test_the_scree_plot_falls_back_to_the_last_block(measure, layer, name):
    assert FIGURES["scree"](measure(layer=layer)).axes[0].get_title() == f"{name}, raw"


@pytest.mark.parametrize(
    "settings",
    [
        {"views": list(VIEWS)[:5], "count": 1, "control": "none"},
        {"site": "mlp", "views": ["raw"], "layer": 0},
        {"text": [tiny.PROSE[:30], tiny.PROSE[:90]], "pack": False, "views": ["raw"]},
    ],
)
def test_unusual_runs_are_drawn(measure, tmp_path, settings):
    measure(**settings).save(tmp_path)
    drawn = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert drawn == set(FIGURES) - {"ablation"} - ({"gap"} if "control" in settings else set())
