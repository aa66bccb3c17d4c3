"""The error that users see without a traceback, and the wording that such errors share."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class EffdimError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class EffdimWarning(UserWarning):
    """Something about a run that may make its numbers mislead."""


def warn_caller(*messages: str) -> None:
    """Warn at the line that called the function which calls this."""
    for message in messages:
        warnings.warn(message, EffdimWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """A library's error as one whole line: with the next ones, where its sentence runs on."""
    text, *rest = str(error).strip().splitlines() or [type(error).__name__]
    for line in filter(str.strip, rest):
        is_wrapped = line[0].islower() and not text.endswith((".", "!", "?"))
        if not (is_wrapped or text.rstrip().endswith((":", ","))):
            break
        text = f"{text.rstrip()} {line.strip()}"
    return text


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a hint if the word is a near miss. A key's group is too little in common."""
    group = word.rpartition(".")[0]
    own_group_last = sorted(known, key=lambda each: each.rpartition(".")[0] == group)
    by_end = {each.rpartition(".")[2]: each for each in own_group_last}
    close = get_close_matches(word.rpartition(".")[2], by_end, n=1, cutoff=0.75)
    return f" Did you mean {by_end[close[0]]}?" if close else ""


def missing_extra(extra: str, purpose: str) -> EffdimError:
    return EffdimError(
        f"{purpose} needs the '{extra}' extra.\n"
        f'In a clone of the project, run: pip install ".[{extra}]"'
    )


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise missing_extra(extra, purpose)
