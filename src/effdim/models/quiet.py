"""Keeping the libraries' chatter off the terminal. What matters in it is checked and raised."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging import LogRecord, getLogger
from logging.handlers import BufferingHandler
from unittest.mock import patch

from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from transformers.utils import logging


@contextmanager
def quiet() -> Iterator[list[LogRecord]]:
    """Yield what transformers logs meanwhile, since its errors refer to that."""
    logger = logging.get_logger("transformers")
    log = BufferingHandler(capacity=10_000)
    downloads_shown = not are_progress_bars_disabled()
    with ExitStack() as undo:
        undo.enter_context(patch.multiple(logger, handlers=[log], propagate=False))
        # It announces its prompts, which a run's methods state.
        undo.enter_context(patch.object(getLogger("sentence_transformers"), "handlers", [log]))
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
        logging.disable_progress_bar()
        if downloads_shown:  # a download can take an hour, so its bar stays
            enable_progress_bars()
        yield log.buffer
