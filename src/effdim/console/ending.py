"""How a command ends: a user's mistake or a signal becomes a line and an exit code."""

import atexit
import errno
import gc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from effdim.console.terminal import say
from effdim.errors import EffdimError, EffdimWarning
from effdim.messages.credentials import redact
from effdim.storage.processes import Terminated, unwind_on_sigterm

# By default, Python spends a fifth of a short command looking for cycles among torch's imports.
GC_THRESHOLD = 50_000
_CHECK = "Check that, then repeat the command."
_REMEDIES = {
    **dict.fromkeys(
        [errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free some space, then repeat the command."
    ),
    **dict.fromkeys(
        [errno.EACCES, errno.EPERM, errno.EROFS], "Use a folder that you can write to."
    ),
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST], "Check the path."),
    errno.EMFILE: "Raise the limit on open files, with ulimit -n.",
}


def explain(error: BaseException) -> str | None:
    """What to tell the user, or None if the error is a fault in the program."""
    if isinstance(error, EffdimError):
        return redact(str(error))
    if isinstance(error, OSError) and error.strerror:
        place = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{place}.\n{_REMEDIES.get(error.errno or 0, _CHECK)}"
    return None


def exit_code_of(
    work: Callable[[], int], explain: Callable[[BaseException], str | None] = explain
) -> int:
    unwind_on_sigterm()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # or Python's last search for cycles holds the prompt for a second
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            return work()
    except KeyboardInterrupt as stop:
        say("Stopped. Repeat the command to go on from here.", "warning")
        return 143 if isinstance(stop, Terminated) else 130
    except (Exception, SystemExit) as error:
        message = explain(error)
        if message is None:
            raise
        say(message, "error")
    return 1


def _show_warning(others: Callable[..., None], message: Any, category: type, *rest: Any) -> None:
    if issubclass(category, EffdimWarning):
        say(str(message), "warning")
    else:
        others(message, category, *rest)
