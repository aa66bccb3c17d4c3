"""Keeping credentials out of the files that Hydra and its launchers write."""

import os
from collections.abc import Iterable
from pathlib import Path

from effdim.messages.credentials import redact, replace_secrets
from effdim.storage.atomic import write_text


def moved_to_environment(argument: str) -> str:
    """The argument, with a reference to an environment variable in place of each secret."""

    def reference(secret: str) -> str:
        if "${" in secret:
            return secret  # already a reference
        number = sum(name.startswith("EFFDIM_SECRET_") for name in os.environ)
        os.environ[f"EFFDIM_SECRET_{number}"] = secret
        return f"${{oc.env:EFFDIM_SECRET_{number}}}"

    return replace_secrets(argument, reference)


def scrub(paths: Iterable[Path]) -> None:
    """For secrets that came from a config file, which Hydra copies as they are."""
    for path in paths:
        text = path.read_text("utf-8")
        if (clean := redact(text)) != text:
            write_text(path, clean)
