"""A study's answer: which setting matters, a table, and whether the finding holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from effdim.findings.differences import equal_depths
from effdim.findings.displays import displays_of
from effdim.findings.phrases import counting, real_words, view_name
from effdim.messages.wording import as_sentence, counted, listed
from effdim.report.effects import Fit, fit_effects
from effdim.report.runs import Choice, Run
from effdim.report.studies import Study
from effdim.report.variables import SEEDS, STEP, Variable, facets, shared_words
from effdim.runs.headlines import Estimate

Cells = dict[str, list[str]]  # a table, by column
MOST_VERDICTS = 4
_COLUMNS = {"peak": "peak", "peak_depth": "at depth", "mean": "mean", "gap_mean": "mean gap"}


@dataclass(frozen=True)
class Answer:
    opening: list[str]
    effects: Cells
    members: list[int]
    runs: Cells  # a row for each member
    closing: list[str]
    counted: str  # what the numbers are


def answer(study: Study, choice: Choice) -> Answer:
    variables = study.variables
    members = list(range(len(study.runs)))
    for each in [x for x in variables if x.key == "threshold" and choice.threshold]:
        members = sorted(facet[0] for facet in facets(variables, each))  # the others now equal them
        variables = [x for x in variables if x is not each]
    found = {at: study.runs[at].headlines(choice) for at in members}
    first = study.runs[0]
    words = {x: y.words for each in displays_of(first.stored) for x, y in each.headlines.items()}
    lead = study.lead
    is_count = choice.metric == "effdim"
    what = words.get(lead, "mean count" if is_count else f"mean {choice.metric}")
    fit = fit_effects(variables, {at: x[lead] for at, x in found.items() if lead in x})

    runs = {x.noun: list(map(x.short_label, members)) for x in variables}
    has_counts = lead == "mean" or first.record.text.samples > 1
    for name, heading in ((_COLUMNS if has_counts else {}) | words).items():
        if any(name in each for each in found.values()):
            runs[heading] = [_cell(name, each.get(name)) for each in found.values()]
    for pair in study.pairs:
        if (
            pair.variable is study.variables[0]
            and lead in pair.comparison.headlines
            and pair.run in found
        ):
            heading = f"{what} less that of {pair.variable.short_label(pair.baseline)}"
            cells = runs.setdefault(heading, [""] * len(members))
            cells[members.index(pair.run)] = pair.comparison.headlines[lead].text(signed=True)
    effects = {
        "setting": [each.variable.noun for each in fit.effects],
        f"moves the {what} by": [_rounded(each.spread, each.noise) for each in fit.effects],
        "noise": [_rounded(each.noise) for each in fit.effects],
        "lowest": [each.variable.short_label(each.lowest) for each in fit.effects],
        "highest": [each.variable.short_label(each.highest) for each in fit.effects],
    }
    verdicts = [text for pair in study.pairs for text in pair.comparison.verdicts]
    gaps = {at: each["gap_mean"] for at, each in found.items() if "gap_mean" in each}
    closing = [
        *list(dict.fromkeys(verdicts))[-MOST_VERDICTS:],
        *list(_trainings(study, variables, found, what if lead == "mean" else ""))[:MOST_VERDICTS],
        *_gaps([study.runs[at] for at in members], choice),
        # It cannot move the text's own count, so that says nothing about it.
        *(
            f"The choice of control moves the mean gap by {_rounded(each.spread)}."
            for each in fit_effects(variables, gaps).effects
            if each.variable.key == "control" and each.matters
        ),
        *likeness(study, str(first.own(choice).view)),
    ]
    counts = _counted(study, choice) if has_counts else ""
    # Paired by record, a difference is far more precise than the runs' own intervals.
    is_paired = len(variables) == 1 and any(x.comparison.headlines for x in study.pairs)
    return Answer(
        [] if is_paired else list(_what_matters(fit, what)),
        effects,
        members,
        runs,
        closing,
        counts,
    )


def _what_matters(fit: Fit, what: str) -> Iterator[str]:
    matter = [each.variable.noun for each in fit.effects if each.matters]
    slight = [each for each in fit.effects if each.spread <= each.noise]
    noise = _rounded(max((each.noise for each in slight), default=np.nan))
    if matter:
        yield as_sentence(f"{listed(matter)} {_verb('decide', matter)} the {what}")
    if matter and slight:
        names = [f"the {each.variable.noun}" for each in slight]
        yield as_sentence(
            f"{listed(names)} {_verb('move', names)} it less than its noise ({noise})"
        )
    elif slight:
        alone = " by itself" if fit.interacts else ""
        seed = any(x.variable.key in SEEDS and x.spread > x.noise for x in fit.effects)
        but = " but the seed" if seed else ""
        yield f"No setting{but}{alone} moves the {what} by more than its noise ({noise})."
    elif fit.effects and np.isnan(fit.effects[0].noise):
        yield f"The {what} has no interval here, so no setting can be told from noise."
    elif fit.effects and not matter:
        yield f"No setting can be credited with the differences in the {what}."
    if fit.interacts:
        yield f"Settings act together: {fit.left_over:.0%} of the variation is in combinations."


def _verb(verb: str, subjects: list[str]) -> str:
    return verb if " and " in listed(subjects) else f"{verb}s"


def _gaps(runs: list[Run], choice: Choice) -> Iterator[str]:
    runs = [run for run in runs if "gap_mean" in run.headlines(choice)]
    gaps = [run.headlines(choice)["gap_mean"] for run in runs]
    words = ("fewer", "more") if choice.metric == "effdim" else ("lower", "higher")
    parts = []
    for sign, word in sorted(zip((-1, 1), words, strict=True), key=lambda x: -_signed(gaps, x[0])):
        count = _signed(gaps, sign)
        reliable = sum(gap.sign == sign for gap in gaps) or "none"
        where = f"{count} of {len(gaps)} runs" if count < len(gaps) else f"all {count} runs"
        where = where.replace("all 1 runs", "this run").replace("all 2 runs", "both runs")
        parts += [(word, f"in {where}, reliably in {reliable}")] if count else []
    if not parts:
        return
    subject, *others = {real_words(run.record.settings) for run in runs}
    (word, where), *rest = parts
    verb = (
        f"uses {word} dimensions" if choice.metric == "effdim" else f"has a {word} {choice.metric}"
    )
    more = "".join(f", and {word} {where}" for word, where in rest)
    yield as_sentence(f"{'the text' if others else subject} {verb} than its control {where}{more}")
    for view in dict.fromkeys(view for run in runs for view in run.spectra):
        turned = sum(_turns(run, choice, choice._replace(view=view)) for run in runs)
        if turned:
            yield (
                f"In the view {view} ({view_name(view)}), the gap has the other sign in "
                f"{counted(turned, 'run')}, on average or in some layer."
            )


def _signed(gaps: list[Estimate], sign: int) -> int:
    return sum(np.sign(gap.value) == sign for gap in gaps)


def _turns(run: Run, choice: Choice, other: Choice) -> bool:
    """Return whether the gap is reliable in a view, and has the opposite sign in the other."""
    if "gap_mean" not in run.headlines(other):
        return False
    a, b = (run.headlines(each)["gap_mean"] for each in (choice, other))
    first, second = (run.series[run.own(each)]["gap"] for each in (choice, other))
    opposed = (first["low"] > 0) & (second["high"] < 0) | (first["high"] < 0) & (second["low"] > 0)
    is_turned = a.value * b.value < 0 and (a.sign or b.sign)
    return bool(is_turned or opposed[run.layers.depths <= 1].any())


def _trainings(
    study: Study, variables: list[Variable], found: dict[int, dict[str, Estimate]], what: str
) -> Iterator[str]:
    """Yield each training's last step against its first."""
    for step in (each for each in variables if each.key == STEP):
        for facet in facets(variables, step):
            first, *later = [at for at in facet if at in found] or [0]
            for last in later[-1:]:
                changes = [
                    f"the {words} goes from {found[first][x].text()} to {found[last][x].text()}"
                    for x, words in {"mean": what, "loss": "loss on the text"}.items()
                    if words and x in found[first] and x in found[last]
                ]
                losses = study.runs[last].record.training_loss  # logged at steps of their own
                if losses:
                    ends = (f"{loss:.3g} (step {at:.0f})" for at, loss in (losses[0], losses[-1]))
                    changes.append(f"the training loss goes from {' to '.join(ends)}")
                span = f"from step {step.labels[first]} to {step.labels[last]}"
                own = shared_words(variables, step, last)
                if changes:
                    yield as_sentence(f"{f'with {own}, ' if own else ''}{span}, {listed(changes)}")


def likeness(study: Study, view: str) -> Iterator[str]:
    """Yield the CKA between the runs that differ in each setting, as a mean over layers."""
    parts = []
    for variable in study.variables:
        pairs = [pair.comparison for pair in study.pairs if pair.variable is variable]
        means = [
            equal_depths(x, "similarity", view)["value"].mean()
            for x in pairs
            if x.similarity is not None
        ]
        if np.isfinite(means).any():
            ends = dict.fromkeys(f"{x:.3f}" for x in (np.nanmin(means), np.nanmax(means)))
            parts.append(f"{' to '.join(ends)} between runs that differ in {variable.noun}")
    if parts:
        yield f"The states' CKA, which is 1 for the same space, is {listed(parts)}."


def _counted(study: Study, choice: Choice) -> str:
    view = str(study.runs[0].own(choice).view)
    what = f"The numbers are {choice.metric} in the view {view}"
    if choice.metric == "effdim":
        levels = {choice.threshold or run.values["threshold"] for run in study.runs}
        what = f"The count is of {counting(min(levels), view, choice.metric)}"
        if len(levels) > 1:
            what = what.replace(f"{100 * min(levels):g}%", "the threshold's share")
    return f"{what}. Means leave out the final norm, and ± is a 95% interval."


def _cell(name: str, headline: Estimate | None) -> str:
    if headline is None:
        return ""
    return f"{headline.value:.0%}" if name == "peak_depth" else headline.text("gap" in name)


def _rounded(size: float, noise: float = 0) -> str:
    return (
        "" if np.isnan(size) else f"{size:.1f}" if np.fmax(size, noise) >= 0.95 else f"{size:.2g}"
    )
