"""Test several runs and heads on the same episodes, and print one table with paired intervals.

  fewshot-jax compare runs/baseline runs/mine episode.shots=1,5
  fewshot-jax compare dinov2-small data.source=photos head=prototype,ridge,tim --out table.tex

Runs that differ only in their seed share a row, and a folder of runs stands for all of them.
Several heads give a row each. Several values of any other setting give a column each.
"""

import argparse
from collections.abc import Sequence
from typing import Any

from fewshot_jax import command
from fewshot_jax.cli import plugins
from fewshot_jax.errors import UserError

_FORMS = {".md": "markdown", ".csv": "csv", ".tex": "latex"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("compare", __doc__)
    parser.add_argument("words", nargs="+", metavar="MODEL|key=value", help="runs or ready models, and test settings")
    forms = parser.add_mutually_exclusive_group()
    for form in ("csv", "latex"):
        forms.add_argument(f"--{form}", dest="form", action="store_const", const=form, help="print this, not Markdown")
    parser.set_defaults(form="markdown")
    parser.add_argument(
        "--out",
        action="append",
        default=[],
        type=command.user_path,
        metavar="FILE",
        help="also write the table to a .md, .csv or .tex file; may be repeated",
    )
    command.add_overwrite(parser)
    plugins.add_option(parser)
    return command.run(parser, _compare, argv)


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The models, and the settings. A folder's name may hold an equals sign too."""
    settings = [word for word in words if "=" in word and not command.user_path(word).exists()]
    if not (models := [word for word in words if word not in settings]):
        raise UserError("Name at least one model.")
    return models, settings


def _compare(arguments: argparse.Namespace) -> None:
    from fewshot_jax.inference.comparing import compare
    from fewshot_jax.storage.outputs import check_outputs, write_output

    models, settings = split_words(arguments.words)
    for file in arguments.out:
        if file.suffix.lower() not in _FORMS:
            raise UserError(f"--out must end in .md, .csv or .tex, unlike {file}.")
    check_outputs([(file, "table") for file in arguments.out], arguments.overwrite)
    plugins.load(arguments.plugin)
    table = compare(models, _choices(settings))
    texts = {"markdown": table.to_markdown(), "csv": table.to_csv(), "latex": table.to_latex()}
    print(texts[arguments.form], end="")
    for file in arguments.out:
        write_output(file, "table", texts[_FORMS[file.suffix.lower()]].encode(), arguments.overwrite)


def _choices(settings: Sequence[str]) -> dict[str, list[Any]]:
    """Each key's values, whether it is repeated or they are joined by commas."""
    from fewshot_jax.config import parse_overrides
    from fewshot_jax.config.keys import takes_text

    choices: dict[str, list[Any]] = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        for value in [text] if takes_text(key) and key != "head" else text.split(","):  # A path may hold a comma.
            choices.setdefault(key, []).append(parse_overrides([f"{key}={value}"])[key])
    return choices
