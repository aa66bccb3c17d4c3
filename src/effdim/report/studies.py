"""A study: some runs, what varies among them, and what to call it."""

from dataclasses import dataclass

from effdim.analyses import ANALYSES
from effdim.findings.displays import analyses_of
from effdim.messages import Progress, no_progress
from effdim.messages.wording import counted, listed
from effdim.report.pairs import Pair, pairs_of
from effdim.report.runs import Run
from effdim.report.variables import Variable, phrase, variables_of, without_the_step
from effdim.runs.labels import short_names, text_words

MOST_LEVELS = 3  # that a title lists
TOGETHER = "All runs together"
_SWITCHES = dict.fromkeys(each.switch.partition("=")[0] for each in ANALYSES.values())


@dataclass(frozen=True)
class Study:
    name: str
    runs: list[Run]
    variables: list[Variable]
    pairs: list[Pair]

    @property
    def lead(self) -> str:
        """The headline that it is about."""
        shared = analyses_of(*(run.stored for run in self.runs))
        return next((name for each in shared for name in each.display.headlines), "mean")

    @property
    def title(self) -> str:
        """As in "gpt2 and distilgpt2 on alice, by threshold (0.95 and 0.99)"."""
        values = [without_the_step(run.values) for run in self.runs]
        models = [str(each["model"]) for each in values]
        named = next((x for x in self.variables if x.key == "model"), None)
        title = _some(
            list(map(named.short_label, range(len(values)))) if named else models, "model"
        )
        if any(run.record.model.type != "states" for run in self.runs):
            texts = [
                text_words(x["dataset.source"])
                if x["dataset.source"].startswith("bundled:")
                else x["dataset"]
                for x in values
            ]
            title += f" on {_some(texts, 'text')}"
        for key in ("model.quantization", "dataset.only", *_SWITCHES):
            shared, *others = {str(each.get(key)) for each in values}
            if not others and shared not in ("None", "none"):
                title += f", {phrase(key, shared)}"
        by = [
            f"{each.noun} ({_levels(each)})"
            for each in self.variables
            if each.followers or each.key not in ("model", "dataset")
        ]
        return f"{title}, by {listed(by)}" if by else title


def studies_of(runs: list[Run], progress: Progress = no_progress) -> list[Study]:
    """Return all the runs as one study, and then each sweep or training if there are several."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        for name in dict.fromkeys(run.studies or ["Single runs"]):
            groups.setdefault(name, []).append(run)
    names = map(str, short_names(list(groups)))
    named = list(zip(names, groups.values(), strict=True)) if len(groups) > 1 else []
    studies = []
    for name, members in [(TOGETHER, runs), *named] if runs else []:
        variables = variables_of(members)
        studies.append(Study(name, members, variables, pairs_of(members, variables, progress)))
    return studies


def _some(names: list[str], noun: str) -> str:
    distinct = list(dict.fromkeys(names))
    return listed(distinct) if len(distinct) <= MOST_LEVELS else counted(len(distinct), noun)


def _levels(variable: Variable) -> str:
    labels = [variable.short_label(variable.labels.index(x)) for x in variable.levels]
    is_range = len(labels) > MOST_LEVELS and variable.ordered == variable.levels
    return f"{labels[0]} to {labels[-1]}" if is_range else _some(labels, "value")
