"""`effdim.compare`."""

from dataclasses import dataclass
from os import PathLike

import pandas as pd

from effdim.api.notebook import as_html
from effdim.api.result import Result, load
from effdim.errors import warn_caller
from effdim.findings.comparison import ComparisonData, compare_runs
from effdim.findings.differences import comparison_summary, comparison_table


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ComparisonData):
    a: Result
    b: Result

    @property
    def scores(self) -> pd.DataFrame | None:
        """Two task runs' paired differences. None if their test records differ."""
        return self.analysed.get("scores")

    def __repr__(self) -> str:
        return "<effdim.Comparison: {} against {}>".format(*self.names)

    def __str__(self) -> str:
        return f"{self.summary()}\n\n{comparison_table(self).to_string()}"

    def _repr_html_(self) -> str:
        return as_html(self.summary(), comparison_table(self), self.plot())

    def summary(self) -> str:
        """What was compared, and whether and where the two differ, in a few plain sentences."""
        return comparison_summary(self)


def compare(
    a: Result | str | PathLike[str], b: Result | str | PathLike[str], adjust: str | None = None
) -> Comparison:
    """Compare the real conditions of two runs, given as results or folders, at a's threshold.

    `adjust` names a column with one value a sample, such as `"distinct_tokens"`, and gives the
    difference at equal values of it.
    """
    first = a if isinstance(a, Result) else load(a)
    second = b if isinstance(b, Result) else load(b)
    comparison = Comparison(**vars(compare_runs(first, second, adjust)))
    warn_caller(*comparison.warnings)
    return comparison
