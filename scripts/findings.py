"""Regenerate the figures and tables of docs/findings.md. Takes about 20 minutes on 2 cores."""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
import yaml
from effdim.figures.content import series

import effdim
from effdim.figures.ablation import ablation_figure
from effdim.figures.colours import PALETTE
from effdim.figures.gap import gap_figure
from effdim.figures.saving import save_figure
from effdim.figures.style import draw_series, panels, whole_numbers

ROOT = Path(__file__).resolve().parents[1]
ALICE = yaml.safe_load((ROOT / "conf/dataset/alice.yaml").read_text("utf-8"))
MODEL = "openai-community/gpt2"
SAMPLES = 16
POOLS = (1, 2, 4, 8, 16)
# Ethayarajh (2019), from kawine/contextual: GPT-2's layers 0 to 11, then the final norm.
PUBLISHED_COSINE = pd.Series(
    [0.611, 0.644, 0.597, 0.614, 0.587, 0.573, 0.578, 0.582, 0.595, 0.617, 0.667, 0.758, 0.978],
    index=[*range(12), 13],
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alice", default=ALICE["source"], help="a copy of Gutenberg's pg11.txt")
    parser.add_argument("--html", required=True, help="a web page of 27,000 tokens or more")
    parser.add_argument("--sentences", required=True, help="a table of short sentences")
    parser.add_argument("--output", type=Path, default=ROOT / "docs/figures")
    parser.add_argument("--cache", default="outputs/cache")
    options = parser.parse_args()

    measure = partial(effdim.measure, MODEL, cache_dir=options.cache)
    alice = partial(measure, source=options.alice, start_at=ALICE["start_at"])
    crlf = partial(alice, newlines="keep")

    crlf(count=SAMPLES, views=["raw", "no_sinks", "standardized"])  # one pass serves all three
    prose = crlf(count=SAMPLES)
    save_figure(prose.plot(), options.output / "profile.png")
    save_figure(gap_figure(prose), options.output / "gap.png")
    show("Alice", layer_table(prose))
    standardized = crlf(count=SAMPLES, views=["standardized"])
    show("Standardized", layer_table(standardized))
    norm = {"raw": (prose, "raw"), "standardized": (standardized, "standardized")}
    overlay([norm], options.output / "final_norm.png")

    strict = crlf(count=SAMPLES, threshold=0.99)
    show("Alice at 0.99", layer_table(strict))
    overlay(by_view({"0.95": prose, "0.99": strict}), options.output / "thresholds.png")

    pooled = {pool: crlf(count=1, pool=pool, views=["no_sinks"]) for pool in POOLS}
    show("Pooling, layer 9", pd.DataFrame({p: layer_table(r).loc[9] for p, r in pooled.items()}))

    html = measure(source=options.html, offset=10_000, count=SAMPLES)
    show("HTML", layer_table(html))
    overlay(by_view({"Alice": prose, "HTML": html}), options.output / "html.png")
    for name, result in (("Alice", prose), ("HTML", html)):
        for metric in ("distinct_tokens", "top1_share"):
            print(f"{name}, layer 5, {metric}: {means(result, 'raw', metric)[5]:.3f}")

    sentences = measure(
        source=options.sentences, pack=False, pool=150, count=1, views=["raw"], control="none"
    )
    cosine = means(sentences, "raw", "mean_cosine")[PUBLISHED_COSINE.index]
    table = pd.DataFrame({"published": PUBLISHED_COSINE, "measured": cosine})
    show("Mean cosine", table.assign(difference=cosine - PUBLISHED_COSINE).round(3))

    ablated = alice(count=1, control="none", ablation="project")
    save_figure(ablation_figure(ablated), options.output / "ablation.png")
    at_threshold = ablated.ablation.merge(
        ablated.functional, left_on=["layer", "k"], right_on=["layer", "effdim"]
    )
    show("Projection", at_threshold.round(3))


def means(result: effdim.Result, view: str, metric: str) -> pd.Series:
    return series(result, "real", view, metric).set_index("layer")["mean"]


def layer_table(result: effdim.Result) -> pd.DataFrame:
    rows = result.profile.query("metric == 'effdim'")
    half = (rows["high"] - rows["mean"]).map(lambda x: f" ± {x:.0f}" if x > 0 else "")
    stars = rows["p_adjusted"].map(lambda p: "*" if p < 0.05 else "")
    cells = rows.assign(cell=rows["mean"].map("{:.0f}".format) + half + stars)
    return cells.pivot(index="layer", columns=["view", "condition"], values="cell")


def by_view(results: dict[str, effdim.Result]) -> list[dict[str, tuple[effdim.Result, str]]]:
    return [
        {f"{name}, {view}": (result, view) for name, result in results.items()}
        for view in ("raw", "no_sinks")
    ]


def overlay(lines_by_panel: list[dict[str, tuple[effdim.Result, str]]], path: Path) -> None:
    title = f"GPT-2 small, real text: mean and 95% interval over {SAMPLES} windows"
    figure, (row,) = panels(1, len(lines_by_panel), title, sharey=True)
    for axes, lines in zip(row, lines_by_panel, strict=True):
        for (label, (result, view)), colour, marker in zip(
            lines.items(), PALETTE, "os", strict=False
        ):
            rows = series(result, "real", view)
            draw_series(axes, rows["layer"], rows, True, color=colour, marker=marker, label=label)
        axes.set(xlabel="Layer (detached: final norm)", ylabel="effdim")
        whole_numbers(axes.xaxis)
        axes.legend(frameon=False)
    row[0].set_ylim(bottom=0)
    save_figure(figure, path)


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n## {title}\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    main()
