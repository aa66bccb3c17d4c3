"""The release, and the format of what it stores in run folders, sweep folders and MLflow."""

from typing import Any

from effdim.errors import EffdimError

__version__ = "0.4.0"
# Raising it means keeping a reader for every earlier one.
FORMAT_VERSION = 4


def check_format(record: dict[str, Any], origin: object) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise EffdimError(
            f"{origin} has format version {record['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade effdim."
        )
