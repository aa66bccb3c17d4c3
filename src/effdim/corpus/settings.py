"""Which text to read, how to cut it, its control, and what to call it."""

from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from effdim.corpus.controls import TOKEN_CONTROLS
from effdim.errors import EffdimError
from effdim.geometry.views import REDUCTIONS
from effdim.messages.checks import (
    check_at_least,
    check_choice,
)
from effdim.messages.credentials import MASK, masked
from effdim.messages.declaration import setting

BUNDLED = {
    f"bundled:{name}": Path(__file__).with_name("texts") / file
    for name, file in [("prose", "prose.txt"), ("html", "page.html"), ("code", "code.txt")]
}
_KNOWN_URLS = {
    "https://www.gutenberg.org/cache/epub/11/pg11.txt": "alice",
    "https://www.gutenberg.org/cache/epub/12/pg12.txt": "looking_glass",
    "https://pigeonsarentreal.co.uk/": "pigeons",
}
_AFTER_A_HEADER = "One thing was certain"  # looking_glass's first words, which are no place in it


@dataclass
class DatasetSettings:
    source: str = setting("bundled:prose", "A file, folder, glob, URL or `hf://` data set.")
    start_at: str | None = setting(None, "Text at which to begin.", may_be_blank=True)
    newlines: str = setting(
        "lf",
        "`lf` turns CRLF and CR into LF. `keep` does not.",
        choices=("lf", "keep"),
        in_a_task="keep",
    )
    encoding: str | None = setting(None, "For files that are not Unicode, such as `cp1252`.")
    field: str | None = setting(
        None, "A table's column of text, token ids or turns. Nested names are dotted."
    )
    pack: bool = setting(
        True,
        "Joins records into full windows. With `false`, each record is a window.",
        in_a_task=False,
    )
    min_tokens: int = setting(
        8, "With `dataset.pack=false`, shorter records are skipped.", least=1, in_a_task=1
    )
    label: str | None = setting(
        None,
        "A table's column of [labels](texts.md#labels) or scores. Packed windows have none, so "
        "there it serves `dataset.only` alone.",
    )
    only: Any = setting(None, "Keeps the records with this label, or with any in a list.")
    prefix: str | None = setting(
        None, 'Text put before each unpacked record, such as `"passage: "`.', may_be_blank=True
    )

    group: str | None = setting(
        None,
        "For a task: a table's column. Records with one value stay on one side of every split, and "
        "are one unit of its intervals.",
    )

    def check(self) -> None:
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise EffdimError(
                    f"dataset.encoding={self.encoding} is not a text encoding. "
                    "Use a name such as utf-8, cp1252 or gb18030."
                ) from None
        if self.only is not None and self.label is None:
            raise EffdimError(
                "dataset.only needs the column of labels: name it with dataset.label=."
            )
        are_labels = [isinstance(x, str | int | float) and str(x).strip() for x in self.wanted]
        if self.only is not None and not (are_labels and all(are_labels)):
            raise EffdimError(
                f"dataset.only must be a label or a list of them, such as [a,b]; got {self.only!r}."
            )
        if self.prefix and self.pack:
            raise EffdimError(
                "dataset.prefix goes before each record, and packed text has none. "
                "Use dataset.pack=false."
            )

    @property
    def wanted(self) -> list[Any]:
        """`only`, as a list."""
        if self.only is None:
            return []
        return self.only if isinstance(self.only, list) else [self.only]


@dataclass
class ControlSettings:
    kind: str = setting(
        "shuffled",
        "The control's function, which the group `control` sets.",
        keyword="control",
        in_a_task="none",
    )
    block_size: int | None = setting(None, "Tokens in a block, for the block controls.", least=1)

    def check(self) -> None:
        check_choice("control", self.kind, *TOKEN_CONTROLS, "untrained", "none")
        if self.kind == "block":
            check_at_least("control.block_size", self.block_size, 1)
        elif self.block_size is not None:
            raise EffdimError(
                f"control={self.kind} has no blocks. Use control=block4 with control.block_size."
            )


@dataclass
class SampleSettings:
    count: int = setting(
        8, "At most this many samples. A shorter text gives fewer, with a warning.", least=1
    )
    length: int | None = setting(
        None,
        "Tokens in a window, special tokens included. Null is the smaller of 1024 and the context.",
        least=3,
    )
    offset: int = setting(0, "Tokens skipped first, after `dataset.start_at`.")
    pool: Any = setting(
        1,
        "Windows in a sample. Or `all`, the whole source, or `auto`, [enough for the "
        "width](texts.md#pools).",
        in_a_task="all",
        must_be=(
            "a whole number, 1 or more, or all or auto",
            lambda x: x in ("all", "auto") or (type(x) is int and x >= 1),
        ),
    )
    stride: int | None = setting(
        None,
        "Tokens between the starts of samples. Null is back to back. Overlap is refused.",
        least=1,
    )
    rows: str = setting(
        "all",
        "Which rows of a window count. Also `first`, `last`, `mean`: one row a window. Needs "
        "`sample.pool` above 1.",
        choices=("all", *REDUCTIONS, "auto"),
        in_a_task="auto",
    )
    draw: str = setting(
        "auto",
        "[How windows are chosen](texts.md#which-windows-are-measured): `random`, "
        "`consecutive`, or `auto`, which is random unless a setting names a place.",
        choices=("auto", "consecutive", "random"),
    )
    tokens: str = setting(
        "all",
        "Which tokens count. Also `assistant`: in [chats](texts.md#chats), only its content, "
        "reasoning and tool calls count.",
        choices=("all", "assistant"),
    )
    positions: list[int] | None = setting(
        None,
        "`[start,stop]`: only rows at start ≤ position < stop count. The model still sees the "
        "whole window.",
        example="[16,128]",
        must_be=(
            "[start,stop] with 0 ≤ start < stop, such as [0,128]",
            lambda x: len(x) == 2 and x[0] < x[1],
        ),
    )

    def __post_init__(self) -> None:
        if isinstance(self.pool, str) and self.pool.isdecimal():  # as from ${oc.env:…}
            self.pool = int(self.pool)

    def check(self) -> None:
        if self.draw == "random" and (self.offset or self.stride):
            raise EffdimError(
                "sample.draw=random picks the places. Drop sample.offset and sample.stride."
            )
        if self.rows != "all" and self.pool == 1:
            raise EffdimError(
                f"sample.rows={self.rows} leaves one row a window, which has no variance. "
                "Raise sample.pool, for example to 500."
            )
        if self.stride and isinstance(self.pool, str):
            raise EffdimError(
                f"sample.stride needs to know a sample's size. Drop it, or give sample.pool a "
                f"number in place of {self.pool}."
            )
        if self.positions and self.positions[1] - self.positions[0] == 1 == self.pool:
            raise EffdimError(
                "sample.positions leaves one row a window, which has no variance. "
                "Widen it, or raise sample.pool."
            )


def chosen_draw(dataset: DatasetSettings, sample: SampleSettings) -> str:
    """Return `sample.draw`, which stays auto only where the source's length has to decide."""
    names_a_place = (
        sample.offset or sample.stride or dataset.start_at not in (None, "", _AFTER_A_HEADER)
    )
    if sample.draw == "auto" and (names_a_place or sample.pool == "all"):
        return "consecutive"
    return sample.draw


def dataset_name(source: str) -> str:
    if source in _KNOWN_URLS:
        return _KNOWN_URLS[source]
    if source.startswith(("bundled:", "hf://")):
        return source.removeprefix("bundled:").removeprefix("hf://")
    path = PurePath(
        masked(source).replace(f"{MASK}@", "").split("?")[0] if "://" in source else source
    )
    wild = [at for at, part in enumerate(path.parts) if "*" in part]
    if wild:
        return "/".join(path.parts[max(wild[0] - 1, 0) :])
    return path.name or masked(source)
