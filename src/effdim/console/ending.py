"""How a command ends: a user's mistake or a signal becomes a line and an exit code."""

from collections.abc import Callable

from effdim.console.terminal import say
from effdim.credentials import redact
from effdim.errors import EffdimError
from effdim.signals import Terminated, unwind_on_sigterm


def explain(error: BaseException) -> str | None:
    """What to tell the user, or None if the error is a fault in the program."""
    if isinstance(error, EffdimError):
        return redact(str(error))
    if isinstance(error, OSError) and error.strerror:
        place = f" ({error.filename})" if error.filename else ""
        return (
            f"{error.strerror}{place}.\n"
            "Free some space or work in a folder that you can write to, then repeat the command."
        )
    return None


def exit_code_of(
    work: Callable[[], int], explain: Callable[[BaseException], str | None] = explain
) -> int:
    unwind_on_sigterm()
    try:
        return work()
    except KeyboardInterrupt as stop:
        say("Stopped. Repeat the command to go on from here.", "warning")
        return 143 if isinstance(stop, Terminated) else 130
    except (Exception, SystemExit) as error:
        if (message := explain(error)) is None:
            raise
        say(message, "error")
    return 1
