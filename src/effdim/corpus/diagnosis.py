"""What is wrong with the windows that a text gave, in words."""

import numpy as np

from effdim.corpus.cutting import Cutter
from effdim.corpus.settings import dataset_name
from effdim.corpus.window import Sample, Vocabulary, Window
from effdim.errors import EffdimError
from effdim.messages import Warn
from effdim.messages.wording import counted

UNKNOWN_SHARE = 0.02
_TEMPLATE_MARKS = (
    "<|im_start|>",
    "<|start_header_id|>",
    "<start_of_turn>",
    "[/INST]",
    '[{"role":',
    "[{'role':",
)
_BODIES_SEARCHED = 64


def too_little(cutter: Cutter, windows: int) -> EffdimError:
    name, sample = dataset_name(cutter.dataset.source), cutter.sample
    if not (windows or cutter.seen or cutter.passed):
        return EffdimError(f"{name} is empty: it holds no text. Check dataset.source.")
    if not (windows or cutter.seen):
        return EffdimError(
            f"sample.offset={sample.offset} is past the end of {name}, which has "
            f"{counted(cutter.passed, 'token')}. Lower it."
        )
    if cutter.unanswered and not windows:
        return EffdimError(
            f"No conversation of {name} has an assistant's turn within {sample.length} tokens. "
            "Raise sample.length, or use sample.tokens=all."
        )
    if cutter.too_short and not windows:
        return EffdimError(
            f"Every record of {name} has under {cutter.dataset.min_tokens} tokens. "
            "Lower dataset.min_tokens, or use dataset.pack=true or another dataset.field."
        )
    if sample.pool > 1:
        return EffdimError(
            f"{name} fills {counted(windows, 'window')}, too few for "
            f"sample.pool={sample.pool}. Lower that, or use a longer text."
        )
    return EffdimError(
        f"{name} gives only {counted(cutter.seen, 'token')} from sample.offset="
        f"{sample.offset} on. Use a longer text."
    )


def warn_of_shortfall(cutter: Cutter, count: int, warn: Warn) -> None:
    dataset, sample = cutter.dataset, cutter.sample
    if count < sample.count:
        warn(f"The text fills {counted(count, 'sample')}, not the {sample.count} asked for.")
    if cutter.too_short:
        warn(
            f"Skipped {counted(cutter.too_short, 'record')} of under {dataset.min_tokens} tokens "
            "(dataset.min_tokens)."
        )
    if cutter.unanswered:
        warn(
            f"Skipped {counted(cutter.unanswered, 'conversation')} with no assistant's turn "
            f"within {sample.length} tokens."
        )
    if not dataset.pack and sample.pool == 1:
        warn(
            "With sample.pool=1 each sample is one record, so the counts follow the records' "
            "lengths. Raise sample.pool."
        )


def template_notes(cutter: Cutter) -> list[str]:
    notes = []
    if cutter.chat_date:
        notes.append(f"The chat template prints today's date, and was given {cutter.chat_date}.")
    if cutter.left_out:
        notes.append(
            f"The chat template leaves out {' and '.join(sorted(cutter.left_out))} that the "
            "conversations hold, as it does for a trainer."
        )
    return notes


def warn_of_content(samples: list[Sample], vocabulary: Vocabulary, warn: Warn) -> None:
    windows = [window for sample in samples for window in sample]
    bodies = [window.body for window in windows]
    unknown = sum(int((body == vocabulary.unknown).sum()) for body in bodies)
    if (share := unknown / max(1, sum(map(len, bodies)))) > UNKNOWN_SHARE:
        warn(f"{share:.0%} of the tokens are the unknown token: the model cannot read this text.")
    if any(map(_is_padded, windows)):
        warn(
            "The token ids seem to be padded, which is measured. Give an attention_mask, or cut it."
        )
    marks = [*vocabulary.template_marks, *_TEMPLATE_MARKS]
    texts = (vocabulary.decode(body.tolist()) for body in bodies[:_BODIES_SEARCHED])
    if mark := next((mark for text in texts for mark in marks if mark in text), None):
        warn(
            f"The text holds {mark!r}, so it seems to be chat data, and is measured as plain "
            "characters. Give the turns as a column of messages in JSON Lines or Parquet, or the "
            "templated ids as a column of input_ids, and name it with dataset.field=."
        )
    distinct = {b"".join(window.ids.tobytes() for window in sample) for sample in samples}
    if len(distinct) < len(samples):
        warn(
            f"Only {len(distinct)} of the {len(samples)} samples differ, so intervals and "
            "p-values are too small. Remove the repeats from the text."
        )


def _is_padded(window: Window) -> bool:
    """Whether one special token stands four times in a row."""
    repeats = window.special[1:] & (np.diff(window.ids) == 0)
    return bool((repeats[2:] & repeats[1:-1] & repeats[:-2]).any())
