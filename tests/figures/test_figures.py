import warnings

import numpy as np
import pytest
import tiny

from effdim import EffdimError
from effdim.figures.convergence import convergence_figure
from effdim.figures.gap import gap_figure
from effdim.figures.saving import save_figure
from effdim.figures.scree import scree_figure
from effdim.figures.style import draw_series, panels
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
    (stars,) = [line for line in gap_figure(result).axes[0].lines if line.get_marker() == "*"]
    assert np.asarray(stars.get_xdata()).tolist() == [1, 4]


@pytest.mark.parametrize(("layer", "name"), [(5, "block 3"), (0, "embedding"), (4, "final norm")])
def test_the_scree_plot_falls_back_to_the_last_block(measure, layer, name):
    assert scree_figure(measure(layer=layer)).axes[0].get_title() == f"{name}, raw"


@pytest.mark.parametrize(
    "settings",
    [
        {"views": list(VIEWS)[:5], "count": 1, "control": "none"},
        {"site": "mlp", "views": ["raw"], "layer": 0},
        {
            "text": [tiny.PROSE[: 30 * n] for n in range(1, 5)],
            "pack": False,
            "pool": 2,
            "views": ["raw"],
        },
    ],
)
def test_unusual_runs_are_drawn(measure, tmp_path, settings):
    measure(**settings).save(tmp_path)
    drawn = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert drawn == {"profile", "gap", "scree", "cumulative", "spectrum_map"} - (
        {"gap"} if "control" in settings else set()
    )


def test_plot_takes_a_metric_a_view_and_axes(measure):
    result, (figure, grid) = measure(), panels(1, 2, "mine")
    assert result.plot("top1_share", "no_sinks", grid[0, 1]) is figure and not grid[0, 0].lines
    means = result.profile.query(
        "condition == 'real' and view == 'no_sinks' and metric == 'top1_share'"
    )
    assert grid[0, 1].lines[0].get_ydata().tolist() == means["mean"].tolist()[:4]
    result.plot(ax=grid[0, 0])
    assert len(grid[0, 0].get_legend().get_texts()) == 4
    for arguments, message in [(["efdim"], "Did you mean effdim"), (["effdim", "x"], "It has raw")]:
        with pytest.raises(EffdimError, match=message):
            result.plot(*arguments)


def test_the_estimate_is_drawn_between_its_bounds(measure):
    result = measure(halves=True, pool=6, views=["raw"], threshold=0.7)
    drawn = [line.get_ydata().tolist()[:4] for line in convergence_figure(result).axes[0].lines[:3]]
    means = result.samples.query("condition == 'real' and layer < 4").groupby("layer")
    assert drawn == [
        means[x].mean().tolist() for x in ("effdim_held_out", "effdim", "effdim_extrapolated")
    ]


def test_an_interval_whose_neighbours_have_none_is_drawn():
    ((axes,),) = panels(1, 1, "")[1]
    ends = {"low": [np.nan, 1, np.nan], "high": [np.nan, 3, np.nan]}
    draw_series(axes, [0, 1, 2], {"mean": [2, 2, 2]} | ends, False, color="k")
    assert axes.collections[-1].get_segments()[0].tolist() == [[1, 1], [1, 3]]


def test_no_character_becomes_a_box(tmp_path):
    figure = panels(1, 1, "红楼梦 \U0010fffd")[0]
    with warnings.catch_warnings(action="error"):
        save_figure(figure, tmp_path / "a.png")
    assert figure.get_suptitle() in ("红楼梦 [U+10FFFD]", "[U+7EA2][U+697C][U+68A6] [U+10FFFD]")
