"""What is wrong with the windows that a text gave, in words."""

from effdim.corpus.cutting import MIN_TOKENS, Cutter
from effdim.corpus.pools import LEAST_AUTO_POOL, Pooling
from effdim.corpus.settings import SampleSettings, dataset_name
from effdim.corpus.window import Sample, Vocabulary, Window
from effdim.errors import EffdimError
from effdim.messages import Warn
from effdim.messages.wording import as_text, counted

UNKNOWN_SHARE = 0.02
_OTHER_CHATS_MARKS = (
    "<|im_start|>",
    "<|start_header_id|>",
    "<start_of_turn>",
    "[/INST]",
    '[{"role":',
    "[{'role':",
)
_BODIES_SEARCHED = 64


def too_little(
    cutter: Cutter, pooling: Pooling, windows: list[Window], unlabelled: int
) -> EffdimError:
    dataset = cutter.dataset
    sample = cutter.sample
    name = dataset_name(dataset.source)
    is_under_a_window = dataset.pack and not windows and cutter.seen >= MIN_TOKENS
    if windows or (is_under_a_window and sample.pool == "auto"):
        return _too_few_windows(name, pooling, windows, dataset.pack)
    if unlabelled and not (cutter.seen or cutter.passed):
        return EffdimError(
            f"No record of {name} has a label in {dataset.label!r}. Check dataset.label."
        )
    if not (cutter.seen or cutter.passed):
        return EffdimError(f"{name} is empty: it holds no text. Check dataset.source.")
    if not cutter.seen:
        return EffdimError(
            f"sample.offset={sample.offset} is past the end of {name}, which has "
            f"{counted(cutter.passed, 'token')}. Lower it."
        )
    if cutter.uncounted:
        remedy = (
            "Lower its start"
            if sample.positions
            else "Raise sample.length, or use sample.tokens=all"
        )
        return EffdimError(f"No record of {name} has {_what_counts(sample)}. {remedy}.")
    if cutter.too_short:
        return EffdimError(
            f"Every record of {name} has under {dataset.min_tokens} tokens. "
            "Lower dataset.min_tokens, or use dataset.pack=true or another dataset.field."
        )
    tokens = counted(cutter.seen, "token")
    if sample.offset:
        tokens += f" from sample.offset={sample.offset} on"
    if not is_under_a_window:
        return EffdimError(f"{name} gives only {tokens}. Use a longer text.")
    if sample.positions and sample.positions[0] >= cutter.seen:
        return EffdimError(
            f"{name} gives only {tokens}, and sample.positions starts after them. Lower its start."
        )
    return EffdimError(
        f"{name} gives only {tokens}, too few for a window of sample.length={sample.length}. "
        "Lower that, or use a longer text."
    )


def _too_few_windows(
    name: str, pooling: Pooling, windows: list[Window], is_packed: bool
) -> EffdimError:
    sample = pooling.sample
    fills = f"{name} fills {counted(len(windows), 'window')}"
    if sample.pool == "all":
        return EffdimError(f"{fills}, and sample.rows={sample.rows} needs 2. Use a longer text.")
    if sample.pool != "auto":
        return EffdimError(
            f"{fills}, too few for sample.pool={sample.pool}. "
            f"Lower that{' or sample.length' if is_packed else ''}, or use a longer text."
        )
    need = f"{pooling.rows_wanted:,} tokens in {LEAST_AUTO_POOL} windows or more"
    if is_packed or sample.rows != "all":
        need = counted(pooling.least, "window" if is_packed else "record")
    return EffdimError(
        f"{fills}. At a width of {pooling.width:,}, sample.pool=auto needs {need} for each of "
        f"{counted(sample.count, 'sample')}.\nUse a longer text, or give sample.pool a number."
    )


def _what_counts(sample: SampleSettings) -> str:
    if sample.positions is None:
        return f"an assistant's turn within {sample.length} tokens"
    token = "a token" if sample.tokens == "all" else "an assistant's token"
    return f"{token} at sample.positions={as_text(sample.positions)}"


def warn_of_shortfall(cutter: Cutter, samples: list[Sample], unlabelled: int, warn: Warn) -> None:
    dataset = cutter.dataset
    sample = cutter.sample
    if len(samples) < sample.count and sample.pool != "all":
        each = f" of {len(samples[0]):,} windows" if sample.pool == "auto" else ""
        warn(
            f"The text fills {counted(len(samples), 'sample')}{each}, not the {sample.count} "
            "asked for."
        )
    if unlabelled:
        warn(f"Skipped {counted(unlabelled, 'record')} with no label in {dataset.label!r}.")
    if cutter.too_short:
        warn(
            f"Skipped {counted(cutter.too_short, 'record')} of under {dataset.min_tokens} tokens "
            "(dataset.min_tokens)."
        )
    if cutter.uncounted:
        records = counted(cutter.uncounted, "record" if sample.tokens == "all" else "conversation")
        warn(f"Skipped {records} with no {_what_counts(sample).partition(' ')[2]}.")
    lengths = [len(windows[0]) for windows in samples]
    if not dataset.pack and sample.pool == 1 and min(lengths) < max(lengths):
        length = sorted(lengths)[len(lengths) // 2]
        own = length - len(cutter.vocabulary.prefix) - len(cutter.vocabulary.suffix)
        warn(
            "With sample.pool=1 each sample is one record, so the counts follow the records' "
            f"lengths. Cut them to one, as with sample.length={length} dataset.min_tokens={own}."
        )


def cutting_notes(cutter: Cutter, windows: int) -> list[str]:
    """Of the first `windows`."""
    dataset = cutter.dataset
    notes = []
    cut = sum(cutter.were_cut[:windows])
    if cut:
        notes.append(
            f"{cut:,} of {counted(windows, 'record')} {'was' if cut == 1 else 'were'} cut at "
            f"{cutter.sample.length} tokens (sample.length)."
        )
    if dataset.pack and dataset.label is not None and dataset.only is None:
        notes.append("Packed windows have no labels. For dataset.label, use dataset.pack=false.")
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
    share = unknown / max(1, sum(map(len, bodies)))
    if share > UNKNOWN_SHARE:
        warn(f"{share:.0%} of the tokens are the unknown token: the model cannot read this text.")
    texts = (vocabulary.decode(body.tolist()) for body in bodies[:_BODIES_SEARCHED])
    mark = next((each for text in texts for each in _OTHER_CHATS_MARKS if each in text), None)
    is_own_template = any(window.special[1:-1].any() for window in windows)
    if mark and not is_own_template:
        warn(
            f"The text holds {mark!r}, so it seems to be chat data, but not in this model's "
            "template. It is measured as plain characters. To have the template applied, give the "
            "turns as a column of messages in JSON Lines or Parquet."
        )
