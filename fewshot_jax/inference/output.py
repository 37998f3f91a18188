"""Predictions for people and programs: a table, JSON lines, CSV, a report and a contact sheet."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from PIL import Image

from fewshot_jax.console import printable
from fewshot_jax.data.images import read_image
from fewshot_jax.errors import UserError

_WIDEST_MATRIX = 20


class Row(NamedTuple):
    path: str
    label: Any
    score: float
    known: bool


def write_rows(stream: TextIO, rows: Iterable[Row], form: str, labels: Sequence[Any]) -> None:
    """Line by line, so that a long job shows its results as it goes."""
    width = max(len(printable(each)) for each in ["label", *labels])
    table = csv.writer(stream, lineterminator="\n")
    if form == "csv":
        table.writerow(Row._fields)
    elif form == "table":
        print(f"{'label':<{width}}  score  known  path", file=stream)
    for row in rows:
        if form == "json":
            print(json.dumps(row._asdict()), file=stream)
        elif form == "csv":
            table.writerow(
                [spreadsheet_text(row.path), spreadsheet_text(row.label), f"{row.score:.6f}", json.dumps(row.known)]
            )
        else:
            known = "yes" if row.known else "no"
            print(f"{printable(row.label):<{width}}  {row.score:.3f}  {known:<5}  {printable(row.path)}", file=stream)


def spreadsheet_text(value: Any) -> Any:
    """A value for a CSV cell. A spreadsheet would run text that starts like a formula, so that gets a leading `'`."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)


def write_report(stream: TextIO, result: dict[str, Any], form: str, labels: Sequence[str]) -> None:
    classes, confusion = result["classes"], result["confusion"]
    if form == "json":
        print(json.dumps(result), file=stream)
        return
    if form == "csv":
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(["class", "images", "accuracy", "unknown", *map(spreadsheet_text, labels)])
        for name, figures in classes.items():
            table.writerow([spreadsheet_text(name), *figures.values(), *(confusion[name][label] for label in labels)])
        return

    width, fits = max(len(printable(name)) for name in ["class", *classes]), len(labels) <= _WIDEST_MATRIX
    heading = "  ".join(f"{printable(label):>4}" for label in labels) if fits else "taken for"
    print(f"{'class':<{width}}  images  accuracy  unknown  {heading}", file=stream)
    for name, figures in classes.items():
        if fits:
            guesses = "  ".join(f"{confusion[name][label]:>{max(len(printable(label)), 4)}}" for label in labels)
        else:
            guesses = ", ".join(
                f"{printable(label)} {n}" for label, n in confusion[name].most_common() if label != name
            )
        figures_text = f"{figures['images']:>6}  {percent(figures['accuracy']):>8}  {figures['unknown']:>7}"
        print(f"{printable(name):<{width}}  {figures_text}  {guesses}".rstrip(), file=stream)
    interval = f" (95% interval {percent(result['low'])} to {percent(result['high'])})" if result["high"] else ""
    print(f"Accuracy on the classes that have examples: {percent(result['accuracy'])}{interval}", file=stream)


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def save_contact_sheet(
    path: Path, rows: Sequence[Row], examples: Sequence[str | None], overwrite: bool = False
) -> None:
    """Each image beside its nearest example, which is blank if that file is gone."""
    from fewshot_jax.plots.sheet import TILE, Cell, save_sheet, thumbnail

    def picture(file: str | None) -> Image.Image:
        try:
            return thumbnail(read_image(file or "", at_least=TILE))
        except UserError:
            return Image.new("RGB", (TILE, TILE), "lightgrey")

    def caption(row: Row) -> str:
        verdict = f"{printable(row.label)} {row.score:.2f}"
        return f"{printable(Path(row.path).name)}\n{verdict if row.known else f'unknown (nearest: {verdict})'}"

    pairs = zip(rows, examples, strict=True)
    cells = [Cell([picture(row.path), picture(example)], caption(row), not row.known) for row, example in pairs]
    save_sheet(path, cells, overwrite)
