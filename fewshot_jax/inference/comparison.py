"""The table that `compare` gives, as Markdown, CSV and LaTeX."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from fewshot_jax.console import printable
from fewshot_jax.inference.output import spreadsheet_text

_LEGEND = (
    "Accuracy in percent on {about}. The 95% intervals take in the episodes, images and classes, and the seeds where"
    " there are several. In brackets is the paired difference from the first row; a star marks one whose interval"
    " leaves out zero."
)
_LATEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless"}
_LATEX_WORDS |= {">": "textgreater", "|": "textbar"}


class Score(NamedTuple):
    """Fractions, each with the half-width of its 95% interval. `episode_ci95` is the one that papers report."""

    accuracy: float
    ci95: float
    episode_ci95: float
    difference: float | None  # From the first row.
    difference_ci95: float | None


class Row(NamedTuple):
    model: str
    head: str
    protocol: str
    seeds: int
    scores: list[Score]  # One for each column.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A row for each model and head, and a column for each kind of episode.

    Example:
        >>> row = Row("runs/a", "ridge", "inductive", 3, [Score(0.9, 0.01, 0.002, None, None)])
        >>> print(Comparison(["5-way 1-shot"], [row], "glyphs").to_markdown().splitlines()[2])
        | runs/a | ridge | inductive | 3 | 90.00 ± 1.00 |
    """

    columns: list[str]
    rows: list[Row]
    about: str

    def to_markdown(self) -> str:
        header, *body = self._cells(_markdown_text, "±", "\\*")
        lines = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body)]
        return "\n".join([*lines, "", _LEGEND.format(about=_markdown_text(self.about)), ""])

    def to_latex(self) -> str:
        """A `table` environment, which needs the package booktabs."""
        header, *body = (" & ".join(line) + r" \\" for line in self._cells(_latex_text, r"$\pm$", "$^*$"))
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_latex_text(_LEGEND.format(about=self.about))}}}",
                rf"\begin{{tabular}}{{lllr{'l' * len(self.columns)}}}",
                *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                "\\end{table}\n",
            ]
        )

    def to_csv(self) -> str:
        """A line for each row and column, with the figures as fractions."""
        stream = io.StringIO()
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(["model", "head", "protocol", "seeds", "episodes", *Score._fields])
        for row in self.rows:
            for column, score in zip(self.columns, row.scores, strict=True):
                figures = ("" if value is None else f"{value:.6f}" for value in score)
                table.writerow([*map(spreadsheet_text, (*row[:4], column)), *figures])
        return stream.getvalue()

    def _cells(self, text: Callable[[str], str], plus_minus: str, star: str) -> list[list[str]]:
        def cell(score: Score) -> str:
            own = f"{100 * score.accuracy:.2f} {plus_minus} {100 * score.ci95:.2f}"
            if score.difference is None or score.difference_ci95 is None:
                return own
            mark = star if abs(score.difference) > score.difference_ci95 else ""
            return f"{own} ({100 * score.difference:+.2f} {plus_minus} {100 * score.difference_ci95:.2f}){mark}"

        header = ["Model", "Head", "Protocol", "Seeds", *map(text, self.columns)]
        return [header, *([*map(text, row[:3]), str(row.seeds), *map(cell, row.scores)] for row in self.rows)]


def _markdown_text(text: str) -> str:
    # An underscore between two letters starts no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _latex_text(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return f"\\{_LATEX_WORDS[match[0]]}{{}}" if match[0] in _LATEX_WORDS else f"\\{match[0]}"

    # After a line break, a bracket or a star would be read as its option.
    return re.sub(r"^[\[*]", r"{\g<0>}", re.sub(r"[\\~^<>|#$%&_{}]", escaped, printable(text)))
