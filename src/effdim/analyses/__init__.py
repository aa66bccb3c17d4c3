"""What the dimensions are good for, a folder each."""

from pathlib import Path
from typing import Any

from effdim.analyses.analysis import Analysis
from effdim.analyses.projection.declaration import ANALYSIS as PROJECTION
from effdim.analyses.skipping.declaration import ANALYSIS as SKIPPING
from effdim.analyses.tasks.declaration import ANALYSIS as TASKS
from effdim.errors import EffdimError
from effdim.runs.data import RunData
from effdim.settings import Settings

ANALYSES: dict[str, Analysis] = {
    "projection": PROJECTION,
    "skipping": SKIPPING,
    "tasks": TASKS,
}


def analyses_of(settings: Settings) -> dict[str, Analysis]:
    return {name: analysis for name, analysis in ANALYSES.items() if analysis.is_on(settings)}


def export_model(run: RunData, folder: Path, **options: Any) -> str:
    """Writes the model that the run's analysis found, and says what was written."""
    for name in run.contents.made_by:
        export = ANALYSES[name].export if name in ANALYSES else None
        if export:
            return export(run, folder.expanduser(), **options)
    raise EffdimError(
        "The run has no model to export. Run it with a task, such as task=classify, or with "
        "ablation=skip."
    )
