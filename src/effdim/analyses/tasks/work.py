"""From the records' vectors to the scores, the choices, and what an export will need."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from effdim.analyses.analysis import Context
from effdim.analyses.tasks.choices import (
    Candidate,
    Outcomes,
    choices_table,
    choose,
    resolution,
    scores_table,
)
from effdim.analyses.tasks.display import UNITS
from effdim.analyses.tasks.evaluators import Evaluator, Mapped, neighbours, neighbours_of
from effdim.analyses.tasks.inputs import Problem
from effdim.analyses.tasks.tables import AXES, CHOICES, FACTS, OUTCOMES, SCORES, stored_arrays
from effdim.analyses.tasks.vectors import NO_TOKENS, unscaled
from effdim.errors import EffdimError
from effdim.geometry.arrays import row_norms
from effdim.geometry.bases import WHOLE, Axes, Map, at_unit_length, fit_axes, fit_map
from effdim.geometry.dimension import count_components
from effdim.geometry.views import VIEWS
from effdim.messages.wording import as_text, counted
from effdim.runs.contents import Note, Outputs, warning
from effdim.storage.cache import Entry

NARROWEST_DEFAULT = 16
BYTES_AT_ONCE = 2**30  # of the candidates that are being scored
TOLERANCE = 1e-3  # of x's length. With 16 bits or TF32, rounding alone moves it further:
COARSE_TOLERANCE = 0.1
_AXES = "axes/"  # in a layer's entry, the arrays that the run stores
_ONE_POINT = 0.01


def score_task(context: Context) -> Outputs:
    scorer = _Scorer(context)
    split = scorer.split
    grid = {}
    axes: dict[str, np.ndarray] = {}
    facts = _facts(scorer.problem)
    steps = context.log.steps("layers scored", len(context.settings["views"]) * len(context.layers))
    for view in context.settings["views"]:
        for layer in context.layers.numbers:
            entry = context.cached(
                [view, layer, scorer.default], partial(scorer.scored, view, layer)
            )
            steps.advance(1)
            for at, basis in enumerate(entry["bases"].tolist()):
                candidate = Candidate(view, layer, basis, int(entry["widths"][at]))
                grid[candidate] = Outcomes(entry["validation"][at], entry["test"][at])
            stored = [name.removeprefix(_AXES) for name in entry if name.startswith(_AXES)]
            axes |= {f"{view}/{layer}/{name}": entry[_AXES + name] for name in stored}
    if all(np.isnan(each.validation).all() for each in grid.values()):
        raise EffdimError(
            "Every layer gives all the pairs the same cosine. Check task.pair and sample.rows."
        )

    kind = context.settings["task.kind"]
    default = next(each for each in grid if each[:3] == (*scorer.default, WHOLE))
    validation = {candidate: each.validation for candidate, each in grid.items()}
    chosen = choose(validation, split.validation_units, default, context.settings["task.margin"])
    scores = scores_table(grid, split.tested.units, kind)
    choices = choices_table(grid, chosen, split.tested.units, kind)
    names = dict(zip(context.layers.numbers, context.layers.names, strict=True))
    for table in (scores, choices):
        table["layer_name"] = table["layer"].map(names)
    outcomes = {"record": split.tested.records, "unit": split.tested.units}
    outcomes |= {name: grid[candidate].test for name, candidate in chosen.items()}
    if split.is_halved:
        facts["published"] = np.array(np.concatenate(grid[default]).mean())
    notes = [*scorer.empty_records(), *_doubts(context, scores, choices)]
    tables = {SCORES.name: scores, CHOICES.name: choices, OUTCOMES.name: pd.DataFrame(outcomes)}
    return Outputs(tables, {FACTS.name: facts, AXES.name: axes}, notes)


class _Scorer:
    """Scores a layer at a time, through the cache, so that only one is in memory."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.problem: Problem = context.inputs.data
        self.split = self.problem.split
        views = context.settings["views"]
        self.default = ("raw" if "raw" in views else views[0], context.layers.numbers[-1])
        self.checked = {
            method: context.measure(method, windows, "texts that check the vectors")
            for method, windows in self.problem.checked.items()
        }
        self._check()
        methods = list(context.inputs.quantities)
        asked = context.measure(methods[-1], self.split.asked, "held-out records")
        self.measured = {"fit": context.entries, "asked": asked}  # then by unscaled view
        if not self.problem.is_sample:
            self.measured["fit"] = context.measure(
                methods[0], self.split.fit.windows, "fit records"
            )

    def empty_records(self) -> Iterator[Note]:
        for view in self.measured["fit"]:
            count = sum(int(part[view][NO_TOKENS].sum()) for part in self.measured.values())
            if count:
                text = (
                    f"The view {view} leaves {counted(count, 'text')} without a token. They are "
                    "scored as zero vectors, which lowers its scores."
                )
                yield warning("task", text, view)

    def _check(self) -> None:
        """Check that the last layer's x is what the embedder itself gives."""
        is_coarse = self.context.settings["model.is_coarse"]
        for method, measured in self.checked.items():
            if self.problem.expected and "raw" in measured:
                own = self.problem.expected(method)
                ours = measured["raw"][str(self.default[1])]
                error = (
                    np.abs(ours - own).max() / row_norms(own).max()
                    if ours.shape == own.shape
                    else np.inf
                )
                if not error <= (COARSE_TOLERANCE if is_coarse else TOLERANCE):
                    raise EffdimError(
                        f"The model's {method} does more than to pool its last layer: its vectors "
                        f"lie {error:.2g} of their length from those, so no layer's score would "
                        "be its own.\nTo score its bare transformer, pass that in Python."
                    )

    def scored(self, view: str, layer: int) -> Entry:
        settings = self.context.settings
        evaluate = self._evaluator
        vectors, axes = self._fitted(view, layer)
        variances = axes[None].variances
        effdim = int(count_components(variances, settings["threshold"])) if len(variances) else 0
        width = len(axes[None].mean)
        widths = sorted(settings["task.widths"] or default_widths(width, effdim))
        maps = {
            basis: {fold: fit_map(basis, each) for fold, each in axes.items()}
            for basis in (WHOLE, *settings["task.bases"])
        }
        # Beyond the rank that every fold has, a component would be round-off.
        widest = {basis: min(x.widest for x in each.values()) for basis, each in maps.items()}
        cuts = [(WHOLE, width)]
        cuts += [(x, k) for x in settings["task.bases"] for k in widths if k <= widest[x]]
        stored = {method: self._rows(each, view, layer) for method, each in self.checked.items()}
        for basis, k in dict(cuts).items():  # each at its widest
            stored |= stored_arrays(basis, maps[basis][None], k)

        candidates = [partial(self._mapped, vectors, maps[basis], k) for basis, k in cuts]
        size = sum(part.nbytes for part in vectors.values())
        outcomes = _side_by_side(evaluate, candidates, size)
        return {
            "bases": np.array([basis for basis, _ in cuts]),
            "widths": np.array([k for _, k in cuts]),
            "validation": np.array([each.validation for each in outcomes]),
            "test": np.array([each.test for each in outcomes]),
            **{_AXES + name: array for name, array in stored.items()},
        }

    @cached_property
    def _evaluator(self) -> Evaluator:
        if self.split.evaluate is not None:
            return self.split.evaluate
        vectors, axes = self._fitted(*self.default)
        maps = {fold: fit_map(WHOLE, each) for fold, each in axes.items()}
        whole = partial(self._mapped, vectors, maps, len(axes[None].mean))
        return partial(neighbours, neighbours_of(self.split.folds, whole), self.split.folds)

    def _mapped(
        self,
        vectors: dict[str, np.ndarray],
        maps: dict[int | None, Map],
        k: int,
        part: str,
        fold: int | None,
    ) -> np.ndarray:
        rows = maps[fold](vectors[part], k)
        return rows if self.problem.is_dot else at_unit_length(rows)

    def _fitted(
        self, view: str, layer: int
    ) -> tuple[dict[str, np.ndarray], dict[int | None, Axes]]:
        """Return a layer's vectors by part, and the axes of the fit without each fold, or none."""
        vectors = {part: self._rows(each, view, layer) for part, each in self.measured.items()}
        has_tokens = ~self.measured["fit"][unscaled(view)][NO_TOKENS]
        masks = {None: has_tokens} | {at: has_tokens & ~x for at, x in enumerate(self.split.folds)}
        axes = {
            fold: fit_axes(
                vectors["fit"] if mask.all() else vectors["fit"][mask], VIEWS[view].standardizes
            )
            for fold, mask in masks.items()
        }
        if self.split.fit_order is not None:
            vectors["fit"] = vectors["fit"][self.split.fit_order]
        return vectors, axes

    def _rows(self, measured: dict[str, Entry], view: str, layer: int) -> np.ndarray:
        rows = measured[unscaled(view)][str(layer)]
        return at_unit_length(rows) if VIEWS[view].scaling == "unit_rows" else rows


def default_widths(width: int, effdim: int) -> set[int]:
    powers = [2**power for power in range(width.bit_length())]
    return {k for k in powers if NARROWEST_DEFAULT <= k < width} | ({effdim} - {0})


def _side_by_side(evaluate: Evaluator, candidates: Sequence[Mapped], size: int) -> list[Outcomes]:
    """In order. Where memory allows, each core takes a candidate, which beats sharing one."""
    cores = torch.get_num_threads()
    workers = max(1, min(cores, len(candidates), BYTES_AT_ONCE // size))
    threads_each = 1 if size * cores <= BYTES_AT_ONCE else cores // workers
    with threadpool_limits(threads_each, "blas"), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(evaluate, candidates))


def _facts(problem: Problem) -> dict[str, np.ndarray]:
    split = problem.split
    after = problem.embedder.after if problem.embedder else []
    facts = {
        "records/fit": len(split.fit),
        "records/validation": len(split.validation_units),
        "records/test": len(split.tested.records),
        "records/left_out": split.tested.left_out,
        "folds": len(split.folds),
        "test_digest": split.tested.digest,
        "modules": np.array([type(each).__name__ for each in after], str),
        "pooling": str(getattr(problem.embedder and problem.embedder.pooling, "pooling_mode", "")),
        "is_dot": problem.is_dot,
        "from_files": problem.is_from_files,
        "texts": np.frombuffer(
            json.dumps(dict.fromkeys(problem.checked, problem.texts)).encode(), np.uint8
        ),
    }
    return {name: np.array(each) for name, each in facts.items()}


def _doubts(context: Context, scores: pd.DataFrame, choices: pd.DataFrame) -> Iterator[Note]:
    for basis in context.settings["task.bases"]:
        scored = set(scores.loc[scores["basis"] == basis, "k"])
        lacking = [k for k in context.settings["task.widths"] or [] if k not in scored]
        if lacking:
            text = (
                f"The widths {as_text(lacking)} are more than the vectors span, and are not scored."
            )
            yield warning("task", text)
    margin = max(context.settings["task.margin"], _ONE_POINT)
    unit = UNITS.get(context.settings["task.kind"], "records")
    hidden = resolution(choices)
    if hidden > margin:
        count = len(context.inputs.data.split.tested.records)
        yield warning(
            "small_test",
            f"The test set is too small to tell the choices apart: its {count:,} {unit} could "
            f"hide a difference of {hidden:.3f} from the default. Add test {unit}.",
        )
