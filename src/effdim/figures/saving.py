"""Writing a figure, with a font for every character where the system has one."""

from functools import cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from effdim.storage.atomic import atomic_file

DPI = 150


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_file(path) as file:
        _write(figure, file, path.suffix[1:])


def png_of(figure: Figure) -> bytes:
    file = BytesIO()
    _write(figure, file, "png")
    return file.getvalue()


def _write(figure: Figure, file: BinaryIO, kind: str) -> None:
    for text in figure.findobj(lambda x: isinstance(x, Text) and not x.get_text().isascii()):
        make_legible(text)  # type: ignore[arg-type]
    quickly = {"pil_kwargs": {"compress_level": 2}} if kind == "png" else {}
    # TrueType, because many journals refuse the default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=kind, dpi=DPI, **quickly)  # type: ignore[arg-type]


def make_legible(text: Text) -> None:
    """Adds the fonts that its characters need. One that no font has is spelled by its number.

    matplotlib would draw a box, and warn, for each character of a name in Chinese or Hindi.
    """
    fonts = {each: _family_with(each) for each in text.get_text() if not each.isascii()}
    text.set_text(
        "".join(x if fonts.get(x, True) else f"[U+{ord(x):04X}]" for x in text.get_text())
    )
    text.set_fontfamily(
        ["DejaVu Sans", *sorted(set(filter(None, fonts.values())) - {"DejaVu Sans"})]
    )


@cache
def _family_with(character: str) -> str | None:
    fonts = [x for x in font_manager.fontManager.ttflist if x.style == "normal" and x.weight == 400]
    fonts.sort(key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name))
    for font in fonts:
        if "Last Resort" not in font.name and ord(character) in _characters(font.fname):
            return font.name
    return None


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(path).get_charmap())
    except (OSError, RuntimeError):  # removed since matplotlib listed it
        return frozenset()
