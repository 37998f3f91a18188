"""Drawing names in any script."""

import functools
from contextlib import suppress
from pathlib import Path

import matplotlib
from matplotlib import font_manager

from fewshot_jax.errors import printable

_BUNDLED = Path(matplotlib.get_data_path())
DEFAULT_FONT = str(_BUNDLED / "fonts" / "ttf" / "DejaVuSans.ttf")


def legible(text: str) -> tuple[str, str]:
    r"""Finds a font for a caption, so that no name is drawn as a row of empty boxes.

    Args:
        text: one or more lines.

    Returns:
        The text, with what no font has written as in a Python string, and the font's file.

    Example:
        >>> print(legible("caf\xe9\t1")[0])
        café\t1
    """
    text = "\n".join(map(printable, text.split("\n")))
    needed, font = set(map(ord, text)) - {ord("\n")}, DEFAULT_FONT
    if not needed <= _characters(font):
        font = min([font, *_installed_fonts()], key=lambda each: len(needed - _characters(each)))
    return text.translate({code: ascii(chr(code))[1:-1] for code in needed - _characters(font)}), font


@functools.cache
def _installed_fonts() -> list[str]:
    """One face of each family. Matplotlib's own are for mathematics, or draw every character as a box."""
    families: dict[str, str] = {}
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.weight != 400, font.fname)):
        if font.style == "normal" and "Last" not in font.name and not Path(font.fname).is_relative_to(_BUNDLED):
            families.setdefault(font.name, font.fname)
    return list(families.values())


@functools.cache
def _characters(font: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):  # Matplotlib's list outlives a font that was removed.
        return frozenset(font_manager.get_font(font).get_charmap())
    return frozenset()
