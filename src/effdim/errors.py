"""The error that users see without a traceback, and the wording that such errors share."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class EffdimError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class EffdimWarning(UserWarning):
    """Something about a run that may make its numbers mislead."""


def first_line(error: BaseException, limit: int = 200) -> str:
    """A library's error, short enough to quote."""
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return line if len(line) <= limit else line[: limit - 1] + "…"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def missing_extra(extra: str, purpose: str) -> EffdimError:
    return EffdimError(
        f"{purpose} needs the '{extra}' extra.\n"
        f'In a clone of the project, run: pip install ".[{extra}]"'
    )


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise missing_extra(extra, purpose)
