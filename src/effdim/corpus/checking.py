"""Finding a mistake about a text at once, before any model is opened."""

import os
from contextlib import closing

from effdim.corpus.settings import DatasetSettings
from effdim.errors import EffdimError


def mistake_in(dataset: DatasetSettings) -> str | None:
    """What the first record of a local source shows. One that cannot be had is no mistake."""
    if not os.path.exists(os.path.expanduser(dataset.source)) and "*" not in dataset.source:
        return None
    from effdim.corpus.reading.sources import read_records
    from effdim.corpus.text import filled

    try:
        with closing(read_records(dataset, None, lambda message: None)) as records:
            next(filled(records, dataset.newlines), None)
    except EffdimError as error:
        return str(error)
    return None
