import warnings

import numpy as np
import pytest
import tiny
from matplotlib import rc_context

import effdim
from effdim import EffdimError
from effdim.figures.plots import plots_figure
from effdim.figures.profile import gap_figure
from effdim.figures.saving import save_figure
from effdim.figures.spectra import scree_figure, spectrum_map_figure
from effdim.figures.style import draw_series, panels
from effdim.findings.displays import figures_of
from effdim.geometry.views import VIEWS
from effdim.runs.display import Line, Plot


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def ticks(axis):
    return dict(
        zip(axis.get_ticklocs(), (x.get_text() for x in axis.get_ticklabels()), strict=True)
    )


def test_the_profile_draws_the_table_with_the_final_norm_detached(measure):
    result = measure(count=3)
    axes = result.plot().axes[0]
    means = result.profile.query("condition == 'real' and view == 'raw' and metric == 'effdim'")[
        "mean"
    ]
    blocks, final_norm = axes.lines[:2]
    assert blocks.get_xydata().tolist() == [[layer, mean] for layer, mean in enumerate(means[:4])]
    assert final_norm.get_xydata().tolist() == [[4, means.iloc[4]]]
    assert legend(axes) == ["real", "shuffled"]
    assert ticks(axes.xaxis) == {0: "0", 1: "1", 2: "2", 3: "3", 4: "final\nnorm"}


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
        {"at_layers": [4], "views": ["raw"]},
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
    drawn = [
        line.get_ydata().tolist()[:4]
        for line in figures_of(result)["convergence"](result).axes[0].lines
        if len(line.get_ydata()) == 4
    ]
    means = result.samples.query("condition == 'real' and layer < 4").groupby("layer")
    assert drawn == [
        means[x].mean().tolist() for x in ("effdim_extrapolated", "effdim", "effdim_held_out")
    ]


def test_an_interval_whose_neighbours_have_none_is_drawn():
    ((axes,),) = panels(1, 1, "")[1]
    ends = {"low": [np.nan, 1, np.nan], "high": [np.nan, 3, np.nan]}
    draw_series(axes, [0, 1, 2], {"mean": [2, 2, 2]} | ends, False, color="k")
    assert axes.collections[-1].get_segments()[0].tolist() == [[1, 1], [1, 3]]


def test_no_character_becomes_a_box(tmp_path):
    figure = panels(1, 1, "é 红楼 \u210a")[0]
    with warnings.catch_warnings(action="error"):
        save_figure(figure, tmp_path / "a.png")
    assert figure.get_suptitle() == "é [U+7EA2][U+697C] [U+210A]"

    # matplotlib comes with this font, which has the last of them.
    with rc_context({"font.family": ["DejaVu Sans", "STIXGeneral"]}):
        figure = panels(1, 1, "\u210a")[0]
    with warnings.catch_warnings(action="error"):
        save_figure(figure, tmp_path / "a.png")
    assert figure.get_suptitle() == "\u210a"


def test_runs_are_overlaid_on_the_callers_axes(measure):
    ((axes,),) = panels(1, 1, "")[1]
    axes.plot([0, 1], label="mine")
    measure(name="base").plot(view="raw", ax=axes)
    measure(control="none").plot(view="raw", ax=axes, label="tuned")
    measure(control="none").plot(ax=axes, label="third", color="red")
    lines = dict(zip(legend(axes), axes.get_legend().get_lines(), strict=True))
    assert list(lines) == [
        *("mine", "base", "base, shuffled", "tuned"),
        *("third, raw", "third, no_sinks"),
    ]
    colours = [line.get_color() for line in lines.values()]
    assert len(set(colours)) == 4 and colours[1] == colours[2] and colours[4:] == ["red", "red"]
    assert lines["base"].get_linestyle() != lines["base, shuffled"].get_linestyle()
    assert lines["third, raw"].get_marker() != lines["third, no_sinks"].get_marker()
    with pytest.raises(EffdimError, match="color= must be a colour"):
        measure().plot(color="blew")


def test_a_subset_of_layers_keeps_its_numbers(measure, tmp_path):
    model = tiny.save(tmp_path, tiny.gpt2(n_layer=9))
    result = measure(model=model, at_layers=[0, 6, 9, 10], name="deep")
    figure = result.plot()
    assert figure.get_suptitle().startswith("deep: ")
    assert figure.axes[0].lines[0].get_xdata().tolist() == [0, 6, 9]
    assert scree_figure(result).axes[0].get_title() == "block 6, raw"  # the nearest to 5
    cells = spectrum_map_figure(result).axes[0]
    assert ticks(cells.xaxis) == {0: "0", 1: "6", 2: "9", 3: "final\nnorm"}
    assert cells.images[0].get_extent()[:2] == [-0.5, 3.5]


def test_the_comparison_draws_the_cka_at_equal_depth(measure, tmp_path):
    deep = tiny.save(tmp_path, tiny.gpt2(1, n_layer=6))
    options = {"count": 6, "keep_states": 200, "views": ["no_sinks"], "control": "none"}
    comparison = effdim.compare(measure(**options), measure(model=deep, **options))
    cka = comparison.similarity.set_index(["layer_a", "layer_b"])["cka"]
    (axes,) = [x for x in comparison.plot().axes if "equal depth" in x.get_title()]
    expected = [cka[pair] for pair in [(0, 0), (1, 2), (2, 4), (3, 6), (4, 7)]]
    assert axes.lines[0].get_ydata().tolist() == expected


def test_a_log_axis_keeps_a_value_of_zero(measure):
    plot = Plot("Damage", "k", "KL", [Line("top", [1, 2, 3], [1.0, 0.01, 0.0])], log_y=True)
    (axes,) = plots_figure(measure(), [plot]).axes
    assert axes.get_ylim()[0] < axes.lines[0].get_ydata()[-1] < 0.01
    assert [text.get_text() for text in axes.texts] == ["0 or less"]


def test_panels_that_share_a_scale_from_zero_all_fit_into_it(measure):
    plots = [
        Plot("Count", "k", "y", [Line("a", [1, 2], [5, top])], from_zero=True, view=view)
        for view, top in (("raw", 10), ("no_sinks", 50))
    ]
    for axes in plots_figure(measure(), plots).axes:
        low, high = axes.get_ylim()
        assert low == 0 and high > 50
